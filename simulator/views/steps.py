"""The pages of one step, of a comparison of estimators, and of the difference between two steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from simulator.base.units import format_bytes, format_us
from simulator.execution.timeline import RankTimeline
from simulator.reports.explain import text
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.tables import Table, percent
from simulator.scenario.result import Result
from simulator.scenario.stages import Stages
from simulator.studies.compare.one_module import Comparison, estimator_of, finding
from simulator.studies.explain.advice import advice_table
from simulator.studies.explain.study import Difference, Explanation
from simulator.studies.explain.what_if import gains_table
from simulator.views.costs import cost_section
from simulator.views.drawing.charts import (
    EXPOSED,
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
    Tile,
    Timelines,
    TimeUnit,
    time_unit,
)
from simulator.views.drawing.memory_curve import memory_curve
from simulator.views.drawing.parts import parts_bars
from simulator.views.drawing.tracks import make_track
from simulator.workloads.workload import Figure

_HOW_TO_ZOOM = (
    "Drag to zoom in, scroll sideways to pan, and double-click to zoom out. Point at a span to see "
    "what it is, and why it is exposed. Among thin spans, a colour's height is its share of time."
)
_HOW_COMPARED = "Each estimator makes a schedule, and every schedule runs under the same truth"
_HOW_REPLAYED = "The trace without overlap and in its recorded order"
_MOST_LAYER_CHARTS = 4


@dataclass(frozen=True)
class StepView:
    explanation: Explanation

    def picture(self) -> Picture:
        result = self.explanation.result
        summary = text.summary(result.timeline, result.timeline.busiest)
        summary += " It does not fit in memory." * (not result.fits)
        return Picture(result.title, summary, [_timelines([("", self.explanation)], tips=False)])

    def page(self) -> Page:
        explanation, result = self.explanation, self.explanation.result
        breakdown, settings = explanation.breakdown, result.scenario.settings
        ranks = [text.by_rank(breakdown)] * (len(result.timeline.ranks) > 1)
        gains = [gains_table(result, explanation.gains)] if explanation.gains else []
        exposure = [text.by_collective(breakdown), text.why_exposed(breakdown)]
        time = [*ranks, text.by_layer(breakdown), text.by_kernel(breakdown)]
        rest = [
            text.critical_path(breakdown),
            text.by_link(breakdown),
            *[text.memory_peak(result.memory)] * (not result.timeline.is_trace),
        ]
        last = "Critical path" + (
            " and links" if result.timeline.is_trace else ", links and memory"
        )
        sections = [
            Section("What to do", [replace(advice_table(explanation.advice), title="")]),
            Section("Timeline", [_timelines([("", explanation)])], _HOW_TO_ZOOM),
            Section("Communication", _filled(*_reason_bars(breakdown), *gains, *exposure)),
            Section("Where the time goes", _filled(*_layer_bars(breakdown), *time)),
            Section(last, _filled(*rest, *result.tables()[1:])),
            cost_section(result.timeline, [settings.estimator, settings.truth]),
        ]
        roles = explanation.title.removeprefix(f"{result.title}: ")
        subtitle = " · ".join(filter(None, [settings.description.strip(), roles]))
        return Page(
            result.title, subtitle, explanation.findings, sections, _tiles(result), result.warnings
        )


@dataclass(frozen=True)
class DifferenceView:
    difference: Difference

    def _sides(self) -> list[tuple[str, Explanation]]:
        return [("before", self.difference.before), ("after", self.difference.after)]

    def picture(self) -> Picture:
        chart = _timelines(self._sides(), tips=False)
        return Picture(self.difference.title, self.difference.findings[0], [chart])

    def page(self) -> Page:
        difference = self.difference
        sections = [
            Section("Both timelines", [_timelines(self._sides())], _HOW_TO_ZOOM),
            Section("What changed", difference.tables()),
        ]
        subtitle = "What differs between two steps"
        return Page(
            difference.title, subtitle, difference.findings, sections, (), difference.warnings
        )


@dataclass(frozen=True)
class ComparisonView:
    comparison: Comparison

    def _pair(self) -> list[tuple[str, Explanation]]:
        """The first estimator's schedule and the best; or the worst, if the first is the best."""
        rows, stages = self.comparison.by_truth()[0], Stages()
        if rows[0].timeline.is_trace:
            return [(_name(row), Explanation(row, stages)) for row in _drawn(rows)]
        scheduled = [row for row in rows if estimator_of(row) != "none"]
        best = min(scheduled, key=lambda row: row.step_time_us)
        others = [row for row in scheduled if row is not best] or rows[:1]
        other = max(others, key=lambda row: (row is scheduled[0], row.step_time_us))
        return [(_name(row), Explanation(row, stages)) for row in (other, best)]

    @property
    def _how(self) -> str:
        return _HOW_REPLAYED if self.comparison.rows[0].timeline.is_trace else _HOW_COMPARED

    def picture(self) -> Picture:
        truths = self.comparison.by_truth()
        bars = [
            replace(_step_bars(_drawn(rows)), title=rows[0].truth * (len(truths) > 1))
            for rows in truths
        ]
        timelines = replace(_timelines(self._pair(), tips=False), memory=None)
        title = f"{truths[0][0].title}, run under {truths[0][0].truth}"
        said = f"{self._how}.\n{finding(truths[0])}"
        return Picture(title, said, [*bars[:4], timelines])

    def page(self) -> Page:
        truths, pair = self.comparison.by_truth(), self._pair()
        (first, before), (second, after) = pair
        difference, best = Difference(before, after), after.result
        findings = [
            f"Under {rows[0].truth}: " * (len(truths) > 1) + finding(rows) for rows in truths
        ]
        findings[:1] = findings[0].replace(". ", ".\n", 1).split("\n", 1)
        findings.insert(
            1,
            f"From {first} to {second}, t{difference.findings[0][1:]}"
            if abs(difference.change_us) >= 0.05
            else difference.findings[0],
        )
        tables = [replace(table, title="", caption="") for table in self.comparison.tables()]
        steps: list[Chart | Table] = []
        for rows, table in zip(truths, tables, strict=False):
            steps += [_step_bars(_drawn(rows)), table]
        settings = [row.scenario.settings for row in self.comparison.rows]
        models = [*(each.truth for each in settings), *(each.estimator for each in settings)]
        sections = [
            Section("Step time under each estimator", [*steps, *tables[len(truths) :]]),
            Section("Two of the schedules", [_timelines(pair)], _HOW_TO_ZOOM),
            Section(f"From {first} to {second}", _filled(*difference.diff.tables())),
            cost_section(best.timeline, models),
        ]
        return Page(best.title, self._how, findings, sections, (), self.comparison.warnings)


def _name(row: Result) -> str:
    estimator = estimator_of(row)
    return row.scheduler if estimator == "none" else f"{row.scheduler} with {estimator}"


def _drawn(rows: Sequence[Result]) -> Sequence[Result]:
    """Under every estimator, a trace's schedule is the recorded one."""
    return rows[:2] if rows[0].timeline.is_trace else rows


def _filled(*items: Chart | Table) -> list[Chart | Table]:
    return [item for item in items if not isinstance(item, Table) or item.rows]


def _tiles(result: Result) -> list[Tile]:
    step_us, gpu = result.step_time_us or 1.0, result.timeline.cluster.gpu
    predicted = f"{result.estimator} predicts {format_us(result.estimator_step_time_us)}"
    room = f"{'of' if result.fits else 'too much for'} {format_bytes(gpu.memory_bytes)}"
    is_trace = result.timeline.is_trace
    likely, *figures = [figure for figure in result.figures_with_ranges if figure.label]
    return [
        Tile(
            "step time",
            format_us(result.step_time_us),
            predicted * (estimator_of(result) != "none"),
        ),
        _tile(likely),
        Tile(
            "exposed communication",
            format_us(result.exposed_comm_us),
            f"of {format_us(result.comm_us)}",
        ),
        Tile(
            "lower bound",
            format_us(result.lower_bound_us),
            "with no pause and no wait for the host"
            if is_trace
            else f"no order wins over {percent(max(1 - result.lower_bound_us / step_us, 0))}",
        ),
        *[Tile("peak memory", format_bytes(result.peak_memory_bytes), room)] * (not is_trace),
        Tile("resting on a guess", percent(result.guessed_share), "of the work"),
        *(_tile(figure) for figure in figures),
    ]


def _tile(figure: Figure) -> Tile:
    value, _, remark = figure.text.partition("; ")
    return Tile(figure.label.strip(), value or remark, remark * bool(value))


def _timelines(sides: Sequence[tuple[str, Explanation]], tips: bool = True) -> Timelines:
    end_us = max(side.result.step_time_us for _, side in sides)
    unit, tracks = time_unit(end_us), []
    for name, side in sides:
        result = side.result
        figures = f"{format_us(result.step_time_us)}, {format_us(result.exposed_comm_us)} exposed"

        def explainer(rank: RankTimeline, side: Explanation = side) -> StepBreakdown:
            return side.breakdown if rank is side.breakdown.rank else side.breakdown_of(rank)

        heading = name and f"{name}: {figures}"
        tracks.append(make_track(heading, result.timeline, unit, explainer if tips else None))
    return Timelines("", unit, end_us / unit.us, tracks, _memory(sides, unit))


def _memory(sides: Sequence[tuple[str, Explanation]], unit: TimeUnit) -> Lines | None:
    results = [side.result for _, side in sides]
    if all(result.timeline.is_trace for result in results):
        return None
    peak_bytes = max(result.peak_memory_bytes for result in results)
    name, scale = ("GiB", 2**30) if peak_bytes >= 2**30 else ("MiB", 2**20)
    series = []
    for (label, side), colour in zip(sides, (PALETTE[-1], PALETTE[2]), strict=False):
        times_us, sizes = memory_curve(side.result.timeline, side.result.memory)
        x, y = [round(t / unit.us, 4) for t in times_us], [round(s / scale, 4) for s in sizes]
        series.append(Series(f"memory, {label}" if label else "memory", x, y, colour, "steps"))
    capacities = {result.timeline.cluster.gpu.memory_bytes for result in results}
    rules = [
        Rule("y", size / scale, f"the GPU's {format_bytes(size)}")
        for size in sorted(capacities)
        if size < 1.5 * peak_bytes
    ]
    return Lines("", Axis(""), Axis(f"memory, {name}", from_zero=True), series, rules)


def _step_bars(rows: Sequence[Result]) -> Bars:
    ends = [
        format_us(row.step_time_us)
        + (f"  ({rows[0].step_time_us / row.step_time_us:.3f}×)" if row.step_time_us else "")
        for row in rows
    ]
    figures = [row.to_dict() for row in rows]
    return parts_bars(
        f"Run under {rows[0].truth}", list(map(_name, rows)), figures, ends, rows[0].lower_bound_us
    )


def _reason_bars(breakdown: StepBreakdown) -> Iterator[Bars]:
    if reasons_us := breakdown.reasons_us:
        unit = time_unit(max(reasons_us.values()))
        parts: dict[str, Sequence[float]] = {EXPOSED: [us / unit.us for us in reasons_us.values()]}
        ends = list(map(format_us, reasons_us.values()))
        yield Bars("Why it is exposed", f"exposed time, {unit.name}", list(reasons_us), parts, ends)


def _layer_bars(breakdown: StepBreakdown) -> Iterator[Bars]:
    stacks = {place.block for place in breakdown.layers if place.layer is not None}
    for block in [block for block in breakdown.blocks if block in stacks][:_MOST_LAYER_CHARTS]:
        layers = {p.layer or 0: each for p, each in breakdown.layers.items() if p.block == block}
        figures = [layers[number].to_dict(breakdown.timeline.is_trace) for number in sorted(layers)]
        bars = parts_bars(block[0].upper() + block[1:], list(map(str, sorted(layers))), figures)
        yield replace(bars, axis=bars.axis.removeprefix("step "), across="layer")
