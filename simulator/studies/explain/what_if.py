"""What a change would buy: the same step, simulated again with one thing taken away."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from simulator.base.units import format_bytes, format_us
from simulator.costs.model import Cost
from simulator.costs.prices import Prices
from simulator.costs.registry import is_bundled, load_cost_model
from simulator.execution.engine import execute
from simulator.execution.timeline import Timeline
from simulator.graph import Collective, Graph, HostCopy, Kind, Op
from simulator.reports.explain.control_edges import ControlEdge
from simulator.reports.explain.exposure import Reason
from simulator.reports.tables import Table, percent
from simulator.scenario import ranges
from simulator.scenario.result import Result
from simulator.scenario.stages import Stages
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.registry import DEFAULT_SCHEDULER
from simulator.scheduling.schedule import Schedule

_NO_LIMIT_BYTES = 1 << 60


@dataclass(frozen=True)
class Gain:
    change: str
    timeline: Timeline
    gain_us: float
    # The cause of exposure that this change takes away.
    removes: Reason | None = None
    # Where 80% of measured savings should lie, as shares of the step before the change.
    share_range: ranges.Range | None = None

    @property
    def likely(self) -> str:
        """To follow its share in a sentence."""
        return f", likely {ranges.gains_text(self.share_range)}" * bool(self.share_range)

    @cached_property
    def peak_memory_bytes(self) -> int:
        return peak_memory(self.timeline.schedule).total_bytes

    @property
    def fits(self) -> bool:
        return self.peak_memory_bytes <= self.timeline.cluster.gpu.memory_bytes

    def to_dict(self) -> dict[str, Any]:
        before_us, shares = self.timeline.step_time_us + self.gain_us, self.share_range
        return {
            "change": self.change,
            "step_time_us": self.timeline.step_time_us,
            "gain_us": self.gain_us,
            "gain_range_us": shares and [share * before_us for share in shares],
            "peak_memory_bytes": self.peak_memory_bytes,
            "fits": self.fits,
        }


class WhatIfs:
    """`is_scheduled` says that the scenario's scheduler chose the order by its estimator."""

    def __init__(self, result: Result, stages: Stages, is_scheduled: bool) -> None:
        self._result, self._stages, self._is_scheduled = result, stages, is_scheduled

    def causes(self) -> Iterator[Gain]:
        """The changes that tell why a transfer is exposed."""
        result, own = self._result, self._is_scheduled
        if result.timeline.is_trace:
            return
        lead = "" if own else f"{DEFAULT_SCHEDULER} with "
        if own and result.timeline.schedule.memory_limit_bytes is None:
            unlimited = result.timeline
        else:
            unlimited = self._rescheduled(memory_limit_bytes=_NO_LIMIT_BYTES)
        yield self._gain(f"{lead}no memory limit", unlimited, Reason.MEMORY_LIMIT)
        perfect = self._rescheduled(perfect=True)
        yield self._gain(f"{lead}a perfect estimator", perfect, Reason.ESTIMATOR_ERROR)

    def others(self) -> Iterator[Gain]:
        timeline, execution = self._result.timeline, self._result.scenario.settings.execution
        prices = _with_infinite_bandwidth(timeline)
        unlimited = execute(timeline.schedule, timeline.cluster, prices, execution)
        gain = self._gain("infinite bandwidth", unlimited, is_order=False)
        if (shares := gain.share_range) and gain.gain_us >= 0:
            # Unlike another order, a faster link cannot lose.
            gain = replace(gain, share_range=(max(shares[0], 0.0), shares[1]))
        yield gain
        if timeline.is_trace:
            return
        if not self._is_scheduled:
            yield self._gain(
                f"rescheduling with {DEFAULT_SCHEDULER}", self._rescheduled(), Reason.ORDER
            )
        elif execution.comm_streams == 1:
            limit = max(self._result.scenario.settings.scheduler.overlap_limit, 2)
            both = self._rescheduled(streams=2, overlap_limit=limit)
            yield self._gain("two collective streams", both, Reason.STREAM_BUSY)

    def without(self, edge: ControlEdge) -> Gain:
        graph = self._result.timeline.schedule.graph
        computation = graph.computations[edge.computation]
        ops = list(computation.ops)
        earlier, later = ops[edge.earlier], ops[edge.later]
        ops[edge.later] = later._replace(after=tuple(p for p in later.after if p != edge.earlier))
        changed = {edge.computation: replace(computation, ops=tuple(ops))}
        freed = self._rescheduled(replace(graph, computations={**graph.computations, **changed}))
        names = (op.name.removesuffix(".start").removesuffix(".done") for op in (earlier, later))
        lead = "" if self._is_scheduled else f"{DEFAULT_SCHEDULER} with "
        change = "{}no control edge from {} to {}".format(lead, *names)
        return self._gain(change, freed, Reason.CONTROL_EDGE)

    def _gain(
        self, change: str, timeline: Timeline, removes: Reason | None = None, is_order: bool = True
    ) -> Gain:
        result = self._result
        gains = replace(result, timeline=timeline, figures=()).gain_range_over(result, is_order)
        if timeline is result.timeline:
            gains = gains and (0.0, 0.0)
        shares = gains and (1 - 1 / (1 + gains[0]), 1 - 1 / (1 + gains[1]))
        return Gain(change, timeline, result.step_time_us - timeline.step_time_us, removes, shares)

    def _rescheduled(
        self, graph: Graph | None = None, perfect: bool = False, streams: int = 0, **changes: int
    ) -> Timeline:
        timeline, settings = self._result.timeline, self._result.scenario.settings
        graph, cluster = graph or timeline.schedule.graph, timeline.cluster
        name = {} if self._is_scheduled else {"name": DEFAULT_SCHEDULER}
        scheduler = settings.scheduler.model_copy(update=name | changes)
        streams = streams or settings.execution.comm_streams
        # Loaded as a truth, a plugin keeps the truth's prices for the ops that it declines.
        truth = settings.truth if is_bundled(settings.truth) else load_cost_model(settings.truth)
        estimator = truth if perfect else settings.estimator_for(graph)
        schedule = self._stages.schedule(graph, cluster, scheduler, estimator, streams)
        execution = settings.execution.model_copy(update={"comm_streams": streams})
        if execution == settings.execution and _run_alike(schedule, timeline.schedule):
            return timeline
        return execute(schedule, cluster, timeline.prices, execution)


def _run_alike(a: Schedule, b: Schedule) -> bool:
    same_orders = all(list(order) == list(b.orders[name]) for name, order in a.orders.items())
    return same_orders and a.keeps_sync_marks == b.keeps_sync_marks


def _with_infinite_bandwidth(timeline: Timeline) -> Prices:
    """A transfer keeps its latency, if its cost model states one."""

    def price(op: Op, cost: Cost) -> Cost:
        if op.kind is not Kind.START or not isinstance(op.work, Collective | HostCopy):
            return cost
        if cost.demands is None:
            return Cost(0.0)
        idle = replace(cost.demands, links=(), sm_share=0.0, memory_share=0.0)
        return Cost(idle.latency_us, demands=idle)

    computations = timeline.schedule.graph.computations
    costs = {
        name: list(map(price, computations[name].ops, costs))
        for name, costs in timeline.prices.costs.items()
    }
    return replace(timeline.prices, costs=costs)


def gains_table(result: Result, gains: Sequence[Gain]) -> Table:
    step_us = result.step_time_us or 1.0

    def row(change: str, gain_us: float, likely: str, memory: str) -> list[str]:
        saved = format_us(gain_us), percent(gain_us / step_us)
        return [change, format_us(result.step_time_us - gain_us), *saved, likely, memory]

    rows = [
        row(
            g.change,
            g.gain_us,
            ranges.gains_text(g.share_range),
            format_bytes(g.peak_memory_bytes) + ", too much" * (not g.fits),
        )
        for g in gains
    ]
    best = "no pause and no host" if result.timeline.is_trace else "the best order"
    rows.append(row(f"{best}, at most", result.step_time_us - result.lower_bound_us, "", ""))
    header = "change", "step", "saves", "share", "range", "memory"
    return Table("What a change would buy", header, rows)
