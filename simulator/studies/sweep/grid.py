"""A scenario's `vary`, read into axes. The points are every combination of one step from each.

vary:
  cluster.gpu: [h100-sxm, b200]
  cluster.nic_bandwidth: {from: 100 Gb/s, to: 800 Gb/s, factor: 2}
  zip: {cluster.nodes: [2, 4], workload.global_batch: [16, 32]}
  variants: {today: {}, searched: {scheduler: search, estimator: hardware}}
"""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pydantic

from simulator.base.errors import InputError, Key
from simulator.scenario.overrides import Overrides, setting_of, split_key
from simulator.studies.sweep.ranges import Range, quantity
from simulator.studies.workers.task import STUDY_KEYS

MAX_POINTS = 100_000
VARIANT, GRAPH = "variant", "workload.graph"
_RANGE_KEYS = {"from", "to", "step", "factor", "points"}


@dataclass(frozen=True)
class Axis:
    # What each step sets, and what its row shows.
    steps: tuple[Overrides, ...]
    cells: tuple[dict[str, Any], ...]
    # Where in `vary` each dotted key is written.
    places: Mapping[str, Key] = field(repr=False)
    geometric: bool = False

    @property
    def name(self) -> str:
        return ", ".join(self.cells[0])

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return tuple(", ".join(map(as_text, cell.values())) for cell in self.cells)

    @property
    def numbers(self) -> tuple[float, ...] | None:
        """The steps in `unit`, or None where they are not quantities of one kind."""
        return self._measured[0]

    @property
    def unit(self) -> str:
        return self._measured[1]

    @cached_property
    def _measured(self) -> tuple[tuple[float, ...] | None, str]:
        if len(self.cells[0]) > 1 or self.name == VARIANT:
            return None, ""
        return in_one_unit([cell[self.name] for cell in self.cells])


def in_one_unit(values: Sequence[Any]) -> tuple[tuple[float, ...] | None, str]:
    found = [each for each in map(quantity, values) if each]
    unit = next((each.unit for each in found if each.unit), "")
    numbers = tuple(number for each in found if (number := each.in_unit(unit)) is not None)
    return (numbers, unit) if len(numbers) == len(values) else (None, "")


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_json(value: Any) -> Any:
    """What a row shows of a value. An object from Python goes by its name."""
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, mode="json", exclude_unset=True)
    if isinstance(value, Mapping):
        return {str(key): as_json(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        return as_json(value.tolist())
    if isinstance(value, list | tuple | range):
        return [as_json(each) for each in value]
    if isinstance(value, Path) or type(value).__module__ == "datetime":
        return str(value)
    return str(getattr(value, "name", type(value).__name__))


def as_vary(axes: Sequence[Axis]) -> dict[str, Any]:
    """A `vary` that gives these axes, with every value spelled out."""
    vary: dict[str, Any] = {}
    for axis in axes:
        if axis.name == VARIANT:
            vary["variants"] = dict(zip(axis.labels, axis.steps, strict=True))
        elif len(columns := {key: [step[key] for step in axis.steps] for key in axis.places}) > 1:
            vary.setdefault("zip", []).append(columns)
        else:
            vary |= columns
    return vary


def positions(axes: Sequence[Axis]) -> Iterator[tuple[int, ...]]:
    """Each point's step on each axis, the last axis changing fastest."""
    return itertools.product(*(range(len(axis.steps)) for axis in axes))


def point_at(axes: Sequence[Axis], position: Sequence[int]) -> Overrides:
    steps = (axis.steps[step] for axis, step in zip(axes, position, strict=True))
    return {key: value for step in steps for key, value in step.items()}


@dataclass(frozen=True)
class _Column:
    key: str
    values: Sequence[Any]
    place: Key

    @property
    def size(self) -> int:
        if isinstance(self.values, range):
            return max(0, -((self.values.start - self.values.stop) // self.values.step))
        return self.values.size if isinstance(self.values, Range) else len(self.values)


def read_grid(vary: Mapping[str, Any], pinned: Overrides) -> tuple[Axis, ...]:
    """A key that `pinned` sets, as `--set` does, is not varied."""
    parts: list[Axis | list[_Column]] = []
    for key, value in vary.items():
        if key == "variants":
            parts.append(_variants(value, pinned))
        elif key == "zip":
            parts += _zips(value)
        else:
            parts += [[column] for column in _columns(key, value, ("vary", key))]
    if not parts:
        advice = "Add a section like `vary: {cluster.gpu: [h100-sxm, b200]}`."
        raise InputError(f"there is nothing to sweep. {advice}", key=("vary",))
    parts = [part if isinstance(part, Axis) else _pin(part, pinned) for part in parts]
    sizes = [len(part.steps) if isinstance(part, Axis) else _size(part) for part in parts]
    if math.prod(sizes) > MAX_POINTS:
        shape = f" ({' × '.join(f'{size:,}' for size in sizes)})" * (len(sizes) > 1)
        raise InputError(
            f"this grid has {math.prod(sizes):,} points{shape}, over the limit of {MAX_POINTS:,}. "
            "Take coarser steps, or split it.",
            key=("vary",),
        )
    axes = tuple(part if isinstance(part, Axis) else _axis(part) for part in parts)
    _check_keys(axes)
    return axes


@contextmanager
def _under(place: Key) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error.under(*place) from None


def _columns(key: Any, value: Any, place: Key) -> list[_Column]:
    if isinstance(value, Mapping) and value.keys() & _RANGE_KEYS:
        with _under(place):
            return [_Column(str(key), Range(value), place)]
    if isinstance(value, Mapping) and value:
        nested = (_columns(f"{key}.{name}", each, (*place, name)) for name, each in value.items())
        return list(itertools.chain(*nested))
    values = value.tolist() if hasattr(value, "tolist") else value
    if values is None or values in ([], (), {}, range(0)):
        raise InputError("list at least one value, as in [1, 2, 4].", key=place)
    is_list = isinstance(values, list | tuple | range)
    return [_Column(str(key), values if is_list else [values], place)]


def _zips(value: Any) -> list[list[_Column]]:
    groups = []
    for number, group in enumerate(value if isinstance(value, list) and value else [value]):
        place: Key = ("vary", "zip", number) if isinstance(value, list) else ("vary", "zip")
        if not isinstance(group, Mapping) or not group:
            raise InputError("dotted keys with lists of one length are needed here.", key=place)
        columns = [each for key in group for each in _columns(key, group[key], (*place, key))]
        if len({column.size for column in columns}) > 1:
            sizes = ", ".join(f"{column.key} has {column.size:,}" for column in columns)
            raise InputError(f"zipped lists must be equally long, but {sizes}.", key=place)
        groups.append(columns)
    return groups


def _variants(value: Any, pinned: Overrides) -> Axis:
    if not isinstance(value, Mapping) or not value:
        problem = "names are needed here, each with its keys, as in `fast: {cluster.gpu: b200}`."
        raise InputError(problem, key=("vary", "variants"))
    steps, held = [], set(map(setting_of, pinned))
    places: dict[str, Key] = {}
    for name, keys in value.items():
        if not isinstance(keys, Mapping | None):
            problem = "dotted keys and their values are needed here."
            raise InputError(problem, key=("vary", "variants", name))
        step = {
            str(key): each for key, each in (keys or {}).items() if setting_of(str(key)) not in held
        }
        places |= {key: ("vary", "variants", name, key) for key in step if key not in places}
        steps.append(step)
    return Axis(tuple(steps), tuple({VARIANT: str(name)} for name in value), places)


def _pin(columns: list[_Column], pinned: Overrides) -> list[_Column]:
    spelt = {setting_of(key): key for key in pinned}
    return [
        replace(column, key=key, values=[pinned[key]])
        if (key := spelt.get(setting_of(column.key)))
        else column
        for column in columns
    ]


def _size(columns: list[_Column]) -> int:
    return max(column.size for column in columns)


def _axis(columns: list[_Column]) -> Axis:
    steps = tuple(
        {column.key: _plain(column.values[step % column.size]) for column in columns}
        for step in range(_size(columns))
    )
    places = {column.key: column.place for column in columns}
    geometric = getattr(columns[0].values, "geometric", False)
    return Axis(steps, tuple(map(as_json, steps)), places, geometric)


def _plain(value: Any) -> Any:
    """A numpy number as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _check_keys(axes: Sequence[Axis]) -> None:
    seen = set()
    for key, place in itertools.chain(*(axis.places.items() for axis in axes)):
        if key in seen:
            raise InputError(f"{key} is varied twice. Keep one.", key=place)
        if not all(split_key(key)) or split_key(key)[0] in STUDY_KEYS:
            raise InputError("this cannot be varied. Give a key like cluster.gpu.", key=place)
        seen.add(key)
