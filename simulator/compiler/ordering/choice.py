"""An order for a module that XLA has just scheduled. It is a function of its arguments alone."""

from collections.abc import Sequence
from dataclasses import replace

from simulator.compiler.ordering.order import Order, wiring_of
from simulator.costs.prices import guessed_share, price_graph
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.execution.engine import execute
from simulator.graph import Computation, Graph
from simulator.hardware.cluster import Cluster
from simulator.scheduling.as_given import as_given
from simulator.scheduling.lhs import memory_limit_bytes
from simulator.scheduling.local_search.rewrite import movable_computations
from simulator.scheduling.memory import MemoryUse, peak_memory
from simulator.scheduling.problem import CostEstimate, Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.resources import slot_limits, slots_used
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.search import search_from
from simulator.scheduling.settings import SchedulerSettings
from simulator.scheduling.validity import check_schedule

# A module whose kernels and transfers take less is a helper, and not a step.
_LEAST_WORK_US = 1000.0
# Later passes move a step by about this much, which could turn a smaller gain into a loss.
_LEAST_GAIN = 0.002
# The job holds other arrays than this module's, so by default an order may take only so much more
# of the GPU than XLA's own does.
_MORE_MEMORY_SHARE = 0.05


def choose_order(
    graph: Graph, cluster: Cluster, settings: SchedulerSettings, estimator: CostModelLike
) -> Order | None:
    """None for a module that is too small to matter."""

    def estimate(model: CostModelLike) -> CostEstimate:
        prices = price_graph(graph, cluster, load_cost_model(model))
        return CostEstimate(
            prices.at_busy_clock(), lambda each: execute(each, cluster, prices).step_time_us
        )

    prices = price_graph(graph, cluster, load_cost_model(estimator))
    problem = Problem(graph, cluster, prices.at_busy_clock(), settings)
    own = as_given(problem)
    timeline, memory = execute(own, cluster, prices), peak_memory(own)
    if timeline.totals.compute_us + timeline.totals.comm_us < _LEAST_WORK_US:
        return None
    xlas_limit_bytes = limit_bytes = memory_limit_bytes(problem)
    if settings.memory_limit_bytes is None:
        limit_bytes = min(limit_bytes, allowed_bytes(memory, cluster))
    problem = replace(
        problem,
        settings=settings.model_copy(update={"memory_limit_bytes": limit_bytes}),
        judge=lambda each: execute(each, cluster, prices).step_time_us,
        robust=tuple(map(estimate, settings.robust)),
    )
    found = _scheduled(problem, replace(own, memory_limit_bytes=limit_bytes))
    after = peak_memory(found)
    order = Order(
        module=graph.name,
        fingerprint=graph.fingerprint or wiring_of(graph),
        wiring=wiring_of(graph),
        scheduler=found.scheduler,
        estimator=prices.model,
        xla_step_time_us=timeline.step_time_us,
        step_time_us=execute(found, cluster, prices).step_time_us,
        xla_peak_memory_bytes=memory.total_bytes,
        peak_memory_bytes=after.total_bytes,
        guessed_share=guessed_share(graph, prices),
        memory_limit_bytes=xlas_limit_bytes,
        warnings=(*graph.notes, *prices.notes),
        op_names={
            name: _instructions(graph.computations[name], positions)
            for name, positions in found.orders.items()
            if list(positions) != sorted(positions)
        },
    )
    if order.gain < _LEAST_GAIN:
        return order.kept(f"`{settings.name}` finds none that is faster")
    if after.temporary_bytes > max(limit_bytes, memory.temporary_bytes):
        return order.kept(f"that of `{settings.name}` needs more memory than is allowed")
    return order


def allowed_bytes(own: MemoryUse, cluster: Cluster) -> int:
    """For temporaries, given those of XLA's own order."""
    return own.temporary_bytes + int(_MORE_MEMORY_SHARE * cluster.gpu.memory_bytes)


def _scheduled(problem: Problem, own: Schedule) -> Schedule:
    """Computations with forced ops, scheduling groups or split transfers stay as XLA has them."""
    is_search = problem.settings.name == "search"
    found = search_from(problem, own) if is_search else make_schedule(problem)
    graph, movable = problem.graph, movable_computations(problem.graph)
    orders = {name: (found if name in movable else own).orders[name] for name in own.orders}
    slots = slot_limits(problem.settings)
    for used in slots_used(graph, own.orders).values():
        slots |= {resource: max(count, slots[resource]) for resource, count in used.items()}
    found = replace(own, orders=orders, slots=slots, scheduler=problem.settings.name or "")
    check_schedule(found)
    return found


def _instructions(computation: Computation, positions: Sequence[int]) -> list[str]:
    """A plain collective is one instruction, and a start and a done in the graph."""
    ops = computation.ops
    names = (
        ops[computation.done_of[p]].name if _is_plain(computation, p) else ops[p].name
        for p in positions
    )
    return list(dict.fromkeys(names))


def _is_plain(computation: Computation, position: int) -> bool:
    ops, done = computation.ops, computation.done_of.get(position)
    return done is not None and ops[position].name == f"{ops[done].name}.start"
