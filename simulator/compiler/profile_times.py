"""The times that a profile states for XLA's scheduler.

XLA covers each transfer with just its own time in kernels, so one that loses the race for SMs ends
late. Stating it longer than it is leaves room for that, but takes kernels from other transfers. So
a few factors are tried in `lhs`, which orders as XLA does.
"""

from simulator.costs.approximate import launches_nothing
from simulator.costs.model import Cost
from simulator.costs.prices import Prices
from simulator.costs.profile import OpTimes
from simulator.execution.engine import execute
from simulator.graph import Graph, Kind, calls_made
from simulator.hardware.cluster import Cluster
from simulator.scheduling.problem import Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.settings import SchedulerSettings

_FACTORS = (1.0, 1.1, 1.2, 1.35, 1.5)


def with_slack(
    graph: Graph, cluster: Cluster, truth: Prices, settings: SchedulerSettings
) -> tuple[dict[str, float], float]:
    """The times to state, and the factor on those of the transfers that race."""
    prices = truth.at_busy_clock()
    needs = [cost.demands for costs in prices.costs.values() for cost in costs if cost.demands]
    if not (any(each.race_odds for each in needs) and any(each.waves for each in needs)):
        return profile_times(graph, prices), 1.0
    settings = settings.model_copy(update={"name": "lhs", "robust": ()})

    def step_us(factor: float) -> float:
        times = OpTimes(profile_times(graph, prices, factor), "")
        costs = {
            name: [times.price(op, cluster) or Cost(0.0) for op in computation.ops]
            for name, computation in graph.computations.items()
        }
        schedule = make_schedule(Problem(graph, cluster, Prices("profile", costs), settings))
        return execute(schedule, cluster, truth).step_time_us

    factor = min(_FACTORS, key=step_us)
    return profile_times(graph, prices, factor), factor


def profile_times(graph: Graph, prices: Prices, slack: float = 1.0) -> dict[str, float]:
    """A time for each op that XLA's checker asks about. A loop's is that of its kernels."""
    times_us: dict[str, float] = {}
    kernels_us: dict[str, float] = {}
    for name, computation in graph.computations.items():
        kernels_us[name] = 0.0
        for op, cost in zip(computation.ops, prices.costs[name], strict=True):
            time_us = cost.time_us * (slack if cost.demands and cost.demands.race_odds else 1.0)
            if op.calls:
                parts = [kernels_us[callee] * times for callee, times in calls_made(op)]
                time_us = max(parts) if op.kind is Kind.CONDITIONAL else sum(parts)
            if op.calls or op.kind is Kind.KERNEL:
                kernels_us[name] += time_us
            if not launches_nothing(op):
                # A pair that became one op has one name, which is its start's.
                times_us.setdefault(op.scheduling_name, time_us)
    return times_us
