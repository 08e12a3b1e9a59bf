"""The ladder of `tune`, as bars."""

from dataclasses import dataclass, replace

from simulator.base.units import format_us
from simulator.reports.tables import Table
from simulator.studies.tune.ladder import Tuning
from simulator.views.drawing.charts import Bars, Page, Picture, Section
from simulator.views.drawing.parts import parts_bars


@dataclass(frozen=True)
class TuningView:
    tuning: Tuning

    def _bars(self) -> Bars:
        rows = [row.to_dict() for row in self.tuning.rows]
        labels = ["+ " * bool(place) + row["name"] for place, row in enumerate(rows)]
        ends = [
            format_us(row["step_time_us"]) + (f"  ({row['gain']:+.1%})" if row["gain"] else "")
            for row in rows
        ]
        return parts_bars("", labels, rows, ends)

    def picture(self) -> Picture:
        return Picture(self.tuning.title, self.tuning.finding, [self._bars()])

    def page(self) -> Page:
        tuning = self.tuning
        ladder, *others = (replace(table, title="") for table in tuning.tables())
        sections = [Section("The ladder", [self._bars(), ladder])]
        if tuning.instructions:
            sections.append(
                Section("To use it", [Table("", (), [[i] for i in tuning.instructions])])
            )
        sections += [Section("Tried and left out", others)] * bool(others)
        subtitle = "XLA's flags, a profile and lhsim's order"
        return Page(tuning.title, subtitle, [tuning.finding], sections, (), tuning.warnings)
