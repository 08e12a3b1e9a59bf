"""A trace's measured times, under a cost model and on a cluster that may not be its own.

| op | under `hardware` | under any other model |
|---|---|---|
| collective | measured × its price here ÷ its price where it was measured | that model's price |
| kernel, copy | likewise | as under `hardware`, unless a rule states a time |

So on its own cluster, under the default truth, every op takes its measured time. No op states
demands, as a measured time already holds its contention.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from simulator.costs.hardware.model import Hardware
from simulator.costs.model import Cost, CostModel
from simulator.costs.rules import FixedTime, Rules
from simulator.graph import (
    HOST_SYNC,
    Collective,
    Graph,
    Groups,
    Kernel,
    Kind,
    Matmul,
    Op,
    Work,
)
from simulator.graph.recorded import (
    GAP,
    MATH_BOUND,
    SIZE_UNKNOWN,
    UNPRICED,
    Part,
    is_buffered_recv,
    part_of,
)
from simulator.hardware.cluster import Cluster

# A collective's kernel also runs while it waits for other ranks, and one rank's trace cannot tell
# that from a slow transfer. What it takes beyond this many times its price counts as waiting.
_SLOWEST_TRANSFER = 2.0
# What stands for a kernel of unknown shape, and the part of one that no GPU shortens.
_MATH, _STREAMING = Matmul(4096, 4096, 4096), Kernel(1 << 28, 1 << 28)
_KERNEL_FLOOR_US = 2.0
_LARGEST_BYTES = 1 << 40
_USUAL = Hardware()

_MEASURED = "measured"
_SCALED = "collectives scaled by `hardware`"
_REPRICED = "collectives repriced"
_INFERRED = "collectives whose size is inferred from their time"
_WAITING = "collectives' wait for other ranks, kept"
_KERNELS = "kernels and copies scaled to this GPU"
_STATED = "kernels timed by a rule"
_KEPT = "kept as measured"
_OLD_GRAPH = (
    "An earlier lhsim saved this graph from a trace, and did not record which ops are copies, "
    "signals or pauses, so its time may be split wrongly. Save it again from the trace."
)


class _Prices(NamedTuple):
    here_us: float
    there_us: float
    guessed: bool


def price_trace(
    graph: Graph,
    cluster: Cluster,
    model: CostModel,
    price: Callable[[Op], Cost],
    model_notes: tuple[str, ...] = (),
) -> tuple[Mapping[str, Sequence[Cost]], tuple[str, ...]]:
    """Each op's cost, and what a user should be told. `price` is the model's own price of an op."""
    pricer = _Pricer(graph, cluster, model, price)
    costs = {name: list(map(pricer.cost, each.ops)) for name, each in graph.computations.items()}
    is_replay = all(
        cost.why == _MEASURED or not op.does_work
        for name, each in graph.computations.items()
        for op, cost in zip(each.ops, costs[name], strict=True)
    )
    return costs, (*(() if is_replay else model_notes), *pricer.notes())


class _Pricer:
    def __init__(
        self, graph: Graph, cluster: Cluster, model: CostModel, price: Callable[[Op], Cost]
    ) -> None:
        self._graph, self._cluster, self._model, self._price = graph, cluster, model, price
        self._origin = Cluster(**graph.measured_on or {})
        self._shares_us: Counter[str] = Counter()
        self._by_work = getattr(model, "by_work", False)
        self._answers: dict[object, CostModel] = {}
        # Both by a model's id, as a calibration has no hash.
        self._as_measured: dict[int, Hardware] = {}
        self._known_us: dict[tuple[int, Work], _Prices] = {}

    def cost(self, op: Op) -> Cost:
        if op.given_us is None:
            return self._price(op)
        time_us = op.given_us
        if op.opcode in (HOST_SYNC, GAP, *UNPRICED) or op.work is None or part_of(op) is Part.HOST:
            return self._kept(time_us)
        # A buffered send bears all of the transfer's cost.
        if is_buffered_recv(op):
            return self._kept(0.0)
        if isinstance(op.work, Collective):
            return self._collective(op, op.work, time_us)
        answering = self._answering(op)
        if isinstance(answering, FixedTime):
            self._count(_STATED, time_us)
            return self._price(op)
        unknown = isinstance(op.work, Kernel) and op.work.opaque
        work = (_MATH if MATH_BOUND in op.hints else _STREAMING) if unknown else op.work
        hardware = answering if isinstance(answering, Hardware) else _USUAL
        here_us, there_us, guessed = self._prices_us(hardware, work)
        if here_us == there_us:
            return self._kept(time_us)
        self._count(_KERNELS, time_us)
        moving_us = max(time_us - _KERNEL_FLOOR_US, 0.0)
        why = f"measured at {time_us:.1f} µs, and scaled by {here_us / there_us:.2f}"
        guessed |= unknown and self._cluster.gpu != self._origin.gpu
        return Cost(time_us + moving_us * (here_us / there_us - 1), why, guessed=guessed)

    def _collective(self, op: Op, work: Collective, time_us: float) -> Cost:
        inferred = SIZE_UNKNOWN in op.hints
        if inferred:
            work = replace(
                work, buffer_bytes=size_from_time(self._there(work), time_us, self._origin)
            )
        op = op._replace(work=work, given_us=None)
        answering = self._answering(op)
        if not isinstance(answering, Hardware):
            self._count(_INFERRED if inferred else _REPRICED, time_us)
            cost = self._price(op)
            return replace(cost, demands=None, guessed=cost.guessed or inferred)
        here_us, there_us, guessed = self._prices_us(answering, work)
        if here_us == there_us:
            return self._kept(time_us)
        moving_us = min(time_us, _SLOWEST_TRANSFER * there_us)
        self._count(_INFERRED if inferred else _SCALED, moving_us)
        self._count(_WAITING, time_us - moving_us)
        why = f"measured at {time_us:.1f} µs; {moving_us:.1f} scaled by {here_us / there_us:.2f}"
        return Cost(
            time_us + moving_us * (here_us / there_us - 1), why, guessed=guessed or inferred
        )

    def _answering(self, op: Op) -> CostModel:
        """What no rule prices keeps its measured time, as under `hardware`."""
        key = (op.kind, op.opcode, op.target, op.work) if self._by_work else op
        if key not in self._answers:
            self._answers[key] = _answering(self._model, op, self._cluster) or _USUAL
        return self._answers[key]

    def _prices_us(self, model: Hardware, work: Work) -> _Prices:
        """Here, and where it was measured. An efficiency is a what-if, so the trace ran without."""
        if id(model) not in self._as_measured:
            neutral = {"compute_efficiency": 1.0, "network_efficiency": 1.0}
            self._as_measured[id(model)] = model.model_copy(update=neutral)
        key = id(model), work
        if key not in self._known_us:
            there = self._there(work) if isinstance(work, Collective) else work
            before = _cost(self._as_measured[id(model)], there, self._origin)
            now = _cost(model, work, self._cluster)
            self._known_us[key] = _Prices(
                now.time_us, before.time_us, now.guessed or before.guessed
            )
        return self._known_us[key]

    def _there(self, work: Collective) -> Collective:
        devices = self._origin.devices
        if devices == self._graph.devices:
            return work
        return replace(work, groups=Groups.strided(devices, devices))

    def _kept(self, time_us: float) -> Cost:
        self._count(_KEPT, time_us)
        return Cost(time_us, _MEASURED)

    def _count(self, what: str, time_us: float) -> None:
        self._shares_us[what] += time_us  # type: ignore[assignment]

    def notes(self) -> Iterator[str]:
        cluster, origin = self._cluster, self._origin
        total_us = sum(self._shares_us.values()) or 1.0
        if self._shares_us.keys() - {_KEPT}:
            parts = [
                f"{us / total_us:.1%} {what}" for what, us in self._shares_us.most_common() if us
            ]
            name = getattr(self._model, "name", "this cost model")
            yield (
                f"Of the trace's GPU time, under {name}: {'; '.join(parts)}. "
                "The host's times are kept."
            )
        collectives = [op.work for op in self._graph.ops() if isinstance(op.work, Collective)]
        if collectives and str(cluster.nccl) != str(origin.nccl):
            yield (
                "`cluster.nccl` changes only the collectives' own times here: a trace's kernels "
                "keep theirs, whatever SMs a collective takes beside them."
            )
        if any(map(_is_of_an_old_graph, self._graph.ops())):
            yield _OLD_GRAPH
        uses_nics = any(cluster.crosses_domains(work.groups) for work in collectives)
        differs = (
            cluster.network_link != origin.network_link or cluster.transport != origin.transport
        )
        if differs and not uses_nics and cluster.gpu == origin.gpu:
            yield (
                f"No collective crosses a NIC on {cluster}, so the network changes nothing. Set "
                "cluster.gpus_per_node to spread the GPUs over nodes."
            )


def size_from_time(work: Collective, time_us: float, cluster: Cluster) -> int:
    """The bytes with which a collective would take that long, to within 1%."""
    low, high = 1, _LARGEST_BYTES
    while high > max(low * 1.01, low + 1):
        middle = max(int((low * high) ** 0.5), low + 1)
        if _cost(_USUAL, replace(work, buffer_bytes=middle), cluster).time_us > time_us:
            high = middle
        else:
            low = middle
    return low


def _cost(model: Hardware, work: Work, cluster: Cluster) -> Cost:
    """Never of no time, as it is divided by."""
    cost = model.price(Op("", Kind.KERNEL, work=work), cluster)
    return cost if cost and cost.time_us > 1e-9 else Cost(1e-9)


def _is_of_an_old_graph(op: Op) -> bool:
    is_copy = op.does_work and op.target.startswith(("Memcpy", "Memset"))
    return op.opcode == GAP or (is_copy and part_of(op) is Part.COMPUTE)


def _answering(model: CostModel, op: Op, cluster: Cluster) -> CostModel | None:
    """The block or plugin, inside any rules, whose price an op takes."""
    if not isinstance(model, Rules):
        return model
    for rule in model.rules:
        if rule.price(op, cluster) is not None:
            return _answering(rule.model, op, cluster)
    return None
