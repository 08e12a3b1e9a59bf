"""The page of a validation: predicted against measured."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.text import counted
from simulator.reports.tables import percent
from simulator.views.drawing.charts import (
    MARKERS,
    MUTED,
    PALETTE,
    Axis,
    Lines,
    Page,
    Picture,
    Section,
    Series,
    Tile,
)
from simulator.views.drawing.html import MOST_TABLE_ROWS

_MOST_POINTS = 5_000
_BAND = 0.1
# One wild row must not flatten all the others.
_HIGHEST_ERROR = 1.0


def _name(row: Check) -> str:
    """An id may be only a hash."""
    return f"{row.id} ({row.extra['case']})" if "case" in row.extra else row.id


@dataclass(frozen=True)
class ValidationView:
    validation: Validation

    @cached_property
    def _measured(self) -> list[Check]:
        """The worst first."""
        rows = (row for row in self.validation.rows if row.error is not None)
        return sorted(rows, key=lambda row: -abs(row.error or 0))

    @property
    def _unit(self) -> str:
        return "µs" if self.validation.unit == "us" else self.validation.unit

    def _findings(self) -> list[str]:
        if not (rows := self._measured):
            return [f"{counted(len(self.validation.rows), 'row')} predicted, and none measured."]
        summary = self.validation.summary()["all"]
        near = sum(abs(row.error or 0) <= _BAND for row in rows) / len(rows)
        return [
            f"Over {counted(len(rows), 'measured row')}, the mean error is "
            f"{percent(summary['mean_error'])} and the median {percent(summary['median_error'])}.",
            f"{percent(near)} of the rows are within {_BAND:.0%}. The worst is "
            f"{_name(rows[0])}, at {percent(rows[0].error or 0, signed=True)}.",
        ]

    def picture(self) -> Picture:
        finding = " ".join([*self._findings(), *self.validation.warnings[:1]])
        return Picture(self.validation.title, finding, self._charts())

    def page(self) -> Page:
        validation = self.validation
        tiles = [
            Tile(
                group,
                percent(each["mean_error"]),
                f"mean error of {counted(int(each['rows']), 'row')}",
            )
            for group, each in list(validation.summary().items())[-6:]
        ]
        # A suite may show a terminal less than all its tables.
        rows, *others = Validation.tables(validation)
        if len(self._measured) > MOST_TABLE_ROWS:
            worst = replace(validation, title="The worst rows", rows=self._measured)
            rows = Validation.tables(worst)[0]
        lead = f"The dotted lines are {_BAND:.0%} off."
        if len(self._measured) > _MOST_POINTS:
            lead += f" Of the rows, {_MOST_POINTS:,} at most are drawn, the worst among them."
        sections = [
            Section("Predicted against measured", self._charts(), lead),
            Section("The figures", [table for table in (*others, rows) if table.rows]),
        ]
        subtitle = "Predictions beside measurements"
        return Page(
            validation.title,
            subtitle,
            self._findings(),
            sections,
            tiles * (len(tiles) > 1),
            validation.warnings,
        )

    def _charts(self) -> list[Lines]:
        if not self._measured:
            return []
        values = [v for row in self._measured for v in (row.predicted, row.measured or 0.0)]
        ends = [min(values), max(values)]
        log = ends[0] > 0 and ends[1] > 10 * ends[0]
        x = Axis(f"measured, {self._unit}", log)
        offs = [(0, "solid"), (-_BAND, "dotted"), (_BAND, "dotted")]
        diagonals = [
            Series("", ends, [end * (1 + off) for end in ends], MUTED, line) for off, line in offs
        ]
        levels = [Series("", ends, [100 * off] * 2, MUTED, line) for off, line in offs]
        predictions = self._points(lambda row: row.predicted)
        errors = self._points(lambda row: 100 * min(row.error or 0, _HIGHEST_ERROR))
        above = sum((row.error or 0) > _HIGHEST_ERROR for row in self._measured)
        capped = f", with {above:,} over {_HIGHEST_ERROR:+.0%} drawn there" * bool(above)
        y = Axis("error of the prediction, %")
        return [
            Lines("Each row", x, Axis(f"predicted, {self._unit}", log), [*diagonals, *predictions]),
            Lines(f"Its error{capped}", x, y, [*levels, *errors]),
        ]

    def _points(self, height: Callable[[Check], float]) -> Iterator[Series]:
        groups: dict[str, list[Check]] = {}
        for row in self._measured[:: -(-len(self._measured) // _MOST_POINTS)]:
            groups.setdefault(row.group or "all", []).append(row)
        names = sorted(groups, key=lambda name: (-len(groups[name]), name))
        if len(names) > 12:
            groups["other classes"] = [row for name in names[11:] for row in groups[name]]
            names[11:] = ["other classes"]
        for place, name in enumerate(names):
            rows = groups[name]
            hover = [
                f"{_name(row)[:200]}\npredicted {row.predicted:,.6g}, measured {row.measured:,.6g} "
                f"{self._unit}: {percent(row.error or 0, signed=True)}"
                for row in rows
            ]
            marker = MARKERS[place % len(MARKERS)]
            x, y = [row.measured for row in rows], list(map(height, rows))
            yield Series(name, x, y, PALETTE[place % len(PALETTE)], "", marker, hover)
