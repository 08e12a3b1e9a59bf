"""Settings that users write: checked once, at the edge, with errors that name the key."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import pydantic
from pydantic import BeforeValidator, Field, PlainSerializer

from simulator.base import units
from simulator.base.documents import Document
from simulator.base.errors import InputError, unknown

_folder: ContextVar[Path] = ContextVar("folder", default=Path())


def looks_like_path(name: str) -> bool:
    return bool(re.search(r"[/\\]|\.(ya?ml|json|hlo|txt|gz|csv|pbtxt|pb|et)$", name, re.I))


def resolve_path(name: Any, or_existing: bool = False) -> Any:
    """A path, taken relative to the file being read. A bundled name stays as it is.

    With `or_existing`, a plain name counts as a path if a file or folder has it.
    """
    if or_existing and isinstance(name, str) and name and os.path.exists(_folder.get() / name):  # noqa: PTH110
        return str(_folder.get() / name)
    if isinstance(name, Path):
        return str(_folder.get() / name)
    if not isinstance(name, str) or not looks_like_path(name):
        return name
    if "\0" in name:
        raise InputError("a path cannot hold a NUL character.")
    return str(_folder.get() / (Path(name).expanduser() if name.startswith("~/") else name))


def not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise InputError(f"a number is needed, not {str(value).lower()}.")
    return value


def _version(version: Any) -> int:
    if str(version).strip() not in ("1", "1.0"):
        raise InputError(f'this lhsim reads version 1, not "{version}". Upgrade lhsim.')
    return 1


# Of a stored format. All are at their first.
Version = Annotated[Literal[1], BeforeValidator(_version)]
NameOrPath = Annotated[str, BeforeValidator(resolve_path)]
Count = Annotated[int, Field(gt=0, le=2**40), BeforeValidator(not_a_flag)]
CountOrZero = Annotated[int, Field(ge=0, le=2**40)]
Bytes = Annotated[int, BeforeValidator(units.parse_bytes)]
Amount = Annotated[float, BeforeValidator(units.parse_count)]
# These two are written back with their unit, so that a dump can be read again.
BytesPerSecond = Annotated[
    float, BeforeValidator(units.parse_bytes_per_s), PlainSerializer(lambda rate: f"{rate!r} B/s")
]
Microseconds = Annotated[
    float, BeforeValidator(units.parse_us), PlainSerializer(lambda time: f"{time!r} us")
]


class Spec(pydantic.BaseModel):
    """Immutable settings. An empty key takes its default; an unknown one is an error."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        defer_build=True,
        populate_by_name=False,
        protected_namespaces=(),
    )

    @classmethod
    def expand(cls, data: Any) -> Any:
        """Turn a short form, such as a bare name, into the full mapping."""
        return data

    @pydantic.model_validator(mode="before")
    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        data = data if isinstance(data, cls) else cls.expand(data)
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        for key in data:
            if key not in known and cls.model_config.get("extra") == "forbid":
                raise InputError(unknown("key", key, known), key=(str(key),))
        return {key: value for key, value in data.items() if value is not None}


S = TypeVar("S", bound=Spec)


def as_input_error(error: pydantic.ValidationError) -> InputError:
    first = error.errors()[0]
    key = tuple(part for part in first["loc"] if "[" not in str(part))
    cause = first.get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        return cause.under(*key)
    if first["type"] == "missing":
        return InputError("this key is required. Add it.", key=key)
    given = repr(first["input"])[:60]
    if first["type"] in ("model_type", "dict_type"):
        return InputError(f"keys and values are needed here, not {given}.", key=key)
    problem = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return InputError(f"{problem}, but it is {given}.", key=key)


def parse_spec(kind: type[S], document: Document) -> S:
    """Check a document. Paths in it are relative to its file, and errors name its lines."""
    try:
        with relative_to(document.path):
            return kind.model_validate(document.data)
    except pydantic.ValidationError as error:
        raise document.locate(as_input_error(error)) from None


@contextmanager
def relative_to(file: Path | None) -> Iterator[None]:
    """Inside, `resolve_path` starts from the folder of `file`."""
    token = _folder.set(file.absolute().parent if file else _folder.get())
    try:
        yield
    finally:
        _folder.reset(token)
