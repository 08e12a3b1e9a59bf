"""Compiled modules beside their steps on a real GPU, and each order's gain over the default one.

program         order   predicted  measured  error  gain  measured gain
moe_4layer_2x8  search   110.4 ms  111.9 ms  -1.3%  +2.2%         +1.4%
"""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.bundled import bundled_path
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.units import format_us
from simulator.formats.tables import Row, read_table
from simulator.reports.tables import Table, percent
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides
from simulator.scenario.peak import beyond_peak
from simulator.scenario.scenario import Scenario, load_scenario
from simulator.scenario.stages import Stages

BUNDLED_RUNS = bundled_path("models/steps/runs.csv")
# XLA's own order. A program without such a row has its first as the baseline.
_DEFAULT_ORDER = "lhs_sol"
_STEP_COLUMNS = ("step_us", "step_time_us")


class Run(NamedTuple):
    program: str
    order: str
    module: Path
    step_us: float
    row: Row

    def scenario(self, overrides: Overrides | None = None) -> Scenario:
        keys: dict[str, Any] = {"scheduler": "as-given"}
        if not self.row.is_empty("gpu"):
            keys["cluster.gpu"] = self.row.text("gpu")
        for column in ("nodes", "gpus_per_node"):
            if count := self.row.optional_integer(column, least=1):
                keys[f"cluster.{column}"] = count
        return load_scenario(self.module, keys | dict(overrides or {}))


def read_runs(path: PathLike) -> list[Run]:
    runs: dict[tuple[str, str], Run] = {}
    table = read_table(path, required=("module",))
    step = next(filter(table.find, _STEP_COLUMNS), None)
    if step is None:
        raise table.error("the table lacks a step time. Add step_us, step_ms or step_s.")
    for row in table.rows:
        module = Path(path).parent / row.text("module")
        if row.is_empty("module") or not module.exists():
            problem = (
                f"there is no {module}. Give the final module's path from this table's folder."
            )
            raise row.error("module", problem)
        program, order = (
            "" if row.is_empty(column) else row.text(column) for column in ("program", "order")
        )
        step_us = row.positive(step)
        run = Run(program or row.text("module"), order, module, step_us, row)
        if runs.setdefault(run[:2], run) is not run:
            raise row.error("order", f'"{run.program}" has this order twice. Name each one apart.')
    if not runs:
        raise InputError("this table has no rows. Add a module and its step_us.", path)
    return list(runs.values())


def baselines(runs: Sequence[Run]) -> list[int]:
    """For each run, the place of the one that its gain is taken over."""
    first = {run.program: place for place, run in reversed(list(enumerate(runs)))}
    first |= {run.program: place for place, run in enumerate(runs) if run.order == _DEFAULT_ORDER}
    return [first[run.program] for run in runs]


@dataclass(frozen=True)
class _GpuValidation(Validation):
    def tables(self) -> list[Table]:
        def signed(value: float | None) -> str:
            return "" if value is None else percent(value, signed=True)

        lines = [
            (
                row.extra["program"],
                row.extra["order"],
                format_us(row.predicted),
                format_us(row.measured or 0.0),
                signed(row.error),
                *(signed(row.extra[key]) for key in ("predicted_gain", "measured_gain")),
                *(signed(row.extra[key]) for key in ("watts_error", "memory_error")),
            )
            for row in self.rows
        ]
        headings = "program", "order", "predicted", "measured", "error", "gain", "measured"
        caption = "A gain is over the program's baseline order. watts and memory are errors."
        runs = Table(self.title, (*headings, "watts", "memory"), lines, 2, caption=caption)
        return [runs, *self.extra_tables]


def validate_gpu(file: PathLike | None = None, overrides: Overrides | None = None) -> Validation:
    path = file or BUNDLED_RUNS
    runs, rows, warnings = read_runs(path), [], []
    for run in runs:
        result = result_of(run.scenario(overrides), Stages())
        if problem := beyond_peak(run.step_us, result.timeline):
            raise InputError(f"{problem} Check its unit and its GPU.", path, run.row.line)
        extra: dict[str, Any] = {"program": run.program, "order": run.order}
        for key, name, predicted in (
            ("watts", "watts", result.mean_watts),
            ("memory_bytes", "memory", result.peak_memory_bytes),
        ):
            measured = None if run.row.is_empty(key) else run.row.positive(key)
            extra |= {f"predicted_{key}": predicted, f"measured_{key}": measured}
            extra[f"{name}_error"] = predicted / measured - 1 if predicted and measured else None
        group = "one GPU" if result.timeline.cluster.devices == 1 else "many GPUs"
        name = "/".join(filter(None, run[:2]))
        rows.append(Check(name, result.step_time_us, run.step_us, group, extra))
        warnings += [f"{name}: {each}" for each in result.warnings]
    if any(not run.row.is_empty("wire") for run in runs):
        warnings.insert(0, "Runs that name a wire ran as rank 0 on one GPU, over an emulated wire.")
    if file is not None:
        warnings += runs[0].row.table.unread_notes("wire")
    else:
        warnings.insert(
            0, "The constants were fitted to these runs; docs/gpu.md has held-out errors."
        )
    rows = list(with_gains(runs, rows))
    figures = figures_of(rows)
    title = f"{Path(path).name}: steps on a GPU"
    return _GpuValidation(title, "us", rows, warnings, figures, [errors_table(figures)])


def with_gains(runs: Sequence[Run], rows: Sequence[Check]) -> Iterator[Check]:
    for run, row, place in zip(runs, rows, baselines(runs), strict=True):
        gains: dict[str, float | None] = dict.fromkeys(("predicted_gain", "measured_gain"))
        if rows[place] is not row and row.predicted:
            gains["predicted_gain"] = rows[place].predicted / row.predicted - 1
            gains["measured_gain"] = runs[place].step_us / run.step_us - 1
        yield replace(row, extra={**row.extra, **gains})


def figures_of(rows: Sequence[Check]) -> dict[str, Any]:
    """The absolute errors, and each order's mean gain."""
    gained = [row.extra for row in rows if row.extra["measured_gain"] is not None]
    errors = {
        "step": [row.error for row in rows],
        "gain": [each["predicted_gain"] - each["measured_gain"] for each in gained],
        "watts": [row.extra.get("watts_error") for row in rows],
        "memory": [row.extra.get("memory_error") for row in rows],
    }
    sizes = {name: [abs(e) for e in its if e is not None] for name, its in errors.items()}
    return {
        "errors": {
            name: {"rows": len(its), "mean_error": statistics.fmean(its), "worst_error": max(its)}
            for name, its in sizes.items()
            if its
        },
        "mean_gains": {
            order: {
                key: statistics.fmean(each[key] for each in gained if each["order"] == order)
                for key in ("predicted_gain", "measured_gain")
            }
            for order in dict.fromkeys(each["order"] for each in gained)
        },
    }


def errors_table(figures: dict[str, Any]) -> Table:
    lines = [
        (name, str(each["rows"]), percent(each["mean_error"]), percent(each["worst_error"]))
        for name, each in figures["errors"].items()
    ]
    caption = " ".join(
        f"{order or 'The unnamed order'} gains {percent(gains['predicted_gain'], signed=True)} on "
        f"average, measured {percent(gains['measured_gain'], signed=True)}."
        for order, gains in figures["mean_gains"].items()
    )
    return Table("Absolute error", ("of", "rows", "mean", "worst"), lines, caption=caption)
