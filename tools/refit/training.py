"""Refit models/training/ to measured steps, and report the errors with each source left out.

python -m tools.refit.training [more.csv]

The file adds the sources that are not bundled.
"""

import gc
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import yaml

from simulator.accuracy.validation.training import BUNDLED_RUNS, Run, read_runs
from simulator.base.files import PathLike, write_text
from simulator.costs.hardware.software.training import CONSTANTS_PATH, fitted
from simulator.scenario.measured_step import EFFICIENCIES, Adjustment, carried_share, solve
from simulator.scheduling.memory import peak_memory
from simulator.workloads.training.figures import VALIDATED_PATH, class_of, kind_of, traits
from tools.refit.training_model import (
    Linearised,
    constants_of,
    fit,
    linearised,
    rough_step_us,
    simulate,
)

# No constant is fitted to these. They only widen or confirm the ranges.
KEPT_BACK = ("maxtext-slurm", "marin", "bridge-cards", "mlperf-405b", "titan-h100", "zero-bubble")
_HEADER = """\
# Written by `python -m tools.refit.training`; docs/training.md explains each constant.
# A name with a dot is one software stack's or GPU generation's factor on the name before it.
# Fitted to published training steps, whose sources it lists too.
"""
_VALIDATED_HEADER = """\
# Written by `python -m tools.refit.training`: the errors with each source left out of the fit,
# and the range of the runs that they were found on.
"""


def refit(more: PathLike | None) -> str:
    """Writes the constants and the validated ranges, and gives the report in Markdown."""
    timed = read_runs(BUNDLED_RUNS)[0]
    bundled = {run.source for run in timed}
    timed += [run for run in (read_runs(more)[0] if more else ()) if run.source not in bundled]
    timed = [run for run in timed if run.step_time_s and not run.source.endswith("-x")]
    runs = [run for run in timed if run.source not in KEPT_BACK]
    rows = [linearised(run, fitted()) for run in runs]
    constants = fit(rows)
    folds = {
        source: fit([row for row in rows if row.run.source != source] or rows)
        for source in dict.fromkeys(run.source for run in runs)
    }
    held_out, memory_errors = [], []
    for row in rows:
        without = constants_of(row.job, folds[row.run.source])
        timeline = simulate(row.job, without, row.run.scenario.settings)
        held_out.append(replace(row, constants=without, time_s=timeline.step_time_us / 1e6))
        if measured_bytes := row.run.peak_memory_bytes:
            memory_errors.append(peak_memory(timeline.schedule).total_bytes / measured_bytes - 1)
    unseen = [_predicted(run, constants) for run in timed if run.source in KEPT_BACK]
    for file, header, data in (
        (CONSTANTS_PATH, _HEADER, {"constants": constants}),
        (VALIDATED_PATH, _VALIDATED_HEADER, _validated([*held_out, *unseen])),
    ):
        write_text(file, header + yaml.safe_dump({"version": 1} | data, sort_keys=False))
    return "\n".join(_report(held_out, unseen, memory_errors))


def _predicted(run: Run, values: Mapping[str, float]) -> Linearised:
    constants = constants_of(job := run.job(), values)
    time_us = simulate(job, constants, run.scenario.settings).step_time_us
    return Linearised(run, job, constants, time_us / 1e6)


def _measured_s(row: Linearised) -> float:
    assert row.run.step_time_s
    return row.run.step_time_s


def _error(row: Linearised) -> float:
    return row.time_s / _measured_s(row) - 1


def _grouped(
    rows: Iterable[Linearised], key: Callable[[Linearised], Hashable]
) -> dict[Any, list[Linearised]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)


def _validated(rows: Sequence[Linearised]) -> dict[str, Any]:
    classes = {}
    for name, members in _grouped(rows, lambda row: class_of(row.job)).items():
        ratios = np.quantile([_measured_s(row) / row.time_s for row in members], [0.1, 0.9])
        classes[name] = {"rows": len(members), "measured_over_predicted": ratios.round(3).tolist()}
    seen = [traits(row.job) for row in rows]
    return {
        "classes": classes,
        "ranges": {key: [f(each[key] for each in seen) for f in (min, max)] for key in seen[0]},
        "gpus": sorted({row.job.cluster.gpu.name for row in rows}),
        "kinds": sorted({kind_of(row.job) for row in rows}),
    }


def _step_us(row: Linearised) -> Callable[..., float]:
    """The row's step under each of the EFFICIENCIES."""

    @cache
    def rough_us(*efficiencies: float) -> float:
        named = dict(zip(EFFICIENCIES, efficiencies, strict=True))
        return rough_step_us(row.job, row.constants, row.run.scenario.settings, **named)

    return lambda *each: row.time_s * 1e6 * rough_us(*each) / rough_us(1.0, 1.0, 1.0)


def adjustments(rows: Sequence[Linearised]) -> list[Adjustment]:
    """What each row would find, were it the step that a user had measured."""
    return [solve(_step_us(row), _measured_s(row) * 1e6) for row in rows]


def errors_given_one_step(
    rows: Sequence[Linearised], found: Sequence[Adjustment], least_share: float = 0.0
) -> list[float]:
    """Each row's mean error when, in turn, each other row of its source and GPU was measured.

    With a `least_share` of 1, only rows of the same model and framework are taken as measured.
    """

    def place(row: Linearised) -> tuple[str, str]:
        return row.run.source, row.job.cluster.gpu.name

    errors = []
    for row in rows:
        step_us = _step_us(row)
        times_us = [
            step_us(*adjustment.carried(share).efficiencies.values())
            for other, adjustment in zip(rows, found, strict=True)
            if other is not row and place(other) == place(row)
            if (share := carried_share(other.run.workload, row.run.workload)) >= least_share
        ]
        misses = [abs(time_us / 1e6 / _measured_s(row) - 1) for time_us in times_us]
        errors += [statistics.fmean(misses)] if misses else []
    return errors


def regrets(rows: Sequence[Linearised]) -> list[float]:
    """For each job with several plans: how much slower than its best our first choice measures."""
    jobs = _grouped(rows, lambda row: (row.run.source, row.run.job_label or row.run.id))
    return [
        _measured_s(min(plans, key=lambda row: row.time_s)) / min(map(_measured_s, plans)) - 1
        for plans in jobs.values()
        if len(plans) > 1
    ]


def _report(
    rows: Sequence[Linearised], unseen: Sequence[Linearised], memory_errors: Sequence[float]
) -> Iterator[str]:
    def line(name: str, errors: Iterable[float]) -> Iterator[str]:
        if sizes := [abs(error) for error in errors]:
            figures = statistics.fmean(sizes), statistics.median(sizes), max(sizes)
            yield f"| {name} | {len(sizes)} | {' | '.join(f'{each:.1%}' for each in figures)} |"

    yield "| left out of the fit | rows | mean | median | worst |\n|---|---|---|---|---|"
    for name, members in sorted(_grouped(rows, lambda row: class_of(row.job)).items()):
        yield from line(name, map(_error, members))
    yield from line("all", map(_error, rows))
    found = adjustments(rows)
    yield from line("given one measured step of any job", errors_given_one_step(rows, found))
    alike = errors_given_one_step(rows, found, least_share=1.0)
    yield from line("given one of the same model and framework", alike)
    yield from line("jobs with several plans: our first over the best", regrets(rows))
    yield from line("peak memory", memory_errors)
    for name, members in sorted(_grouped(unseen, lambda row: class_of(row.job)).items()):
        yield from line(f"kept back: {name}", map(_error, members))
    yield from line("kept back: all", map(_error, unseen))
    yield "\n| source | rows | mean | median | worst |\n|---|---|---|---|---|"
    for source, members in _grouped([*rows, *unseen], lambda row: row.run.source).items():
        yield from line(source, map(_error, members))
    worst = sorted(rows, key=lambda row: -abs(_error(row)))[:16]
    yield "\nWorst: " + ", ".join(f"{row.run.id} {_error(row):+.0%}" for row in worst)


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 100)
    print(refit(sys.argv[1] if len(sys.argv) > 1 else None))
