"""Prices under a software stack."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple

from simulator.costs.machine import Machine
from simulator.costs.model import Cost, CostModel
from simulator.graph import Collective, Kernel, Op
from simulator.hardware.cluster import Cluster

_REMEMBERED = 20_000


class Overhead(NamedTuple):
    # Factors on an op's time, and on the bytes that it moves.
    slowdown: float = 1.0
    traffic: float = 1.0
    # None for that of a compiler's runtime.
    launch_us: float | None = None
    # A factor on a kernel's FLOPs.
    instructions: float = 1.0
    # The GPU's pauses between the kernels that an op stands for.
    gaps_us: float = 0.0


@dataclass(frozen=True)
class InSoftware:
    by_work: ClassVar[bool] = True

    alone: CostModel
    overhead_of: Callable[[Op, Cluster], Overhead]
    machine: Machine = Machine()  # noqa: RUF009
    # It serves one cluster, on which a search prices the same ops again and again.
    _known: dict[object, Cost | None] = field(default_factory=dict, compare=False)

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        if not op.does_work:
            return None
        key = op.work, op.role, op.hints
        if (cost := self._known.get(key)) is None:
            if len(self._known) > _REMEMBERED:
                self._known.clear()
            cost = self._known[key] = self._price(op, cluster)
        return cost

    def _price(self, op: Op, cluster: Cluster) -> Cost | None:
        slowdown, traffic, launch_us, instructions, gaps_us = self.overhead_of(op, cluster)
        work = op.work
        if instructions != 1 and isinstance(work, Kernel):
            op = op._replace(work=replace(work, flops=round(work.flops * instructions)))
        elif traffic != 1 and isinstance(work, Kernel):
            read, written = round(work.read_bytes * traffic), round(work.written_bytes * traffic)
            op = op._replace(work=replace(work, read_bytes=read, written_bytes=written))
        elif traffic != 1 and isinstance(work, Collective):
            op = op._replace(work=replace(work, buffer_bytes=round(work.buffer_bytes * traffic)))
        cost = self.alone.price(op, cluster)
        if cost and (needs := cost.demands) and (launch_us is not None or needs.race_odds):
            launch_us = needs.launch_us if launch_us is None else launch_us
            cost = replace(cost, demands=replace(needs, launch_us=launch_us, race_odds=0.0))
        return cost and cost.slowed(slowdown + (gaps_us and gaps_us / cost.time_us))
