"""The page of a plan search: the time-memory frontier, and the best plans' steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from simulator.base.units import format_bytes, format_us
from simulator.reports.explain.names import clipped
from simulator.studies.metric import STEP_TIME
from simulator.studies.plan.result import PlanSearch
from simulator.views.drawing.charts import (
    INK,
    PALETTE,
    Axis,
    Bars,
    Chart,
    Lines,
    Page,
    Picture,
    Rule,
    Section,
    Series,
)
from simulator.views.drawing.parts import Scale, parts_bars

_GIB = 2**30
_MOST_BARS = 10
_MOST_POINTS = 2_000
_GREY = "#9aa3b0"
Row = Mapping[str, Any]


@dataclass(frozen=True)
class PlanView:
    search: PlanSearch

    def picture(self) -> Picture:
        return Picture(self.search.title, " ".join(self.search.findings[:3]), self._charts())

    def page(self) -> Page:
        search = self.search
        first, *others = search.tables()
        tables = [replace(first, title="", caption=""), *others]
        lead = "No other simulated plan is both faster and smaller than one on the frontier."
        sections = [
            Section("Speed against memory", self._charts(), lead)
            if search.metric is STEP_TIME
            else Section("Throughput", self._charts(), "Each plan is at its highest rate."),
            Section("The plans", [table for table in tables if table.rows or table.caption]),
        ]
        subtitle = "The fastest parallel plans that fit"
        warnings = [each for each in search.warnings if each not in search.findings]
        return Page(search.title, subtitle, search.findings, sections, (), warnings)

    def _charts(self) -> list[Chart]:
        metric, best = self.search.metric, [*self.search.rows, *self.search.slower][:_MOST_BARS]
        labels, ends = [clipped(row["label"], 60) for row in best], list(map(metric.text, best))
        if metric is STEP_TIME:
            bars = [parts_bars("The best plans", labels, best, ends)] if best else []
            frontier = self._frontier()
            return [frontier, *bars] if frontier.series else []
        # A server's cache fills its memory whatever the plan, so there is no frontier to draw.
        ends = [
            f"{end}, at {format_us(row['tpot_p50_us'])} a token" if row["tpot_p50_us"] else end
            for end, row in zip(ends, best, strict=True)
        ]
        rates: dict[str, Sequence[float]] = {metric.label: [row[metric.key] for row in best]}
        return [Bars("The best plans", metric.label, labels, rates, ends)] if best else []

    def _frontier(self) -> Lines:
        search, metric = self.search, self.search.metric
        fitting = [*search.rows, *search.slower]
        scale = Scale.of(metric.key, metric.label, [*fitting, *search.others])

        def series(name: str, rows: Sequence[Row], **style: Any) -> Series:
            rows = [row for row in rows[:_MOST_POINTS] if row.get(metric.key) is not None]
            hover = [
                f"{row['label']}\n{metric.text(row)}, {format_bytes(row['peak_memory_bytes'])}"
                f"\n{row.get('why') or ''}".strip()
                for row in rows
            ]
            x = [row["peak_memory_bytes"] / _GIB for row in rows]
            return Series(name, x, list(map(scale.value, rows)), hover=hover, **style)

        frontier = sorted(search.frontier, key=lambda row: row["peak_memory_bytes"])
        behind = [row for row in fitting if not row["on_frontier"]]
        own = [search.baseline] if search.baseline else []
        drawn = [
            series("other plans", behind, colour=_GREY, line="", marker="o"),
            series("too large", search.others, colour=INK, line="", marker="x"),
            series("frontier", frontier, colour=PALETTE[0], line="steps", marker="o"),
            series("the scenario's plan", own, colour=PALETTE[1], line="", marker="D"),
            series("best", search.rows[:1], colour=INK, line="", marker="ring"),
        ]
        limit_bytes = search.memory_limit_bytes
        rules = [Rule("x", limit_bytes / _GIB, f"limit: {format_bytes(limit_bytes)}")]
        if search.indistinguishable:
            edge = scale.value(search.indistinguishable[-1])
            rules += [Rule("y", edge, "below: inside the error")] if edge else []
        x, y = Axis("peak memory, GiB"), Axis(scale.title)
        return Lines("Every simulated plan", x, y, [each for each in drawn if each.x], rules)
