"""One op that XLA's SoL estimator does not support disables it for the whole module."""

from collections.abc import Iterable
from typing import ClassVar

from simulator.costs.approximate import Approximate
from simulator.costs.model import Cost, CostModel
from simulator.costs.perf_table import tables_of
from simulator.costs.spread import NodeOptions
from simulator.graph import Collective, CollectiveKind, Graph, Kind, Op
from simulator.hardware.cluster import Cluster


class XlaGate(NodeOptions):
    """Open, it declines every op. Closed, it prices every op as `approximate` does."""

    by_work: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = True

    unsupported: tuple[CollectiveKind, ...] = ()
    # As at optimisation level O1 or higher, where only the GPU can close it.
    always_open: bool = False
    costly_collectives: bool = False

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[CostModel, tuple[str, ...]]:
        gate: XlaGate = super().for_graph(graph, cluster)[0]
        cause = gate._disabled_by(graph.ops(), cluster)
        if cause is None:
            return gate, gate._node_notes(cluster) + _send_notes(graph.ops())
        note = (
            f"{cause}, so XLA falls back to constant costs for the whole module. It then hides "
            "latency only if --xla_gpu_enable_latency_hiding_scheduler is set."
        )
        return gate._constants(), (note, *_send_notes(graph.ops()))

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return self._constants().price(op, cluster) if self._disabled_by([op], cluster) else None

    def _node_notes(self, cluster: Cluster) -> tuple[str, ...]:
        assumed, real = self.partition_gpus(cluster), cluster.nvlink_domain
        if assumed == real or cluster.devices <= min(assumed, real):
            return ()
        return (
            f"XLA's estimator takes {assumed} GPUs to share a fast interconnect, but here {real} "
            f"do. Its option gpus_per_node tells it, as in {{name: xla, gpus_per_node: {real}}}.",
        )

    def _constants(self) -> Approximate:
        return Approximate(costly_collectives=self.costly_collectives, release=self.release)

    def _disabled_by(self, ops: Iterable[Op], cluster: Cluster) -> str | None:
        if not tables_of(cluster.gpu, self.xla_release):
            return (
                f"XLA has no measured tables for {cluster.gpu.name} in JAX {self.xla_release.name}"
            )
        for op in () if self.always_open else ops:
            if isinstance(op.work, Collective) and op.work.kind in self.unsupported:
                is_old = op.work.kind is CollectiveKind.ALL_TO_ALL
                which = "xla-before-a2a" if is_old else "XLA's S-curve estimator"
                return f'{which} does not support {op.work.kind} ("{op.name}")'
            if op.hints and op.hint("_xla_compute_type") == "host":
                return f'"{op.name}" computes on the host'
        return None


def _send_notes(ops: Iterable[Op]) -> tuple[str, ...]:
    """XLA's constants for these dwarf a step, which would pass for a fault of ours."""
    starts = [op for op in ops if op.kind is Kind.START and op.given_us is None]
    if any(op.hint("_xla_gpu_collective_stream") == "p2p" for op in starts if op.hints):
        what = "a transfer on its p2p stream 30 ms or more, and such a send 5.12 s,"
    elif any(op.opcode in ("send", "recv") for op in starts):
        what = "each send and recv 5 ms"
    else:
        return ()
    return (
        f"XLA's estimator charges {what} whatever its size. That sets their priority, and "
        "inflates the step time that it predicts.",
    )
