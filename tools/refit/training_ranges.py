"""The 80% ranges of training steps, from errors with each source left out of the fit.

Each source weighs the same, since a user's job is one more source and not one more row.
"""

from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from simulator.accuracy.validation.training_summary import Outcome, grouped, plans_by_job
from simulator.workloads.training.figures import (
    beyond_measured,
    error_ratios,
    kind_of,
    range_class_of,
    techniques,
    traits,
)
from tools.refit.training_model import Linearised

# The sources that lie outside all others are few, and were in view when the model was written.
LEAST_WIDENING = 1.5


def _quantiles(values: Sequence[float], sources: Sequence[str], *at: float) -> list[float]:
    counts = Counter(sources)
    weights = [1 / counts[source] for source in sources]
    return list(map(float, np.quantile(values, at, weights=weights, method="inverted_cdf")))


def _log_ratio(row: Linearised) -> float:
    return float(np.log(row.measured_s / row.time_s))


def _measured(rows: Sequence[Linearised]) -> dict[str, Any]:
    seen = [traits(row.job) for row in rows]
    return {
        "ranges": {key: [f(each[key] for each in seen) for f in (min, max)] for key in seen[0]},
        "gpus": sorted({row.job.cluster.gpu.name for row in rows}),
        "kinds": sorted({kind_of(row.job) for row in rows}),
        "techniques": sorted({name for row in rows for name in techniques(row.job)}),
    }


def _classes(rows: Sequence[Linearised]) -> dict[str, Any]:
    classes = {}
    for name, members in sorted(grouped(rows, lambda row: range_class_of(row.job)).items()):
        sources = [row.run.source for row in members]
        # The deciles of a few sources hold a new one less often than they hold those.
        tail = max(0.1 - 0.2 / (len(set(sources)) + 1), 0.0)
        low, high = _quantiles(list(map(_log_ratio, members)), sources, tail, 1 - tail)
        ratios = np.exp([min(low, 0.0), max(high, 0.0)]).round(3).tolist()
        classes[name] = {"rows": len(members), "measured_over_predicted": ratios}
    return classes


def measured_widening(rows: Sequence[Linearised]) -> float:
    """The errors on runs that lie outside those of all other sources, over those on all runs."""
    outside = [
        row
        for source, members in grouped(rows, lambda row: row.run.source).items()
        for others in [_measured([row for row in rows if row.run.source != source] or rows)]
        for row in members
        if beyond_measured(row.job, others)
    ]
    theirs, usual = (
        _quantiles([abs(_log_ratio(row)) for row in some], [r.run.source for r in some], 0.8)[0]
        for some in (outside or rows, rows)
    )
    return theirs / usual if usual else 1.0


def _ratio_of_plans(rows: Sequence[Linearised]) -> float:
    pairs = [
        (first.source, abs(np.log((1 + first.error) / (1 + second.error))))
        for plans in plans_by_job(outcome_of(row) for row in rows)
        for first, second in combinations(plans, 2)
    ]
    if not pairs:
        return 1.0
    sources, misses = zip(*pairs, strict=True)
    return round(float(np.exp(_quantiles(misses, sources, 0.8)[0])), 3)


def validated(rows: Sequence[Linearised]) -> dict[str, Any]:
    return {
        "classes": _classes(rows),
        "ratio_of_plans": _ratio_of_plans(rows),
        "widening_outside": round(max(measured_widening(rows), LEAST_WIDENING), 2),
        **_measured(rows),
    }


def outcome_of(row: Linearised, low: float = 1.0, high: float = 1.0) -> Outcome:
    times_s = row.time_s, row.measured_s, low * row.time_s, high * row.time_s
    return Outcome(row.run.source, row.run.job_label, *times_s)


def held_out_outcomes(rows: Sequence[Linearised]) -> list[Outcome]:
    """Each row with the range that the other sources alone would have given it."""
    whole, without = validated(rows), {}
    for source in dict.fromkeys(row.run.source for row in rows):
        others = [row for row in rows if row.run.source != source] or rows
        without[source] = (
            whole | _measured(others) | {"classes": whole["classes"] | _classes(others)}
        )
    return [outcome_of(row, *error_ratios(row.job, without[row.run.source])) for row in rows]
