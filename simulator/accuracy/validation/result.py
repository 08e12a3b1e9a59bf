"""Predictions beside measurements: what every suite of `lhsim validate` returns."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from simulator.reports.answer import InNotebook
from simulator.reports.tables import Table, percent


@dataclass(frozen=True)
class Check:
    id: str
    predicted: float
    # None where the file gives a job and no measurement of it.
    measured: float | None
    # The class that its error is summarised in, and coloured by in a plot.
    group: str = ""
    # Further JSON keys of its row.
    extra: Mapping[str, Any] = field(default_factory=dict)

    @property
    def error(self) -> float | None:
        return self.predicted / self.measured - 1 if self.measured else None

    def to_dict(self) -> dict[str, Any]:
        keys = ("id", "predicted", "measured", "error", "group")
        return {key: getattr(self, key) for key in keys} | dict(self.extra)


@dataclass(frozen=True)
class Validation(InNotebook):
    title: str
    unit: str
    rows: Sequence[Check]
    # Defaults taken, rows skipped and the like.
    warnings: Sequence[str] = ()
    # What a suite shows beyond its rows: further JSON keys, and further tables.
    extra: Mapping[str, Any] = field(default_factory=dict)
    extra_tables: Sequence[Table] = ()

    def summary(self) -> dict[str, dict[str, float]]:
        """The absolute errors of each class, and of all rows."""
        errors: dict[str, list[float]] = {}
        for row in self.rows:
            for group in {row.group or "all", "all"} if row.error is not None else ():
                errors.setdefault(group, []).append(abs(row.error or 0.0))
        return {
            group: {
                "rows": len(errors[group]),
                "mean_error": statistics.fmean(errors[group]),
                "median_error": statistics.median(errors[group]),
                "worst_error": max(errors[group]),
            }
            for group in sorted(errors, key=lambda group: (group == "all", group))
        }

    def to_dict(self) -> dict[str, Any]:
        return {
            "unit": self.unit,
            "rows": [row.to_dict() for row in self.rows],
            "summary": self.summary(),
            "warnings": list(self.warnings),
            **self.extra,
        }

    def tables(self) -> list[Table]:
        rows = [
            (
                row.id,
                _figure(row.predicted),
                "" if row.measured is None else _figure(row.measured),
                "" if row.error is None else percent(row.error, signed=True),
            )
            for row in self.rows
        ]
        summary = [
            (group, f"{each.pop('rows'):,}", *map(percent, each.values()))
            for group, each in self.summary().items()
        ]
        errors = Table("Absolute error", ("class", "rows", "mean", "median", "worst"), summary)
        return [
            Table(self.title, ("id", f"predicted, {self.unit}", "measured", "error"), rows),
            *[errors] * bool(summary),
            *self.extra_tables,
        ]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
