"""The textbook α-β ring."""

from typing import ClassVar

from simulator.base.spec import BytesPerSecond, Microseconds, Spec
from simulator.base.units import format_bytes
from simulator.costs.model import Cost
from simulator.graph import Collective, CollectiveKind, Op
from simulator.hardware.cluster import Cluster, Link


class Ring(Spec):
    """Each rank passes 1/n of the buffer to its neighbour, n - 1 times, over the slowest link."""

    by_work: ClassVar[bool] = True

    # α and 1/β, in place of the link's own.
    latency: Microseconds | None = None
    bandwidth: BytesPerSecond | None = None

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        work = op.work
        if not (op.does_work and isinstance(work, Collective)):
            return None
        link = self._link(cluster.slowest_link(work.groups))
        steps, step_bytes = _steps(work)
        step_us = link.latency_us + link.transfer_us(step_bytes)
        each = f"{link.latency_us:g} µs + {format_bytes(step_bytes)}"
        why = f"ring: {steps} × ({each} at {link.bytes_per_s / 1e9:g} GB/s) over {link.name}"
        return Cost(steps * step_us, why)

    def _link(self, link: Link) -> Link:
        latency_us = link.latency_us if self.latency is None else self.latency
        return Link(link.name, self.bandwidth or link.bytes_per_s, latency_us)


def _steps(work: Collective) -> tuple[int, float]:
    """How many steps it takes, and the bytes that a rank sends in each."""
    if work.kind.is_pairwise:
        return 1, work.buffer_bytes
    # A broadcast is a scatter and then an all-gather, and a reduce is its mirror.
    passes = 2 if work.kind is CollectiveKind.ALL_REDUCE or work.kind.has_root else 1
    return passes * (work.group_size - 1), work.buffer_bytes / work.group_size
