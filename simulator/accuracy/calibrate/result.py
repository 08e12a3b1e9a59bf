"""What a calibration found, and the cost model file that holds it.

Fit to 25 measurements on a100-sxm-40: median error
series              rows   bundled   fitted   held out
all-to-all, 2 × 8     25      2.1%     0.0%       1.9%
"""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from simulator.accuracy.calibrate.findings import Point, errors
from simulator.accuracy.calibrate.s_curve import SCurveFit
from simulator.base.files import PathLike, write_text
from simulator.base.units import format_us
from simulator.reports.tables import Table, percent

_OUTLIERS_SHOWN = 12


@dataclass(frozen=True)
class Calibrated:
    gpu: str
    # The keys of `hardware`'s `calibration`.
    calibration: dict[str, Any]
    # Each file's path, format and rows.
    files: list[tuple[str, str, int]]
    points: list[Point]
    s_curve: SCurveFit | None
    warnings: list[str]

    def write(self, path: PathLike) -> None:
        model = {
            "version": 1,
            "description": f"`hardware`, calibrated on {len(self.points):,} times of {self.gpu}",
            "rules": [{"use": {"name": "hardware", "calibration": self.calibration}}],
        }
        head = (
            "# Written by `lhsim calibrate`. Name this file as a scenario's truth or estimator.\n"
        )
        body = yaml.safe_dump(model, sort_keys=False, default_flow_style=None, width=100)
        write_text(path, head + body)

    def _series(self) -> dict[str, list[Point]]:
        series = defaultdict(list)
        for point in self.points:
            series[point.series].append(point)
        return series

    def _outliers(self) -> list[Point]:
        """The furthest first."""

        def distance(point: Point) -> float:
            ratio = point.measured_us / (point.expected_us or 1)
            return max(ratio, 1 / ratio)

        return sorted((p for p in self.points if p.expected_us), key=distance, reverse=True)

    def to_dict(self) -> dict[str, Any]:
        curve, shown = (
            self.s_curve,
            ("file", "line", "series", "size", "measured_us", "expected_us"),
        )
        return {
            "gpu": self.gpu,
            "files": [dict(zip(("file", "format", "rows"), f, strict=True)) for f in self.files],
            "points": len(self.points),
            **errors(self.points),
            "rows": [
                {"series": name, "points": len(points), **errors(points)}
                for name, points in self._series().items()
            ],
            "outliers": [{key: getattr(p, key) for key in shown} for p in self._outliers()],
            "s_curve": curve._asdict() if curve else None,
            "xla_flag": curve.flag if curve else None,
            "warnings": self.warnings,
        }

    def tables(self) -> list[Table]:
        series = self._series()
        rows = [
            (
                name,
                f"{len(points):,}",
                *("–" if e is None else percent(e) for e in errors(points).values()),
            )
            for name, points in (series | ({"all": self.points} if len(series) > 1 else {})).items()
        ]
        fit = Table(
            f"Median error on {self.gpu}",
            ("series", "rows", "before", "fitted", "held out"),
            rows,
            caption="Held out: each row predicted by a fit to every other one.",
        )
        files = [(file, name, f"{count:,}") for file, name, count in self.files]
        return [Table("Read", ("file", "format", "rows"), files, 2), fit, self._outlier_table()]

    def _outlier_table(self) -> Table:
        outliers = self._outliers()
        rows = [
            (
                f"{Path(p.file).name}:{p.line}",
                p.series,
                p.size,
                format_us(p.measured_us),
                format_us(p.expected_us or 0),
            )
            for p in outliers[:_OUTLIERS_SHOWN]
        ]
        more = len(outliers) - len(rows)
        return Table(
            "Outliers" if rows else "No outliers",
            ("row", "series", "size", "measured", "expected"),
            rows,
            text_columns=2,
            caption=f"--json lists the other {more:,}." if more else "",
        )

    def s_curve_text(self) -> str:
        """Apart from the tables, so that no terminal folds the flag."""
        if not (curve := self.s_curve):
            return ""
        basis = "your times" if curve.is_measured else "this model's times on two nodes"
        return (
            f"\nXLA's S-curve, fitted to {basis}: median error {percent(curve.error)}, "
            f"against {percent(curve.preset_error)} with its preset. For XLA_FLAGS:\n{curve.flag}"
        )
