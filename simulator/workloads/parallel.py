"""A parallel plan: six degrees, and where each rank sits.

{pp: 2, dp: 2, tp: 2}    rank  0 1 2 3 4 5 6 7
                         pp    0 0 0 0 1 1 1 1
                         dp    0 0 1 1 0 0 1 1
                         tp    0 1 0 1 0 1 0 1    groups("dp") is {0,2} {1,3} {4,6} {5,7}
"""

import re
from functools import lru_cache
from math import prod
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from simulator.base.errors import InputError, unknown
from simulator.base.spec import Count, Spec
from simulator.graph import Groups

AXES = ("pp", "dp", "fsdp", "ep", "cp", "tp")
Layout = tuple[tuple[str, int], ...]


def _whole_order(value: Any) -> tuple[str, ...]:
    """Axes that are left out go outermost, in their usual order."""
    named = re.findall(r"[^\s,>-]+", value) if isinstance(value, str) else value
    if not isinstance(named, list | tuple):
        raise InputError(f"a list of axes is needed, outermost first, such as [{', '.join(AXES)}].")
    for axis in named:
        if axis not in AXES:
            raise InputError(unknown("axis", axis, AXES))
        if named.count(axis) > 1:
            raise InputError(f"{axis} appears twice. Keep one.")
    return (*(axis for axis in AXES if axis not in named), *named)


class Parallel(Spec):
    pp: Count = 1
    dp: Count = 1
    fsdp: Count = 1
    ep: Count = 1
    cp: Count = 1
    tp: Count = 1
    # Outermost first: neighbouring ranks differ in the last axis.
    order: Annotated[tuple[str, ...], BeforeValidator(_whole_order)] = AXES

    @property
    def devices(self) -> int:
        return self.size(*AXES)

    @property
    def data_ranks(self) -> int:
        """The ranks that the batch is split over."""
        return self.size("dp", "fsdp", "ep")

    def size(self, *axes: str) -> int:
        return prod(map(self.__dict__.__getitem__, axes))

    def filled(self, devices: int, axis: str = "dp") -> Self:
        """This plan on `devices` GPUs. If `axis` was not given, it takes those left over."""
        if axis not in self.model_fields_set and devices % self.devices == 0:
            return self.model_copy(update={axis: devices // self.devices})
        self.check_devices(devices)
        return self

    def check_devices(self, devices: int) -> None:
        if self.devices == devices:
            return
        problem = f"{self} needs {self.devices:,} GPUs, but the cluster has {devices:,}."
        advice = "Change a degree or `cluster.nodes`."
        if self.ep > 1 and self.devices == devices * self.ep:
            axis = "fsdp" if self.dp % self.ep and not self.fsdp % self.ep else "dp"
            advice = (
                "That is off by exactly ep: Megatron counts expert parallelism inside its data"
                " parallelism, and here the two multiply."
            )
            if self.size(axis) % self.ep == 0:
                advice += f" Write `{axis}: {self.size(axis) // self.ep}, ep: {self.ep}`."
        raise InputError(f"{problem} {advice}", key=("parallel",))

    def groups(self, *axes: str) -> Groups:
        """All ranks, in groups whose members differ only along `axes`."""
        return _groups(self._layout, frozenset([axis for axis in axes if self.__dict__[axis] > 1]))

    def ring(self, axis: str) -> Groups:
        """Pairs in which every rank sends to the next along `axis`, and the last to the first."""
        return _ring(self._layout, axis)

    def mirrored(self, groups: Groups) -> Groups:
        """Each group joined with that of the stage which is as far from the other end."""
        return _mirrored(self._layout, groups)

    def stage_ranks(self, stage: int) -> tuple[int, ...]:
        return tuple(row[stage] for row in self.groups("pp").members)

    def stage_pairs(self, source: int, target: int) -> Groups:
        """Each rank of one pipeline stage with its peer in another."""
        return _stage_pairs(self._layout, source, target)

    @property
    def _layout(self) -> Layout:
        return tuple(zip(self.order, map(self.__dict__.__getitem__, self.order), strict=True))

    def __str__(self) -> str:
        degrees = [f"{axis} {degree:,}" for axis, degree in self._layout if degree > 1]
        return " × ".join(degrees) or "one GPU"


@lru_cache(maxsize=64)
def _groups(layout: Layout, axes: frozenset[str]) -> Groups:
    firsts, offsets, stride = [0], [0], 1
    for axis, degree in reversed(layout):
        steps = offsets if axis in axes else firsts
        steps[:] = [step + place for place in range(0, degree * stride, stride) for step in steps]
        stride *= degree
    return Groups(tuple(tuple([first + offset for offset in offsets]) for first in firsts))


@lru_cache(maxsize=16)
def _mirrored(layout: Layout, groups: Groups) -> Groups:
    rows = _groups(layout, frozenset({"pp"})).members
    mirror = {rank: other for row in rows for rank, other in zip(row, row[::-1], strict=True)}
    joined = {tuple(sorted({*group, *map(mirror.__getitem__, group)})) for group in groups.members}
    return Groups(tuple(sorted(joined)))


@lru_cache(maxsize=16)
def _ring(layout: Layout, axis: str) -> Groups:
    rows = _groups(layout, frozenset({axis})).members
    return Groups.pairs(pair for row in rows for pair in zip(row, row[1:] + row[:1], strict=True))


@lru_cache(maxsize=512)
def _stage_pairs(layout: Layout, source: int, target: int) -> Groups:
    rows = _groups(layout, frozenset({"pp"})).members
    return Groups.pairs((row[source], row[target]) for row in rows)
