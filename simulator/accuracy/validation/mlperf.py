"""MLPerf Inference's published throughputs beside `mode: serve`.

Each GPU is predicted with the constants that were fitted without its results.
"""

import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simulator.accuracy.validation.mlperf_cases import (
    Case,
    Predictor,
    case_of,
    held_out_sequence_us,
    known_rounds,
    nearest_round,
    roofline_tokens_per_s_per_gpu,
    settings,
)
from simulator.accuracy.validation.result import Check, Validation
from simulator.base.bundled import bundled_path
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.text import counted
from simulator.formats.mlperf import Submission, read_submissions
from simulator.reports.tables import Table, percent

BUNDLED = "models/serving/mlperf_results.csv"
# Beyond this many rows, a terminal shows only their medians.
_ROWS_SHOWN = 40


class Median(NamedTuple):
    """The submissions of one case, in output tokens a second for each GPU."""

    case: Case
    predicted: float
    roofline: float
    measured: float
    submitters: int
    # The best submitter's result less the worst's, over the median. None for a lone submitter.
    spread: float | None

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1

    @property
    def roofline_error(self) -> float:
        return self.roofline / self.measured - 1

    def to_dict(self) -> dict[str, object]:
        fields = self._asdict() | {"error": self.error, "roofline_error": self.roofline_error}
        return {"id": str(fields.pop("case"))} | fields


@dataclass(frozen=True)
class _Suite(Validation):
    def tables(self) -> list[Table]:
        tables = super().tables()
        return tables if len(self.rows) <= _ROWS_SHOWN else tables[1:]


def validate_mlperf(path: PathLike | None = None) -> Validation:
    warnings: list[str] = []
    submissions = read_submissions(path or bundled_path(BUNDLED), warnings)
    cases, skipped = sort_into_cases(submissions)
    predictor, predicted = Predictor(), {}
    for case, rows in cases.items():
        try:
            predicted[case] = predictor.tokens_per_s_per_gpu(case, held_out_sequence_us(case))
        except InputError as error:
            skipped[error.problem] += len(rows)
    checks = [
        Check(row.id, predicted[its] * row.accelerators, row.result, its.benchmark, _keys(its, row))
        for row in submissions
        if isinstance(its := case_of(row), Case) and its in predicted
    ]
    medians = [
        _median(case, predicted[case], cases[case])
        for case in sorted(predicted)
        if any(row.result for row in cases[case])
    ]
    summary = _summary(medians)
    extra = {
        "medians": [median.to_dict() for median in medians],
        "median_summary": summary,
        "skipped": dict(skipped.most_common()),
    }
    tables = [_medians_table(medians), _summary_table(summary)] if medians else []
    warnings += [f"Skipped {counted(n, 'row')}: {reason}." for reason, n in skipped.most_common()]
    warnings += [
        f"Round {version} is not known, so it takes the settings and the software of "
        f"{nearest_round(version)}."
        for version in sorted({case.round for case in predicted} - set(known_rounds()))
    ]
    warnings += settings()["assumed"] if checks else []
    return _Suite("MLPerf Inference", "tokens/s", checks, warnings, extra, tables)


def sort_into_cases(
    submissions: Sequence[Submission],
) -> tuple[dict[Case, list[Submission]], Counter[str]]:
    """And the number of rows that each reason leaves out."""
    cases: dict[Case, list[Submission]] = {}
    skipped: Counter[str] = Counter()
    for row in submissions:
        case = case_of(row)
        if isinstance(case, Case):
            cases.setdefault(case, []).append(row)
        else:
            skipped[case] += 1
    return cases, skipped


def median_per_gpu(rows: Sequence[Submission]) -> float:
    return statistics.median(row.result / row.accelerators for row in rows if row.result)


def _keys(case: Case, row: Submission) -> dict[str, object]:
    return {"case": str(case), "accelerators": row.accelerators, "submitter": row.organization}


def _median(case: Case, predicted: float, rows: Sequence[Submission]) -> Median:
    rows = [row for row in rows if row.result]
    measured = median_per_gpu(rows)
    each = [
        median_per_gpu([row for row in rows if row.organization == name])
        for name in {row.organization for row in rows}
    ]
    spread = (max(each) - min(each)) / measured if len(each) > 1 else None
    return Median(case, predicted, roofline_tokens_per_s_per_gpu(case), measured, len(each), spread)


def _summary(medians: Sequence[Median]) -> dict[str, dict[str, float | None]]:
    classes: dict[str, list[Median]] = {}
    keys: list[Callable[[Case], str]] = [
        lambda case: case.gpu,
        lambda case: case.benchmark,
        lambda case: case.scenario,
        lambda case: "all",
    ]
    for key in keys:
        for median in sorted(medians, key=lambda median: key(median.case)):
            classes.setdefault(key(median.case), []).append(median)
    return {
        name: {
            "cases": len(members),
            "median_error": statistics.median(abs(each.error) for each in members),
            "worst_error": max(abs(each.error) for each in members),
            "median_spread": statistics.median(
                [each.spread for each in members if each.spread is not None] or [None]  # type: ignore[type-var]
            ),
            "roofline_median_error": statistics.median(abs(m.roofline_error) for m in members),
        }
        for name, members in classes.items()
    }


def _medians_table(medians: Sequence[Median]) -> Table:
    rows = [
        (
            str(each.case),
            f"{each.predicted:,.0f}",
            f"{each.measured:,.0f}",
            percent(each.error, signed=True),
            _optional(each.spread),
            percent(each.roofline_error, signed=True),
        )
        for each in medians
    ]
    header = ("case", "predicted", "measured", "error", "spread", "roofline")
    return Table("The median submission of each case, in tokens/s a GPU", header, rows)


def _summary_table(summary: Mapping[str, Mapping[str, float | None]]) -> Table:
    rows = [
        (name, f"{each['cases']:,.0f}", *map(_optional, list(each.values())[1:]))
        for name, each in summary.items()
    ]
    return Table(
        "Absolute error on those medians, with each GPU left out of the fit",
        ("class", "cases", "median", "worst", "submitters' spread", "roofline's error"),
        rows,
        caption="The spread is the best submitter's result less the worst's, over the median.",
    )


def _optional(share: float | None) -> str:
    return "" if share is None else percent(share)
