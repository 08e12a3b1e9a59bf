"""A trainer's settings, and the scenario that is made of them."""

import re
from collections.abc import Mapping
from typing import Any

from simulator.base.errors import InputError

# Settings that leave a step's time and memory as they are.
_OF_NO_EFFECT = re.compile(
    r"""(^|[-_.])(lr|log|logging|eval|save|load|data(?![-_]parallel)|dataset|split|seed|wandb|tensorboard|metrics
    |profile|profiling|tokenizer|warmup|decay|clip|clipping|init|eps|epsilon|betas?\d?|b[12]|steps
    |iters|samples|exit|ckpt|job|workers|port|addr|rdzv|timeout|dir|directory|path|file|rotary|rope
    |loss.scale|coeff|run_name|scheduler|learning_rate|node.rank|max.norm|max.restarts)($|[-_.])
    |^checkpoint[._]|^enable_checkpointing|per_print|wall_clock|_bucket_size$|^hardware$""",
    re.VERBOSE,
)


class Source:
    def __init__(self, settings: Mapping[str, Any], devices: int | None, per_node: int) -> None:
        self._settings, self._read = dict(settings), set[str]()
        # The job's GPUs, where the settings or the user say.
        self.devices, self.per_node = devices, per_node
        # By dotted scenario key.
        self.keys: dict[str, Any] = {}
        self.notes: list[str] = []

    def get(self, *names: str) -> Any:
        """The first that is given. All count as read."""
        self._read.update(names)
        values = (self._settings.get(name) for name in names)
        return next((each for each in values if each not in (None, "", "auto")), None)

    def flag(self, *names: str) -> bool:
        return str(self.get(*names)).lower() not in ("none", "false", "0")

    def number(self, *names: str) -> float | None:
        """None, with a note, for one that cannot be told, such as a variable that is not set."""
        value = self.get(*names)
        try:
            number = float(value)
        except (TypeError, ValueError, OverflowError):
            number = float("nan")
        if abs(number) < 2**40:
            return int(number) if number.is_integer() else number
        if value is not None:
            self.notes.append(f"{names[0]} is {value!s:.60}, which is no number, and is left out.")
        return None

    def count(self, *names: str) -> int | None:
        """None too for one below 1, which stands for whatever is left."""
        number = self.number(*names)
        if number is not None and number % 1:
            raise InputError(f"{names[0]} must be a whole number, not {number}.")
        return int(number) if number and number > 0 else None

    def choice(self, name: str, meanings: Mapping[str, Any]) -> Any:
        """A word that has no meaning here counts as not understood."""
        word = str(self._settings.get(name, "")).lower()
        if word in meanings:
            self._read.add(name)
        return meanings.get(word)

    def put(self, **keys: Any) -> None:
        """Keys of `workload`, with __ for a dot. None is left out."""
        given = {key.replace("__", "."): each for key, each in keys.items() if each is not None}
        self.keys |= {f"workload.{key}": each for key, each in given.items()}

    def put_degrees(self, **degrees: int | None) -> None:
        self.put(**{f"parallel__{axis}": n for axis, n in degrees.items() if n and n > 1})

    def not_understood(self) -> list[str]:
        return [
            name if value is True else f"{name}={value!s:.60}"
            for name, value in self._settings.items()
            if name not in self._read and not _OF_NO_EFFECT.search(name)
        ]


def flattened(data: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in data.items():
        is_section = isinstance(value, Mapping)
        found |= flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return found
