"""`lhs`: XLA's latency-hiding list scheduler.

    all-gather-start ───────────────┐
    matmul           hides it       │ transfer
    all-gather-done  ◄──────────────┘

Working from the last op to the first, it places each done as soon as it can and holds its start
back until the ops placed in between cover the transfer. It never looks ahead. The parts are in
list_scheduler/, and docs/schedulers.md lists the rules.
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from simulator.formats.xla_release import load_release, release_of
from simulator.graph import Computation, Graph, Kind, Stage
from simulator.graph.buffers import buffers_of
from simulator.scheduling.as_given import as_given
from simulator.scheduling.dependencies import predecessors
from simulator.scheduling.list_scheduler.fences import fences
from simulator.scheduling.list_scheduler.nodes import Nodes
from simulator.scheduling.list_scheduler.pressure import Pressure, inheritances
from simulator.scheduling.list_scheduler.state import State
from simulator.scheduling.list_scheduler.walk import Walk, Walked
from simulator.scheduling.memory import io_bytes, peak_memory
from simulator.scheduling.problem import Problem
from simulator.scheduling.resources import Slots, busiest, slot_limits
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.stages import pinned_computations

_USABLE_MEMORY_PERCENT = 80
_ROOM_BYTES = 1 << 50
# Under these, every edge that leaves some starts carries the transfer time.
_S_CURVE_ESTIMATORS = frozenset({"xla", "xla-before-a2a", "xla-timeline", "s-curve"})


def lhs(problem: Problem) -> Schedule:
    return walk_graph(problem)[0]


def walk_graph(problem: Problem, explain: bool = False) -> tuple[Schedule, Mapping[str, Walked]]:
    """The schedule, and how each computation's walk went.

    To `explain` is to record which rule decided each pick. That compares every ready op, as XLA
    does, and so takes quadratic time.
    """
    graph, settings = problem.graph, problem.settings
    limits, limit_bytes = slot_limits(settings), memory_limit_bytes(problem)
    blank = Schedule(
        graph,
        {},
        keeps_sync_marks=graph.stage is not Stage.FINAL,
        memory_limit_bytes=limit_bytes,
        sync_kinds=settings.synchronous,
    )
    buffers, inherited, pinned = buffers_of(graph), inheritances(graph), pinned_computations(graph)
    walks: dict[str, Walked] = {}
    peaks: dict[str, int] = {}
    used: dict[str, Slots] = {}
    for name, computation in graph.computations.items():
        pressure = Pressure(computation, buffers[name], inherited[name], peaks)
        if name in pinned or not _has_async_ops(computation, blank):
            walks[name] = _in_given_order(computation, pressure)
        else:
            nodes = Nodes(
                computation,
                predecessors(computation, buffers[name], _fences(graph, name, limit_bytes)),
                problem.prices.costs[name],
                blank.is_sync,
                used,
                limits,
                (problem.prices.base or problem.prices.model) in _S_CURVE_ESTIMATORS,
                release_of(graph),
            )
            starts_early = settings.start_early and settings.overlap_limit > 1
            state = State(nodes, pressure, limits, limit_bytes)
            walks[name] = Walk(state, starts_early, explain).run()
        peaks[name] = walks[name].peak_bytes
        used[name] = busiest(computation, walks[name].order, used)
    slots = {
        resource: max(limit, *(each.get(resource, 0) for each in used.values()))
        for resource, limit in limits.items()
    }
    orders = {name: walk.order for name, walk in walks.items()}
    return replace(blank, orders=orders, slots=slots, notes=_notes(walks)), walks


def memory_limit_bytes(problem: Problem) -> int:
    """The user's limit, or XLA's: what parameters and results leave of 80% of the GPU."""
    settings = problem.settings
    if settings.memory_limit_bytes is not None:
        return settings.memory_limit_bytes
    if _does_not_fit(problem):
        return _ROOM_BYTES
    usable_bytes = problem.cluster.gpu.memory_bytes * _USABLE_MEMORY_PERCENT // 100
    return max(usable_bytes - _most_io_bytes(problem.graph), 0) * settings.memory_slop // 100


def _does_not_fit(problem: Problem) -> bool:
    """Of a generated step, as written. It cannot run, so its time is that on a GPU with room."""
    if not problem.graph.software.stack:
        return False
    return peak_memory(as_given(problem)).total_bytes > problem.cluster.gpu.memory_bytes


def _fences(graph: Graph, name: str, limit_bytes: int) -> Iterable[tuple[int, int]]:
    """The control edges that the release would add, unless it has added them itself."""
    fencing = release_of(graph).memory_fencing
    is_fenced = any(load_release(each).memory_fencing for each in graph.xla_releases)
    if not fencing or is_fenced or graph.stage is Stage.FINAL:
        return ()
    least_bytes = limit_bytes * fencing["threshold_percent"] // 100
    computation, buffers = graph.computations[name], buffers_of(graph)[name]
    return fences(computation, buffers, least_bytes, fencing["slack_windows"])


def _most_io_bytes(graph: Graph) -> int:
    buffers = buffers_of(graph)
    return max(sum(io_bytes(buffers[program.entry])) for program in graph.programs)


def _has_async_ops(computation: Computation, marks: Schedule) -> bool:
    ops, paired = computation.ops, set(computation.done_of.values())
    return any(
        not marks.is_sync(op) if op.kind is Kind.START else position not in paired
        for position, op in enumerate(ops)
        if op.kind is Kind.START or op.kind is Kind.DONE
    )


def _in_given_order(computation: Computation, pressure: Pressure) -> Walked:
    order, live_bytes = list(range(len(computation.ops))), []
    for node in reversed(order):
        pressure.place(node)
        live_bytes.append(pressure.live_bytes)
    return Walked(order, live_bytes[::-1], pressure.peak_bytes, {}, [])


def _notes(walks: Mapping[str, Walked]) -> tuple[str, ...]:
    return tuple(
        f'In "{name}", {walk.notes[0]}'
        + (f" (and {len(walk.notes) - 1} more such)" if len(walk.notes) > 1 else "")
        + ". XLA would refuse this; the schedule allows it."
        for name, walk in walks.items()
        if walk.notes
    )
