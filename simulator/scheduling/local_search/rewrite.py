"""Goes through a schedule's computations, callees first, and lets a method improve each."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from simulator.costs.prices import Prices
from simulator.graph import Computation, Graph, Kind
from simulator.graph.buffers import Buffers, buffers_of, is_compiled
from simulator.scheduling.lifetimes import Lifetimes
from simulator.scheduling.list_scheduler.groups import GROUP_HINT
from simulator.scheduling.local_search.allowances import Allowance, allowances
from simulator.scheduling.local_search.evaluator import Evaluator
from simulator.scheduling.local_search.tasks import Tasks
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.problem import Problem
from simulator.scheduling.resources import Slots, busiest, slot_limits
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.stages import pinned_computations


class Part(NamedTuple):
    """One computation to improve. Its callees' orders are settled."""

    tasks: Tasks
    order: list[int]
    # The estimator's, then one for each further cost model.
    evaluators: list[Evaluator]
    allowance: Allowance
    buffers: Buffers
    callee_peaks: dict[str, int]
    callee_slots: dict[str, Slots]


def rewrite(problem: Problem, start: Schedule, improve: Callable[[Part], list[int]]) -> Schedule:
    """`start` with its computations improved, unless a judge finds the result slower.

    A judge runs the engine, which knows more than the evaluator does.
    """
    graph, buffers = problem.graph, buffers_of(problem.graph)
    movable, allowed = movable_computations(graph), allowances(start, slot_limits(problem.settings))
    known: list[tuple[Prices, dict[str, Evaluator]]] = [
        (prices, {}) for prices in (problem.prices, *(each.prices for each in problem.robust))
    ]
    orders, used, peaks = dict(start.orders), dict[str, Slots](), dict[str, int]()
    for name in _with_callees(graph, movable):
        computation = graph.computations[name]
        tasks = Tasks(computation, buffers[name], start.is_sync, used)
        for prices, callees in known:
            callees[name] = Evaluator(tasks, prices.costs[name], callees, problem.comm_streams)
        evaluators = [callees[name] for _, callees in known]
        order = tasks.from_positions(orders[name])
        if name in movable:
            order = improve(
                Part(tasks, order, evaluators, allowed[name], buffers[name], peaks, used)
            )
            orders[name] = tasks.to_positions(order)
        for evaluator in evaluators:
            evaluator.settle(order)
        used[name] = busiest(computation, orders[name], used)
        peaks[name] = max(
            Lifetimes(computation, buffers[name], orders[name]).temporary_bytes(peaks)
        )
    found = replace(start, orders=orders)
    judges = [problem.judge, *(each.judge for each in problem.robust)]
    if any(judge(found) > judge(start) for judge in judges if judge):
        return start
    if _outgrows(found, start, problem.cluster.gpu.memory_bytes):
        note = "A quicker order was found and dropped, since it raised the peak of memory."
        return replace(start, notes=tuple(dict.fromkeys((*start.notes, note))))
    return found


def _outgrows(found: Schedule, start: Schedule, gpu_bytes: int) -> bool:
    """The moves count temporaries, while the peak holds workspaces too."""
    before, after_bytes = peak_memory(start), peak_memory(found).total_bytes
    if before.total_bytes <= gpu_bytes < after_bytes:
        return True
    # An allocator's gaps differ by a few per cent between any two orders.
    if is_compiled(start.graph):
        return False
    limit_bytes = before.parameter_bytes + before.result_bytes + (start.memory_limit_bytes or 0)
    return after_bytes > max(before.total_bytes, limit_bytes)


def movable_computations(graph: Graph) -> set[str]:
    """Those with pairs to place, no groups or forced ops, and no transfer that outlives them."""
    pinned, split = pinned_computations(graph), set[str]()
    movable = set()
    for name, computation in graph.computations.items():
        ends = sum(op.kind is Kind.START or op.kind is Kind.DONE for op in computation.ops)
        if ends > 2 * len(computation.done_of) or any(
            split.intersection(op.calls) for op in computation.callers
        ):
            split.add(name)
        elif ends and name not in pinned and not _is_steered(computation):
            movable.add(name)
    return movable


def _is_steered(computation: Computation) -> bool:
    return any(
        op.hint(GROUP_HINT)
        or op.hint("force_earliest_schedule") == "true"
        or (op.hint("scheduler_hint") or "").startswith("force_")
        for op in computation.ops
        if op.hints
    )


def _with_callees(graph: Graph, names: set[str]) -> list[str]:
    needed = set(names)
    for name, computation in reversed(list(graph.computations.items())):
        if name in needed:
            needed.update(callee for op in computation.callers for callee in op.calls)
    return [name for name in graph.computations if name in needed]
