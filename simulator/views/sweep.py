"""The page of a sweep: lines along its axes, and heat maps over pairs of them.

A grid of three axes or more is cut through its best point.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from simulator.reports.explain.names import clipped
from simulator.studies.sweep.result import Sweep
from simulator.views.drawing.charts import (
    INK,
    MARKERS,
    PALETTE,
    Axis,
    Chart,
    HeatMap,
    Lines,
    Page,
    Picture,
    Section,
    Series,
)
from simulator.views.drawing.parts import Scale, parts_bars

_MOST_BARS = 30
_MOST_ALONG_A_LINE = 500
_MOST_ACROSS_A_MAP = 100
_MOST_MAPS = 3
Row = Mapping[str, Any]


def _some(count: int, most: int) -> list[int]:
    """Evenly spread steps of an axis, with both of its ends."""
    return sorted({round(place) for place in np.linspace(0, count - 1, min(count, most))})


@dataclass(frozen=True)
class SweepView:
    sweep: Sweep

    @cached_property
    def _shape(self) -> list[int]:
        return [len(axis.labels) for axis in self.sweep.axes]

    @cached_property
    def _best(self) -> list[int]:
        best = self.sweep.best
        place = next(place for place, row in enumerate(self.sweep.rows) if row is best)
        return [int(step) for step in np.unravel_index(place, self._shape)] if self._shape else []

    @cached_property
    def _varied(self) -> list[int]:
        """The axes with more than one step: quantities first, and of those the longest."""
        axes = self.sweep.axes
        varied = (at for at, count in enumerate(self._shape) if count > 1)
        return sorted(varied, key=lambda at: (axes[at].numbers is None, -self._shape[at]))

    @cached_property
    def _scale(self) -> Scale:
        return Scale.of(self.sweep.metric.key, self.sweep.metric.label, self.sweep.rows)

    def _row(self, steps: Mapping[int, int]) -> Row:
        position = [steps.get(at, step) for at, step in enumerate(self._best)]
        return self.sweep.rows[int(np.ravel_multi_index(position, self._shape))]

    def _steps(self, at: int, most: int) -> list[int]:
        """Quantities rise, in whatever order they were written."""
        places = self.sweep.axes[at].numbers or range(self._shape[at])
        return sorted(_some(len(places), most), key=places.__getitem__)

    def _held(self, *free: int) -> str:
        axes = self.sweep.axes
        held = (at for at in self._varied if at not in free)
        return ", ".join(f"{axes[at].name} = {axes[at].labels[self._best[at]]}" for at in held)

    def _title(self, *free: int) -> str:
        names = " and ".join(self.sweep.axes[at].name for at in free)
        return f"By {names}" + (f", at {held}" if (held := self._held(*free)) else "")

    def picture(self) -> Picture:
        charts = [*self._along()][:1] + [*self._maps()][:1]
        return Picture(self.sweep.title, " ".join(self.sweep.findings[:2]), charts)

    def page(self) -> Page:
        sweep = self.sweep
        tables = [replace(table, title="", caption="") for table in sweep.tables()]
        lead = "Each chart passes through the best point." * (len(self._varied) > 2)
        sections = [
            Section("What each key does", [*self._along()], lead),
            Section("Two keys at a time", [*self._maps()], "The lighter a cell, the better."),
            Section("The points", tables),
        ]
        subtitle = "A sweep over " + ", ".join(axis.name for axis in sweep.axes)
        return Page(sweep.title, subtitle, sweep.findings, sections, (), sweep.warnings)

    def _along(self) -> Iterator[Chart]:
        if not self._varied:
            best = self.sweep.best
            yield parts_bars("", ["the one point"], [best], [self.sweep.metric.text(best)])
            return
        first, *others = self._varied
        if others:
            yield self._lines(first, min(others, key=self._shape.__getitem__))
        for at in self._varied:
            axis, metric = self.sweep.axes[at], self.sweep.metric
            is_short = self._shape[at] <= _MOST_BARS and metric.key == "step_time_us"
            if (axis.numbers or not is_short) and (at != first or not others):
                yield self._lines(at, None)
            elif not axis.numbers and is_short:
                rows = [self._row({at: step}) for step in range(self._shape[at])]
                ends = [
                    "failed"
                    if row["error"]
                    else metric.text(row) + ", does not fit" * (not row["fits"])
                    for row in rows
                ]
                yield parts_bars(self._title(at), list(map(clipped, axis.labels)), rows, ends)

    def _lines(self, along: int, across: int | None) -> Lines:
        axis, metric = self.sweep.axes[along], self.sweep.metric
        places = axis.numbers or range(len(axis.labels))
        steps = self._steps(along, _MOST_ALONG_A_LINE)
        x = [float(places[step]) for step in steps]
        lines: dict[str, dict[int, int]] = {metric.label: {}}
        if across is not None:
            other = self.sweep.axes[across]
            chosen = _some(len(other.labels), len(PALETTE))
            key = f"{other.name.rpartition('.')[2]} " if other.numbers else ""
            lines = {clipped(key + other.labels[step]): {across: step} for step in chosen}
        series, too_large = [], []
        for place, (name, held) in enumerate(lines.items()):
            rows = [self._row(held | {along: step}) for step in steps]
            y = list(map(self._scale.value, rows))
            hover = [
                f"{name}\n{axis.name} = {axis.labels[step]}\n{row['error'] or metric.text(row)}"
                for step, row in zip(steps, rows, strict=True)
            ]
            marker = MARKERS[place % len(MARKERS)] if len(x) <= 40 or not axis.numbers else ""
            series.append(
                Series(name, x, y, PALETTE[place], "solid" if axis.numbers else "", marker, hover)
            )
            too_large += [
                point for *point, row in zip(x, y, rows, strict=True) if row["fits"] is False
            ]
        if too_large:
            xs, ys = zip(*too_large, strict=True)
            series.append(Series("does not fit in memory", xs, ys, INK, "", "x"))
        log = bool(axis.numbers) and min(x) > 0 and (axis.geometric or max(x) >= 30 * min(x))
        ticks = [(at, f"{at:,.6g}") for at in x] if len(x) <= (12 if log else 6) else []
        if not axis.numbers:
            ticks = [(float(step), clipped(axis.labels[step], 28)) for step in steps]
        title = self._title(along) if across is None else self._title(along, across)
        name = axis.name + (f", {axis.unit}" if axis.numbers and axis.unit else "")
        y_axis = Axis(self._scale.title, from_zero=metric.more_is_better)
        return Lines(title, Axis(name, log, ticks=ticks), y_axis, series)

    def _maps(self) -> Iterator[HeatMap]:
        pairs = sorted(
            combinations(self._varied, 2), key=lambda p: -math.prod(self._shape[at] for at in p)
        )
        for across, up in pairs[:_MOST_MAPS]:
            columns, rows = (self._steps(at, _MOST_ACROSS_A_MAP) for at in (across, up))
            cells = [[self._row({across: column, up: row}) for column in columns] for row in rows]
            x, y = (
                Axis(
                    axis.name, ticks=[(n, clipped(axis.labels[s], 28)) for n, s in enumerate(steps)]
                )
                for axis, steps in ((self.sweep.axes[across], columns), (self.sweep.axes[up], rows))
            )
            yield HeatMap(
                self._title(across, up),
                x,
                y,
                self._scale.title,
                [list(map(self._scale.value, row)) for row in cells],
                self.sweep.metric.more_is_better,
                [
                    (i, j)
                    for j, row in enumerate(cells)
                    for i, cell in enumerate(row)
                    if cell["fits"] is False
                ],
            )
