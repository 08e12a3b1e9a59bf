"""`sync`: no latency hiding, as the baseline for all that hide some."""

from heapq import heappop, heappush

from simulator.graph import Collective, CollectiveKind, Computation, Graph, Kind
from simulator.scheduling.problem import Problem
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.stages import pinned_computations

_STILL_OVERLAPS = (
    "These ranks send to each other, or start their collectives in different orders, so waiting "
    "for each at once could deadlock. `sync` keeps their recorded order, and its overlap. One "
    "rank's trace alone gives a step without overlap."
)


def sync(problem: Problem) -> Schedule:
    """No overlap: each done follows its start."""
    graph = problem.graph
    pinned, is_trace = pinned_computations(graph), graph.is_trace
    if pinned and is_trace and _ranks_agree(graph):
        pinned = set()
    orders = {
        name: range(len(each.ops)) if name in pinned else without_overlap(each)
        for name, each in graph.computations.items()
    }
    notes = (_STILL_OVERLAPS,) if pinned and is_trace else ()
    return Schedule(graph, orders, notes=notes, sync_kinds=problem.settings.synchronous)


def _ranks_agree(graph: Graph) -> bool:
    """Whether all of a trace's ranks start the same collectives in the same order, and no send."""
    first, *others = (
        [
            (op.work.kind, op.work.groups, op.work.channel)
            for op in each.ops
            if op.kind is Kind.START and isinstance(op.work, Collective)
        ]
        for each in graph.computations.values()
    )
    one_way = any(kind in (CollectiveKind.SEND, CollectiveKind.RECV) for kind, _, _ in first)
    return not one_way and all(each == first for each in others)


def without_overlap(computation: Computation) -> list[int]:
    """The given order with each pair drawn together, as far as control edges allow."""
    ops, done_of = computation.ops, computation.done_of
    if all(len(ops[done].predecessors) == 1 for done in done_of.values()):
        dones = set(done_of.values())
        order: list[int] = []
        for position in range(len(ops)):
            if position not in dones:
                order += (position, done_of[position]) if position in done_of else (position,)
        return order
    return _with_held_starts(computation)


def _with_held_starts(computation: Computation) -> list[int]:
    """A start is held until its done can follow at once, or until nothing else can run."""
    ops, done_of = computation.ops, computation.done_of
    start_of = {done: start for start, done in done_of.items()}
    waits = [len(set(op.predecessors)) for op in ops]
    users: list[list[int]] = [[] for _ in ops]
    for position, op in enumerate(ops):
        for needed in set(op.predecessors):
            users[needed].append(position)
    done_first, in_turn, held = range(3)
    ready: list[tuple[int, int]] = []

    def offer(position: int) -> None:
        is_held = position in done_of and waits[done_of[position]] > 1
        rank = done_first if position in start_of else held if is_held else in_turn
        heappush(ready, (rank, position))

    for position in range(len(ops)):
        if not waits[position]:
            offer(position)
    placed: dict[int, None] = {}
    while ready:
        position = heappop(ready)[1]
        if position in placed:
            continue
        placed[position] = None
        for user in users[position]:
            waits[user] -= 1
            if not waits[user]:
                offer(user)
            elif waits[user] == 1 and user in start_of and not waits[start_of[user]]:
                offer(start_of[user])
    return list(placed)
