"""The one error that bad input raises.

study.yaml:7: cluster.gpu: unknown GPU "h100sxm". Did you mean "h100-sxm"?
"""

from collections.abc import Iterable

Key = tuple[str | int, ...]


class InputError(ValueError):
    """Input that cannot be used: where it is, what is wrong and what to do about it."""

    def __init__(
        self, problem: str, file: object = None, line: int | None = None, key: Key = ()
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.file = None if file is None else str(file)
        self.line = line
        self.key = key

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ": ".join(filter(None, [place, ".".join(map(str, self.key)), self.problem]))

    def under(self, *key: str | int) -> "InputError":
        """The same error, seen from the document that holds the faulty part at `key`."""
        if self.file:
            return self
        return InputError(self.problem, key=key + self.key)


def unknown(what: str, name: object, known: Iterable[str], advice: str = "") -> str:
    """The message for a name that is not among `known`, with the nearest one if any is near."""
    import difflib

    names = sorted(known)
    near = difflib.get_close_matches(str(name)[:200].lower(), names, n=1)
    parts = [f'unknown {what} "{name!s:.200}".'.replace("\n", "\\n")]
    if near:
        parts.append(f'Did you mean "{near[0]}"?')
    elif 0 < len(names) <= 24:
        parts.append(f"Choose from: {', '.join(names)}.")
    return " ".join(filter(None, [*parts, advice]))
