"""`lhsim validate` for training steps: each row of a table predicted, beside its measurement."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from simulator.accuracy.validation.result import Check, Validation
from simulator.accuracy.validation.training_rows import REQUIRED, RowReader
from simulator.base.bundled import bundled_path
from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.text import counted, some_of
from simulator.formats.tables import Row, read_table
from simulator.reports.tables import Table, percent
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.studies.workers.pool import Pool, worker_count
from simulator.studies.workers.progress import progress_of
from simulator.studies.workers.task import Failure, Point, Task
from simulator.workloads.training.figures import class_of, outside_validation
from simulator.workloads.training.job import Job
from simulator.workloads.training.workload import Training

BUNDLED_RUNS = bundled_path("models/training/runs.csv")
_ALL_RUNS = bundled_path("../shared/data/measured/training.csv")
# The columns that an error about a scenario's key points to.
_COLUMNS = {"parallel": "", "interleave": "vp", "nic_bandwidth": "nic_gbps"}
# A worker takes as long to start as a few runs take to simulate.
_RUNS_A_WORKER = 12


@dataclass(frozen=True)
class Run:
    """One row: the job as a scenario, and apart from it, what no prediction may read."""

    scenario: Scenario
    defaults: Mapping[str, str]
    id: str
    source: str
    job_label: str
    step_time_s: float | None
    peak_memory_bytes: float | None

    @property
    def workload(self) -> Training:
        workload = self.scenario.settings.workload
        assert isinstance(workload, Training)
        return workload

    def job(self) -> Job:
        return self.workload.job(self.scenario.cluster_for(self.workload.devices()))


def default_path() -> Path:
    return _ALL_RUNS.resolve() if _ALL_RUNS.is_file() else BUNDLED_RUNS


def read_runs(path: PathLike, overrides: Overrides | None = None) -> list[Run]:
    return [_read_run(row, overrides or {}) for row in read_table(path, REQUIRED).rows]


def _read_run(row: Row, overrides: Overrides) -> Run:
    reader = RowReader(row)
    measured = [
        row.positive(column) if row.optional_number(column) is not None else None
        for column in ("step_time_s", "peak_memory_gib")
    ]
    try:
        run = Run(
            Scenario.of(Document(reader.scenario()), overrides),
            reader.defaults,
            row.text("id") or f"line {row.line}",
            row.text("source"),
            row.text("job"),
            measured[0],
            measured[1] and measured[1] * 2**30,
        )
        run.job()
    except InputError as error:
        if error.file or any(".".join(map(str, error.key)).startswith(key) for key in overrides):
            raise
        last = str(error.key[-1]) if error.key else ""
        raise row.error(_COLUMNS.get(last, last), error.problem) from None
    return run


def validate_training(
    path: PathLike | None = None, overrides: Overrides | None = None
) -> Validation:
    """`overrides` are dotted scenario keys, set on every row."""
    runs = read_runs(path or default_path(), overrides)
    checks = list(map(_check, runs, _predictions(runs)))
    warnings = _defaults_taken(runs)
    if outside := [run.id for run in runs if any(outside_validation(run.job()))]:
        warnings.append(
            f"{counted(len(outside), 'row')} outside the range that was validated: "
            f"{some_of(outside)}."
        )
    if path is None:
        warnings.insert(
            0,
            "The constants were fitted to these rows. docs/accuracy.md gives the errors with each "
            "source left out of the fit.",
        )
    title = f"Training steps of {Path(path or default_path()).name}"
    return Validation(title, "s", checks, warnings, extra_tables=_memory_tables(checks))


def _predictions(runs: list[Run]) -> list[dict[str, Any]]:
    if not runs:
        return []
    task = replace(Task.of(runs[0].scenario), document=Document({}))
    points = (
        [Point(number, {**run.scenario.document.data, **task.overrides}, _predict)]
        for number, run in enumerate(runs)
    )
    workers = min(worker_count(None), 1 + len(runs) // _RUNS_A_WORKER)
    found = {}
    with (
        closing(Pool(task, workers)) as pool,
        progress_of("rows predicted", sys.stderr.isatty()) as report,
    ):
        for number, outcome in pool.run(points):
            found[number] = outcome
            report(len(found), len(runs))
    predictions = []
    for number, run in enumerate(runs):
        if isinstance(outcome := found[number], Failure):
            raise InputError(f"row {run.id}: {outcome.as_error()}")
        predictions.append(outcome)
    return predictions


def _predict(stages: Stages, scenario: Scenario) -> dict[str, Any]:
    timeline = stages.step(scenario)
    return {"time_us": timeline.step_time_us, "bytes": stages.memory(timeline.schedule).total_bytes}


def _check(run: Run, predicted: dict[str, Any]) -> Check:
    extra: dict[str, Any] = {
        "peak_memory_bytes": predicted["bytes"],
        "measured_peak_memory_bytes": run.peak_memory_bytes and round(run.peak_memory_bytes),
        "defaults": dict(run.defaults),
    }
    return Check(run.id, predicted["time_us"] / 1e6, run.step_time_s, class_of(run.job()), extra)


def _defaults_taken(runs: list[Run]) -> list[str]:
    taken: dict[str, Counter[str]] = {}
    for run in runs:
        for column, value in run.defaults.items():
            taken.setdefault(column, Counter())[value] += 1
    return [
        f"Default taken for {column}: "
        + some_of([f"{value} in {counted(rows, 'row')}" for value, rows in values.most_common()])
        + "."
        for column, values in taken.items()
    ]


def _memory_tables(checks: list[Check]) -> list[Table]:
    rows = [
        (check.id, f"{ours / 2**30:.2f}", f"{theirs / 2**30:.2f}", percent(ours / theirs - 1, True))
        for check in checks
        for ours in [check.extra["peak_memory_bytes"]]
        if (theirs := check.extra["measured_peak_memory_bytes"])
    ]
    return [Table("Peak memory", ("id", "predicted, GiB", "measured", "error"), rows)] * bool(rows)
