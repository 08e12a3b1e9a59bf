"""`lhsim validate` for training steps: each row of a table predicted, beside its measurement."""

import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simulator.accuracy.validation.result import Check, Validation
from simulator.accuracy.validation.training_rows import COLUMNS, REQUIRED, RowReader
from simulator.accuracy.validation.training_summary import Outcome, summarise, tables_of
from simulator.base.bundled import bundled_path
from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.text import counted, some_of
from simulator.formats.tables import Row, read_table
from simulator.reports.tables import Table, percent
from simulator.scenario.overrides import Overrides, apply_overrides
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.studies.workers.pool import Pool, worker_count
from simulator.studies.workers.progress import progress_of
from simulator.studies.workers.task import Failure, Point, Task
from simulator.workloads.training.figures import class_of, error_ratios, mfu, outside_validation
from simulator.workloads.training.job import Job
from simulator.workloads.training.workload import Training

BUNDLED_RUNS = bundled_path("models/training/runs.csv")
BUNDLED_SWEEP = bundled_path("models/training/one_node_sweep.csv")
# The columns that an error about a scenario's key points to.
_COLUMNS = {"parallel": "", "interleave": "vp", "nic_bandwidth": "nic_gbps"}
# A measurement's columns, with the seconds or bytes of their units.
_TIME_COLUMNS = {"step_time_s": 1.0, "step_time_ms": 1e-3, "step_time_us": 1e-6}
_MEMORY_COLUMNS = {
    "peak_memory_gib": 2.0**30,
    "peak_memory_gb": 1e9,
    "peak_memory_mib": 2.0**20,
    "peak_memory_bytes": 1.0,
}
_LABELS = ("id", "source", "job", "quality", "derivation", "notes")
# A worker takes as long to start as a few runs take to simulate.
_RUNS_A_WORKER = 12
_MOST_NAMED = 10


class Skipped(NamedTuple):
    id: str
    error: InputError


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


def read_runs(
    path: PathLike, overrides: Overrides | None = None
) -> tuple[list[Run], list[Skipped]]:
    """The rows that describe a job, and those that do not."""
    runs, skipped = [], []
    for row in read_table(path, REQUIRED).rows:
        try:
            runs.append(_read_run(row, overrides or {}))
        except InputError as error:
            if error.file != str(path):
                raise
            skipped.append(Skipped(_id_of(row), error))
    return runs, skipped


def _id_of(row: Row) -> str:
    return row.text("id") or f"line {row.line}"


def _read_run(row: Row, overrides: Overrides) -> Run:
    reader = RowReader(row, overrides)
    measured = [_measured(row, units) for units in (_TIME_COLUMNS, _MEMORY_COLUMNS)]
    try:
        run = Run(
            Scenario.of(Document(reader.scenario()), overrides),
            reader.defaults,
            _id_of(row),
            row.text("source"),
            row.text("job"),
            *measured,
        )
        if not isinstance(run.scenario.settings.workload, Training):
            raise InputError("only a training job can be checked here.", key=("workload",))
        job = run.job()
    except InputError as error:
        dotted = ".".join(map(str, error.key))
        names_it = error.file and Path(error.file).name in row.text("set")
        if names_it:
            raise row.error("set", str(error)) from None
        if error.file or dotted.startswith(tuple(overrides)):
            raise
        if dotted.startswith(tuple(reader.settings)):
            raise row.error("set", f"{dotted}: {error.problem}") from None
        last = str(error.key[-1]) if error.key else ""
        raise row.error(_COLUMNS.get(last, last), error.problem) from None
    if run.step_time_s and (share := mfu(job, run.step_time_s)) > 1:
        column = next(name for name in _TIME_COLUMNS if not row.is_empty(name))
        raise row.error(
            column,
            f"so short a step would be an MFU of {share:.0%}. Check its unit, and that "
            "`global_batch` counts sequences.",
        )
    return run


def _measured(row: Row, units: Mapping[str, float]) -> float | None:
    given = (column for column in units if row.optional_number(column) is not None)
    return next((row.positive(column) * units[column] for column in given), None)


def validate_training(
    path: PathLike | None = None, overrides: Overrides | None = None
) -> Validation:
    """`overrides` are dotted scenario keys, set on every row."""
    runs, skipped = read_runs(path or BUNDLED_RUNS, overrides)
    checks, outcomes = [], []
    for run, outcome in zip(runs, _predictions(runs), strict=True):
        if isinstance(outcome, Failure):
            skipped.append(Skipped(run.id, InputError(f"row {run.id}: {outcome.as_error()}")))
        else:
            checks.append(check := _check(run, outcome))
            if check.measured:
                times_s = check.predicted, check.measured, *check.extra["range"]
                outcomes.append(Outcome(run.source, run.job_label, *times_s))
    if skipped and not checks:
        raise skipped[0].error
    warnings = [f"Not predicted: {each.id}: {each.error}" for each in skipped[:_MOST_NAMED]]
    if len(skipped) > _MOST_NAMED:
        warnings.append(f"{len(skipped):,} rows were not predicted in all. --json lists them.")
    known = {*COLUMNS, *_LABELS, *_TIME_COLUMNS, *_MEMORY_COLUMNS}
    notes = read_table(path or BUNDLED_RUNS).unread_notes(*known)
    warnings += [f"{note} docs/training.md lists the columns." for note in notes]
    warnings += _defaults_taken(runs)
    if outside := [run.id for run in runs if any(outside_validation(run.job()))]:
        warnings.append(
            f"{counted(len(outside), 'row')} outside the range that was validated: "
            f"{some_of(outside)}."
        )
    if path is None:
        warnings.insert(
            0,
            "The constants were fitted to most of these rows. docs/accuracy.md gives the errors "
            "with each source left out of the fit, and those on sources when they were new.",
        )
    title = f"Training steps of {Path(path or BUNDLED_RUNS).name}"
    summary = summarise(outcomes)
    extra = {"not_predicted": [{"id": each.id, "problem": str(each.error)} for each in skipped]}
    tables = [*tables_of(summary), *_memory_tables(checks)]
    return Validation(title, "s", checks, warnings, extra | summary, tables)


def _predictions(runs: list[Run]) -> list[dict[str, Any] | Failure]:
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
    return [found[number] for number in range(len(runs))]


def _predict(stages: Stages, scenario: Scenario) -> dict[str, Any]:
    timeline = stages.step(scenario)
    return {"time_us": timeline.step_time_us, "bytes": stages.memory(timeline.schedule).total_bytes}


def _check(run: Run, predicted: dict[str, Any]) -> Check:
    job, time_s = run.job(), predicted["time_us"] / 1e6
    extra: dict[str, Any] = {
        "range": [time_s * ratio for ratio in error_ratios(job)],
        "peak_memory_bytes": predicted["bytes"],
        "measured_peak_memory_bytes": run.peak_memory_bytes and round(run.peak_memory_bytes),
        "defaults": dict(run.defaults),
        "scenario": apply_overrides(run.scenario.document.data, run.scenario.overrides),
    }
    return Check(run.id, time_s, run.step_time_s, class_of(job), extra)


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
