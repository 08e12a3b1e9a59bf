"""The control edge that keeps the most compute away from an exposed transfer."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from simulator.graph import Kind
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.exposure import Reason

# Only the edges nearest the transfer are weighed.
_MOST_EDGES = 32


class ControlEdge(NamedTuple):
    computation: str
    earlier: int
    later: int


def blocking_edge(breakdown: StepBreakdown) -> ControlEdge | None:
    """For the transfer that control edges expose for longest."""
    held_us = {
        key: exposure.reasons_us[Reason.CONTROL_EDGE]
        for key, exposure in breakdown.exposures.items()
        if Reason.CONTROL_EDGE in exposure.reasons_us
    }
    if not held_us:
        return None
    name, start = max(held_us, key=held_us.__getitem__)
    computation = breakdown.timeline.schedule.graph.computations[name]
    ops, done = computation.ops, computation.done_of.get(start, start)
    operands, predecessors = [op.operands for op in ops], [op.predecessors for op in ops]
    needed, needing = _reached(start, operands), _reached(done, _inverse(operands))
    successors, by_data = _inverse(predecessors), needed | needing
    # Such an edge leads into what the start needs, or out of what needs the done.
    edges = [
        (abs(later - start), earlier, later, later in needed)
        for later, op in enumerate(ops)
        for earlier in op.after
        if (later in needed and earlier not in needed)
        or (earlier in needing and later not in needing)
    ]

    def compute_us(edge: tuple[int, int, int, bool]) -> float:
        _, earlier, later, leads_in = edge
        behind = _reached(earlier, predecessors) if leads_in else _reached(later, successors)
        kernels = ((name, p) for p in sorted(behind - by_data) if ops[p].kind is not Kind.START)
        return sum(e.compute_us for e in map(breakdown.op_profile.get, kernels) if e)

    best = max(sorted(edges)[:_MOST_EDGES], key=compute_us, default=None)
    return best and ControlEdge(name, best[1], best[2])


def _inverse(neighbours: Sequence[Iterable[int]]) -> list[list[int]]:
    inverse: list[list[int]] = [[] for _ in neighbours]
    for position, each in enumerate(neighbours):
        for other in each:
            inverse[other].append(position)
    return inverse


def _reached(first: int, neighbours: Sequence[Iterable[int]]) -> set[int]:
    found, pending = {first}, [first]
    while pending:
        new = set(neighbours[pending.pop()]) - found
        found |= new
        pending += new
    return found
