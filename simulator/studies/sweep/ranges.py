"""Ranges of numbers or quantities.

{from: 100 Gb/s, to: 800 Gb/s, step: 100 Gb/s}
{from: 1 MiB, to: 1 GiB, factor: 4}
{from: 0.5, to: 1, points: 11}                   # with `scale: log`, in equal ratios
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, overload

from pydantic import Field

from simulator.base import units
from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.spec import Count, Spec, parse_spec

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*([^\W\d].*)?")
_KINDS: tuple[Callable[[object], float], ...] = (
    units.parse_bytes_per_s,
    units.parse_us,
    units.parse_bytes,
    units.parse_count,
)
# Three steps of 0.1 reach 0.3, though floats say otherwise.
_SLACK = 1e-9


class Quantity(NamedTuple):
    number: float
    unit: str

    def in_unit(self, unit: str) -> float | None:
        """None if the two measure different things."""
        if unit == self.unit or not (self.number or self.unit):
            return self.number
        if unit and self.unit:
            for parse in _KINDS:
                with suppress(InputError):
                    return self.number * parse(f"1 {self.unit}") / parse(f"1 {unit}")
        return None


def quantity(value: object) -> Quantity | None:
    is_scalar = isinstance(value, str | int | float) and not isinstance(value, bool)
    match = _QUANTITY.fullmatch(str(value).strip()) if is_scalar else None
    if not match or not math.isfinite(float(match[1])):
        return None
    found = Quantity(float(match[1]), match[2] or "")
    for parse in _KINDS:
        with suppress(InputError):
            parse(f"1 {found.unit}")
            return found
    return None


class RangeSpec(Spec):
    start: Any = Field(alias="from")
    to: Any
    step: Any = None
    factor: float | None = Field(None, gt=0)
    points: Count | None = None
    scale: Literal["linear", "log"] | None = None


class Range(Sequence[Any]):
    """Its values are made on demand, so that a huge one is refused before it takes memory."""

    def __init__(self, data: Mapping[str, Any]) -> None:
        spec = parse_spec(RangeSpec, Document(dict(data)))
        if [spec.step, spec.factor, spec.points].count(None) != 2:
            raise InputError("a range takes `from`, `to` and one of `step`, `factor` and `points`.")
        if spec.scale and not spec.points:
            raise InputError("`scale` goes with `points`. Remove it.", key=("scale",))
        ends = [quantity(spec.start), quantity(spec.to)]
        self._unit = next((end.unit for end in ends if end and end.unit), "")
        self._first, last = self._number(spec.start, "from"), self._number(spec.to, "to")
        self.geometric = bool(spec.factor) or spec.scale == "log"
        if self.geometric and min(self._first, last) <= 0:
            raise InputError("a range in equal ratios needs `from` and `to` above zero.")
        span = math.log(last) - math.log(self._first) if self.geometric else last - self._first
        if spec.points:
            self.size, self._stride = spec.points, span / max(1, spec.points - 1)
        else:
            stride = math.log(spec.factor) if spec.factor else self._number(spec.step, "step")
            if not stride or not math.isfinite(span / stride):
                key = "factor" if spec.factor else "step"
                raise InputError("this never gets from `from` to `to`. Change it.", key=(key,))
            self.size = math.floor(abs(span / stride) + _SLACK) + 1
            self._stride = math.copysign(stride, span)

    def _number(self, value: object, key: str) -> float:
        given = quantity(value)
        number = given.in_unit(self._unit) if given else None
        if number is None:
            like = f' with a unit like "{self._unit}"' if self._unit else ""
            raise InputError(f'a number{like} is needed, not "{value}".', key=(key,))
        return number

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, place: int) -> Any: ...
    @overload
    def __getitem__(self, place: slice) -> Sequence[Any]: ...
    def __getitem__(self, place: int | slice) -> Any:
        steps = range(self.size)[place]
        return self._value(steps) if isinstance(steps, int) else list(map(self._value, steps))

    def _value(self, steps: int) -> int | float | str:
        along = steps * self._stride
        exact = self._first * math.exp(along) if self.geometric else self._first + along
        # Twelve digits drop the noise of floats, and keep a step that is fine but meant.
        number = round(exact) if abs(exact) >= 1e11 else float(f"{exact:.12g}")
        number = int(number) if number == int(number) else number
        return f"{number} {self._unit}" if self._unit else number
