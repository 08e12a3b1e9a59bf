"""Overlap limits: an async op holds one slot of one resource from its start to its done."""

from collections.abc import Iterator, Mapping, Sequence

from simulator.graph import Collective, CollectiveKind, Computation, Graph, Kind, Op
from simulator.graph.ops import COPY_STREAM, SCALE_UP_STREAM
from simulator.scheduling.settings import SchedulerSettings

COLLECTIVES = "collectives"
ASYNC_COMPUTE = "async compute"
POINT_TO_POINT = "point-to-point"
SCALE_UP = "scale-up collectives"
COPIES = "slice copies"
_UNLIMITED = (1 << 31) - 1
_PAIRWISE_RESOURCES = ("send 0", "send 1", "recv 0", "recv 1", POINT_TO_POINT)
_PAIRWISE_SLOTS = 4

Slots = Mapping[str, int]


def slot_limits(settings: SchedulerSettings) -> dict[str, int]:
    return {
        COLLECTIVES: settings.overlap_limit,
        ASYNC_COMPUTE: settings.async_compute_limit,
        SCALE_UP: settings.scale_up_overlap_limit,
        COPIES: _UNLIMITED,
        **dict.fromkeys(_PAIRWISE_RESOURCES, _PAIRWISE_SLOTS),
    }


def resource_of(start: Op) -> str:
    if start.hints and start.hint("_xla_gpu_collective_stream") == "p2p":
        return POINT_TO_POINT
    if start.stream in (COPY_STREAM, SCALE_UP_STREAM):
        return COPIES if start.stream == COPY_STREAM else SCALE_UP
    # XLA's scheduler does not look into a fusion for a collective.
    if not isinstance(start.work, Collective) or start.is_collective_fusion:
        return ASYNC_COMPUTE
    if start.work.kind in (CollectiveKind.SEND, CollectiveKind.RECV):
        return f"{start.work.kind} {int(start.hint('_xla_send_recv_pipeline') == '1')}"
    return COLLECTIVES


def slots_taken(
    computation: Computation, order: Sequence[int], callees: Mapping[str, Slots]
) -> Iterator[tuple[str, int, list[int]]]:
    """At each start and call: a resource, its slots in use, and the ops that hold them."""
    ops, done_of = computation.ops, computation.done_of
    in_flight: dict[str, dict[int, None]] = {}
    for position in order:
        op = ops[position]
        if op.kind is Kind.DONE:
            if op.operands and op.operands[0] in done_of:
                in_flight.get(resource_of(ops[op.operands[0]]), {}).pop(op.operands[0], None)
        elif position in done_of:
            holders = in_flight.setdefault(resource := resource_of(op), {})
            holders[position] = None
            yield resource, len(holders), _first_few(holders)
        elif op.calls:
            for resource, inside in slots_needed(op, callees).items():
                holders = in_flight.get(resource, {})
                yield resource, len(holders) + inside, [*_first_few(holders), position]


def slots_needed(caller: Op, callees: Mapping[str, Slots]) -> dict[str, int]:
    """What a loop, call or conditional takes: the most that any of its callees does."""
    needed: dict[str, int] = {}
    for callee in caller.calls:
        for resource, count in callees[callee].items():
            needed[resource] = max(needed.get(resource, 0), count)
    return needed


def busiest(
    computation: Computation, order: Sequence[int], callees: Mapping[str, Slots]
) -> dict[str, int]:
    """The most slots of each resource that an order has in use at once."""
    most: dict[str, int] = {}
    for resource, count, _ in slots_taken(computation, order, callees):
        most[resource] = max(most.get(resource, 0), count)
    return most


def slots_used(graph: Graph, orders: Mapping[str, Sequence[int]]) -> dict[str, Slots]:
    """`busiest` for every computation."""
    used: dict[str, Slots] = {}
    for name, computation in graph.computations.items():
        used[name] = busiest(computation, orders[name], used)
    return used


def _first_few(holders: dict[int, None]) -> list[int]:
    return [position for position, _ in zip(holders, range(4), strict=False)]
