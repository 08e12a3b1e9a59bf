"""The page of a server: its latencies against its load, and then its mean step."""

from dataclasses import dataclass, replace
from functools import cached_property

from simulator.base.units import format_us
from simulator.scenario.result import Result
from simulator.scenario.serve import METRICS, limits_of, load_curve
from simulator.serving.rates import Outcome
from simulator.views.drawing.charts import (
    PALETTE,
    Axis,
    Lines,
    Page,
    Picture,
    Rule,
    Section,
    Series,
    time_unit,
)
from simulator.views.steps import StepView
from simulator.workloads.inference.modes import Serve

_LEAD = "Each point is a run with Poisson arrivals, up to nearly all that the cluster can answer."


@dataclass(frozen=True)
class ServerView:
    result: Result
    step: StepView

    @property
    def _workload(self) -> Serve:
        workload = self.result.scenario.settings.workload
        assert isinstance(workload, Serve)
        return workload

    @property
    def _title(self) -> str:
        return f"Serving {self._workload.model.name} on {self.result.timeline.cluster}"

    @cached_property
    def _curve(self) -> list[tuple[float, Outcome]]:
        return load_curve(self.result.scenario, self.result.timeline.cluster)

    def picture(self) -> Picture:
        return Picture(self._title, " ".join(self._findings()), self._charts())

    def page(self) -> Page:
        page = self.step.page()
        advice, timeline, *others = page.sections
        others.append(advice)
        mean_step = replace(timeline, heading="The mean step", lead=" ".join(page.findings))
        sections = [Section("Latency against load", self._charts(), _LEAD), mean_step, *others]
        own = {figure.label.strip() for figure in self.result.figures_with_ranges[1:]}
        tiles = [tile for tile in page.tiles if tile.label in own]
        return replace(
            page, title=self._title, findings=self._findings(), sections=sections, tiles=tiles
        )

    def _findings(self) -> list[str]:
        figures, workload = self.result.to_dict(), self._workload
        if not figures["tokens_per_s"]:
            return list(self.result.notes[:1])
        rate = figures["requests_per_s"]
        requests = f"{rate:,.1f}" if rate >= 10 else f"{rate:.3g}"
        if workload.requests_per_s is not None:
            load = "At the given load"
        else:
            load = "Within its limits" if limits_of(workload) else "At full load"
        found = [
            f"{load}, it answers {requests} requests a second, with "
            f"{figures['tokens_per_s']:,.0f} output tokens."
        ]
        times = [
            f"{label} is {format_us(time_us)}"
            for name, label in METRICS.items()
            if name != "latency" and (time_us := figures[f"{name}_p99_us"]) is not None
        ]
        if workload.requests_per_s is not None or limits_of(workload):
            found += [f"At p99, the {', and the '.join(times)}."] * bool(times)
        return found

    def _charts(self) -> list[Lines]:
        limits_us = limits_of(self._workload)
        names = [name for name in METRICS if name != "latency" or name in limits_us]
        charts = (self._chart(name, limits_us.get(name)) for name in names)
        return [chart for chart in charts if chart]

    def _chart(self, name: str, limit_us: float | None) -> Lines | None:
        rates = [rate for rate, _ in self._curve]
        times_us = {
            percentile: [outcome.percentile_us(name, percentile) for _, outcome in self._curve]
            for percentile in dict.fromkeys((50.0, self._workload.percentile))
        }
        longest_us = max((each or 0.0 for line in times_us.values() for each in line), default=0.0)
        if not longest_us:
            return None
        unit = time_unit(longest_us)
        series = [
            Series(
                f"p{percentile:g}",
                rates,
                [each and each / unit.us for each in line],
                colour,
                marker="o",
            )
            for (percentile, line), colour in zip(times_us.items(), PALETTE, strict=False)
        ]
        rules = []
        # A limit far above the curves would flatten them.
        if limit_us and limit_us < 3 * longest_us:
            rules.append(Rule("y", limit_us / unit.us, f"limit: {format_us(limit_us)}"))
        if limit_us and (most := self.result.to_dict()["max_requests_per_s"]):
            rules.append(Rule("x", most, "highest rate"))
        x, y = Axis("requests a second", from_zero=True), Axis(unit.name, from_zero=True)
        return Lines(METRICS[name].capitalize(), x, y, series, rules)
