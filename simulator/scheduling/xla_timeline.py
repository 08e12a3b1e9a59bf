"""XLA's own order and costs, from a timeline that the oracle recorded."""

from collections.abc import Mapping
from typing import Any

from simulator.base.errors import InputError
from simulator.costs.model import Cost
from simulator.costs.prices import Prices
from simulator.graph import Collective, Computation, Graph, Kind
from simulator.scheduling.schedule import Schedule

# What XLA's scheduler takes for a transfer that the S-curve estimator does not price.
_FALLBACK_LATENCY = 5000.0
_APPROXIMATE_COSTS = {0, 1, 1000, 5000}


def timeline_prices(
    graph: Graph, timeline: Mapping[str, Any], ours: Prices | None = None
) -> Prices:
    """The costs that XLA's scheduler saw. A computation that it left alone has none.

    A timeline lacks the latency of a fusion around a collective. That is taken from `ours`.
    """
    costs, is_approximate = {}, _is_approximate(timeline)
    for name, computation in graph.computations.items():
        column = costs[name] = [Cost(0.0, "not in XLA's timeline")] * len(computation.ops)
        for position, row in _rows(computation, timeline):
            op, time_us, guessed = computation.ops[position], row["node_cost"], False
            if op.kind is Kind.START:
                latency_us = row["sol_latency_us"] if isinstance(op.work, Collective) else None
                if latency_us and op.is_collective_fusion:
                    latency_us = ours.costs[name][position].time_us if ours else None
                guessed = is_approximate or latency_us in (None, _FALLBACK_LATENCY)
                time_us = _FALLBACK_LATENCY if guessed else latency_us
            column[position] = Cost(time_us or 0.0, "from XLA's timeline", guessed=guessed)
    return Prices("xla-timeline", costs)


def timeline_schedule(graph: Graph, timeline: Mapping[str, Any]) -> Schedule:
    """The order that XLA's scheduler gave this graph, which is the module before that pass."""
    orders = {
        name: [position for position, _ in _rows(each, timeline)] or range(len(each.ops))
        for name, each in graph.computations.items()
    }
    return Schedule(graph, orders, "XLA's own", keeps_sync_marks=True)


def _is_approximate(timeline: Mapping[str, Any]) -> bool:
    """With the SoL estimator disabled its latencies are still recorded, but were not used."""
    column = timeline["columns"].index("node_cost")
    computations = timeline["computations"].values()
    costs = {row[column] for each in computations for row in each["instructions"]}
    return costs <= _APPROXIMATE_COSTS and max(costs, default=0) > 1


def _rows(
    computation: Computation, timeline: Mapping[str, Any]
) -> list[tuple[int, dict[str, Any]]]:
    recorded = timeline["computations"].get(computation.name, {}).get("instructions", [])
    rows = [dict(zip(timeline["columns"], row, strict=True)) for row in recorded]
    positions = {op.name: position for position, op in enumerate(computation.ops)}
    if rows and {row["name"] for row in rows} != positions.keys():
        raise InputError(
            f'the timeline and the module hold different ops in "{computation.name}". '
            "Use the module from before the scheduling pass of the same compile."
        )
    return [(positions[row["name"]], row) for row in rows]
