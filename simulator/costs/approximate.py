"""XLA's constant costs. Its units are abstract; here, as where XLA mixes them in, they are µs."""

import math
from typing import ClassVar

from simulator.base.spec import Spec
from simulator.costs.model import Cost
from simulator.costs.spread import ReleaseBound
from simulator.formats.xla_release import Release
from simulator.graph import Collective, CollectiveKind, Kind, Op
from simulator.hardware.cluster import Cluster

_LOW, _MEDIUM, _HIGH = 1.0, 1000.0, 5000.0
_COSTLY_ALL_REDUCE_BYTES = 30 << 20
_FREE_KINDS = (Kind.PARAMETER, Kind.CONSTANT, Kind.TUPLE, Kind.ELEMENT, Kind.VIEW)
_FREE_OPCODES = frozenset(
    ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier")
) | {"partition-id", "replica-id"}


class Approximate(ReleaseBound):
    by_work: ClassVar[bool] = True
    takes_groups: ClassVar[bool] = True

    # XLA's xla_gpu_enable_approx_costly_collectives.
    costly_collectives: bool = False

    def price(self, op: Op, cluster: Cluster) -> Cost:
        if op.kind is Kind.START:
            return _constant(self._latency(op, cluster), "any transfer")
        stated = _stated_cost(op) if op.opcode == "custom-call" else None
        return stated or _constant(*_node_cost(op, self.xla_release))

    def _latency(self, op: Op, cluster: Cluster) -> float:
        kind = op.work.kind if isinstance(op.work, Collective) else None
        if op.hint("_xla_gpu_collective_stream") == "p2p":
            if kind is CollectiveKind.PERMUTE:
                return _HIGH * (14 + 6 * max(cluster.devices // 8 - 1, 1))
            return _HIGH * (1024 if kind is CollectiveKind.SEND else 6)
        costly = (
            self.costly_collectives
            and isinstance(op.work, Collective)
            and kind is CollectiveKind.ALL_REDUCE
            and op.work.buffer_bytes > _COSTLY_ALL_REDUCE_BYTES
        )
        return _HIGH * (4 if costly else 1)


class XlaConstants(Approximate):
    """What XLA's S-curve estimator charges where it has no model: mostly 1% of the above."""

    def price(self, op: Op, cluster: Cluster) -> Cost:
        if op.kind is Kind.START:
            return _constant(self._latency(op, cluster), "a transfer that it cannot model")
        cost, what = _node_cost(op, self.xla_release)
        is_group = isinstance(op.work, Collective) and op.work.grouped_with
        if is_group or (op.is_collective_fusion and not self.xla_release.collective_fusions):
            return _constant(cost / 100, what)
        return collective_end(op) or _constant(cost / 100, what)


class LatencyMetadata(Spec):
    """The time that a program states for an op, in its `latency_metadata` attribute."""

    by_work: ClassVar[bool] = True

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return None if op.kind is Kind.START else _stated_cost(op)


def collective_end(op: Op) -> Cost | None:
    """What XLA's scheduler believes that a collective's start and its done each take."""
    is_end = op.kind is Kind.DONE and isinstance(op.work, Collective)
    return _constant(_LOW, "each end of a collective") if is_end else None


def launches_nothing(op: Op) -> bool:
    """In XLA's eyes: it charges for a token, say, though no kernel makes one."""
    return op.opcode in _FREE_OPCODES if op.opcode else op.kind in _FREE_KINDS


def _node_cost(op: Op, release: Release) -> tuple[float, str]:
    if launches_nothing(op) or op.target in release.free_custom_calls:
        return 0.0, "an op that launches nothing"
    if op.opcode == "custom-call":
        return _MEDIUM, "any custom call"
    if op.opcode == "fusion":
        return {"kLoop": _MEDIUM, "kOutput": _HIGH}.get(op.target, _LOW), f"any {op.target} fusion"
    return (_HIGH if op.opcode == "convolution" else _LOW), f"any {op.opcode or op.kind}"


def _constant(time_us: float, what: str) -> Cost:
    return Cost(time_us, f"XLA's constant for {what}", guessed=time_us > 0)


def _stated_cost(op: Op) -> Cost | None:
    try:
        time_ns = float(op.hint("latency_metadata") or "nan")
    except ValueError:
        return None
    return Cost(time_ns / 1e3, "its latency_metadata") if 0 <= time_ns < math.inf else None
