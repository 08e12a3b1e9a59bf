"""Whether the installed JAX is one that lhsim knows. It uses parts of JAX that are not public."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version

from simulator.base.errors import InputError
from simulator.formats.xla_release import Release, load_release, release_names


@contextmanager
def installed_jax() -> Iterator[Release]:
    """The release to follow. Under a newer JAX, a failure inside names that as its likely cause."""
    own, names = _jax_version(), release_names()
    advice = f'Install one that it knows: pip install "jax[cuda12]>={names[0]},<={names[-1]}".'
    if _series(own) < _series(names[0]):
        raise InputError(f"JAX {own} is too old for lhsim to compile with. {advice}")
    try:
        yield load_release([name for name in names if _series(name) <= _series(own)][-1])
    except Exception as error:
        if not unchecked_jax_notes():
            raise
        problem = f"JAX {own} is newer than lhsim knows, which is the likely cause of this"
        raise InputError(f"{problem}: {str(error).rstrip('.')}. {advice}") from error


def unchecked_jax_notes() -> tuple[str, ...]:
    own, newest = _jax_version(), release_names()[-1]
    if _series(own) <= _series(newest):
        return ()
    return (f"JAX {own} is newer than lhsim knows. Its XLA is taken to behave as in {newest}.",)


def _jax_version() -> str:
    try:
        return version("jax")
    except PackageNotFoundError:
        raise InputError('this needs JAX. On Linux: pip install "jax[cuda12]".') from None


def _series(name: str) -> list[int]:
    return list(map(int, name.split(".")[:2]))
