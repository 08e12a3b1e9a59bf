"""The rows of a sweep, and what they say."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from simulator.base.files import PathLike
from simulator.base.spec import relative_to, resolve_path
from simulator.base.text import counted
from simulator.base.units import format_bytes, format_us
from simulator.reports.answer import InNotebook
from simulator.reports.tables import Table, percent
from simulator.scenario.measured_step import Adjustment
from simulator.scenario.network import network_lines
from simulator.scenario.overrides import Overrides
from simulator.scenario.ranges import gains_text, is_inside_error
from simulator.scenario.scenario import Scenario
from simulator.studies.metric import STEP_TIME, TOKENS_AT_A_LOAD, Metric, metric_of
from simulator.studies.sweep import export
from simulator.studies.sweep.grid import (
    GRAPH,
    Axis,
    as_json,
    as_text,
    as_vary,
    in_one_unit,
    point_at,
    positions,
)
from simulator.studies.workers.fingerprint import product_version
from simulator.studies.workers.task import Failure, Row, Task

# A longer sweep is shown by its best and worst rows.
_MAX_SHOWN_ROWS, _SHOWN_AT_EACH_END = 100, 10
_MAX_WARNINGS = 10
# These change only the order in which one program runs.
_ORDER_KEYS = ("scheduler", "estimator", "xla_flags")
# Further columns, with their keys.
_BESIDE_A_STEP = {"exposed comm": "exposed_comm_us", "peak memory": "peak_memory_bytes"}
_BESIDE_A_SERVER = {"first token, p99": "ttft_p99_us", "each token, p99": "tpot_p99_us"}


@dataclass(frozen=True, repr=False)
class Sweep(InNotebook):
    scenario: Scenario
    axes: tuple[Axis, ...]
    # The whole grid, the last axis changing fastest: the varied keys, those of `run`, and `error`.
    rows: tuple[Row, ...]
    # The SHA-256 of each file that the scenario names.
    files: Mapping[str, str]
    # How many points came from the store, and remarks on this very run. No export holds them.
    stored: int = 0
    notes: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        axes: tuple[Axis, ...],
        results: Sequence[Row | Failure],
        files: Mapping[str, str],
        stored: int,
        notes: tuple[str, ...],
    ) -> "Sweep":
        blank = dict.fromkeys(key for each in results if isinstance(each, dict) for key in each)
        rows = []
        for position, result in zip(positions(axes), results, strict=True):
            cells = (axis.cells[step] for axis, step in zip(axes, position, strict=True))
            varied = {key: value for cell in cells for key, value in cell.items()}
            if isinstance(result, Failure):
                result = {"warnings": [], "error": str(result.as_error())}
            rows.append(varied | blank | {"error": None} | result | varied)
        return cls(scenario, axes, tuple(rows), files, stored, notes)

    def _loss_range(self, row: Row) -> list[float] | None:
        """Of how much longer it takes for the same work than the best row of its module."""
        if row["error"] or row is (best := self._best_by_module[self._module(row)]):
            return None
        is_order = all(
            key.startswith(_ORDER_KEYS) for key in self.varied_keys if row[key] != best[key]
        )
        losses = self.metric.loss_range(row, best, is_order)
        return list(losses) if losses else None

    @property
    def title(self) -> str:
        path = self.scenario.document.path
        name = self.scenario.settings.description.strip() or (path.stem if path else "Sweep")
        return f"{name} ({counted(len(self.rows), 'point')})"

    @cached_property
    def metric(self) -> Metric:
        metric = metric_of(getattr(self.scenario.settings.workload, "mode", None))
        if "workload.requests_per_s" in self.varied_keys:
            metric = TOKENS_AT_A_LOAD  # The highest rate is the same at every load.
        return metric if all(row.get(metric.key) is not None for row in self._ran) else STEP_TIME

    @cached_property
    def _ran(self) -> list[Row]:
        return [row for row in self.rows if row["error"] is None]

    @property
    def best(self) -> Row:
        """The fastest row, among those that fit in memory and keep their limits, if any does."""
        return min(self._ran, key=self._rank)

    def _rank(self, row: Row) -> tuple[bool, bool, float]:
        misses = self.metric is TOKENS_AT_A_LOAD and not row["within_limits"]
        return not row["fits"], misses, self.metric.cost(row)

    def _module(self, row: Row) -> str:
        return as_text(row[GRAPH]) if GRAPH in row else ""

    @cached_property
    def _best_by_module(self) -> dict[str, Row]:
        """Unrelated modules are not ranked against each other."""
        rows: dict[str, list[Row]] = {}
        for row in self._ran:
            rows.setdefault(self._module(row), []).append(row)
        return {module: min(each, key=self._rank) for module, each in rows.items()}

    @property
    def varied_keys(self) -> list[str]:
        return [key for axis in self.axes for key in axis.cells[0]]

    @property
    def warnings(self) -> list[str]:
        counts = Counter(warning for row in self.rows for warning in row["warnings"])
        found = [
            warning if count == len(self._ran) else f"at {counted(count, 'point')}: {warning}"
            for warning, count in counts.most_common(_MAX_WARNINGS)
        ]
        if len(counts) > _MAX_WARNINGS:
            found.append(f"{len(counts) - _MAX_WARNINGS:,} more are in the rows: see --json.")
        return [*self.notes, *found]

    @cached_property
    def findings(self) -> list[str]:
        found = self._extremes()
        if near := sum(bool(is_inside_error(self._loss_range(row))) for row in self._ran):
            found.append(f"Inside the simulator's error of the best: {counted(near, 'point')}.")
        if len(self.axes) > 1 and (effects := self._effects()):
            found.append(f"From its best value to its worst, with the rest held: {effects}.")
        if too_large := sum(not row["fits"] for row in self._ran):
            found.append(f"Out of memory: {counted(too_large, 'point')}.")
        found += network_lines(row.get("network") for row in self._ran)
        if failed := [row for row in self.rows if row["error"]]:
            first = f"{self._name(failed[0])}: {failed[0]['error']}"
            found.append(f"{counted(len(failed), 'point')} failed. The first, at {first}")
        return found

    def _extremes(self) -> list[str]:
        bests, metric = list(self._best_by_module.values()), self.metric
        if 1 < len(bests) == len(self._ran):
            return [
                "Each row is another module, so none is ranked. `lhsim compare` gives each "
                "estimator's gain on them."
            ]
        found = [
            f"Best {metric.label}: {metric.text(best)}, at {self._name(best)}."
            for best in bests[:_SHOWN_AT_EACH_END]
        ]
        worst = max(self._ran, key=metric.cost)
        if len(bests) == 1 and metric.cost(worst) > metric.cost(bests[0]):
            found.append(f"Worst: {metric.text(worst)}, at {self._name(worst)}.")
        return found

    def _name(self, row: Row) -> str:
        return ", ".join(f"{key} = {as_text(row[key])}" for key in self.varied_keys)

    def _effects(self) -> str:
        """Each axis's median effect over the lines of the grid that run along it."""
        effects = []
        for at, axis in enumerate(self.axes):
            if GRAPH in axis.cells[0]:
                continue
            lines: dict[tuple[int, ...], list[float]] = {}
            for position, row in zip(positions(self.axes), self.rows, strict=True):
                if row["error"] is None and 0 < (cost := self.metric.cost(row)) < float("inf"):
                    lines.setdefault(position[:at] + position[at + 1 :], []).append(cost)
            if spans := [max(line) / min(line) - 1 for line in lines.values() if len(line) > 1]:
                effects.append((median(spans), axis.name))
        ranked = sorted(effects, reverse=True)
        return "; ".join(f"{name} costs {percent(span)}" for span, name in ranked)

    def tables(self) -> list[Table]:
        label = self.metric.label
        ranges = "its range", f"range of {label}"
        header = [*self.varied_keys, label, "vs best", *ranges, *self._beside]
        if len(self.rows) <= _MAX_SHOWN_ROWS:
            cells, caption = list(map(self._cells, self.rows)), self.findings
        else:
            ranked = list(map(self._cells, sorted(self._ran, key=self._cost_over_best)))
            cells, ends = ranked, _SHOWN_AT_EACH_END
            if len(ranked) > 2 * ends:
                cells = [*ranked[:ends], ["…"] + [""] * len(header), *ranked[-ends:]]
            caption = [*self.findings, "These are the best and worst rows: --out FILE writes all."]
        has_remarks = any(row[-1] for row in cells)
        table = Table(
            self.title,
            [*header, "remark"] if has_remarks else header,
            cells if has_remarks else [row[:-1] for row in cells],
            text_columns=len(self.varied_keys),
            ends_in_text=has_remarks,
            caption="\n".join(caption),
        )
        return [table]

    @property
    def _beside(self) -> Mapping[str, str]:
        return _BESIDE_A_STEP if self.metric is STEP_TIME else _BESIDE_A_SERVER

    def _cost_over_best(self, row: Row) -> float:
        best = self._best_by_module[self._module(row)]
        return self.metric.cost(row) / (self.metric.cost(best) or 1.0)

    def _cells(self, row: Row) -> list[str]:
        varied = [as_text(row[key]) for key in self.varied_keys]
        if row["error"]:
            return [*varied, *"––––––", row["error"]]
        value = row[self.metric.key]
        is_alone = 1 < len(self._best_by_module) == len(self._ran)
        best = 0 if is_alone else self._best_by_module[self._module(row)][self.metric.key]
        beside = (
            "–"
            if row[key] is None
            else (format_us if key.endswith("_us") else format_bytes)(row[key])
            for key in self._beside.values()
        )
        remark = "overloaded, or over its limits" if row.get("within_limits") is False else ""
        losses = self._loss_range(row)
        if losses and self.metric.more_is_better:
            losses = [1 / (1 + loss) - 1 for loss in reversed(losses)]
        return [
            *varied,
            self.metric.text(row),
            percent(value / best - 1, signed=True) if best and value else "–",
            gains_text(losses),
            self.metric.range_text(row),
            *beside,
            remark if row["fits"] else "does not fit in memory",
        ]

    @property
    def provenance(self) -> dict[str, Any]:
        """What it takes to repeat the sweep. `scenario`, saved as JSON, is a scenario file."""
        task = Task.of(self.scenario)
        # As axes of one value, they stay out of the run that was timed.
        held = {key: [value] for key, value in task.after_measuring({}).items()}
        scenario = self._portable(task.timed_data({}) | {"vary": held | as_vary(self.axes)})
        return {"lhsim": product_version(), "scenario": scenario, "files": dict(self.files)}

    def _portable(self, data: Any) -> Any:
        """Plain data, with full paths."""

        def anchored(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: anchored(each) for key, each in value.items()}
            if isinstance(value, list):
                return [anchored(each) for each in value]
            if not isinstance(value, str) or "\0" in value:
                return value
            path = str(Path(resolve_path(value)).absolute())
            return path if path in self.files and resolve_path(value) != value else value

        with relative_to(self.scenario.document.path):
            return anchored(as_json(data))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        ranges = {"slower_by_ranges": list(map(self._loss_range, self.rows))}
        return {"rows": list(self.rows), "varied": self.varied_keys, **ranges, **self.provenance}

    def columns(self) -> dict[str, list[Any]]:
        """The rows as a flat table. Each holds its own scenario, and quantities as numbers too."""
        table: dict[str, list[Any]] = {}
        varied = self.varied_keys
        for key in self.rows[0]:
            table[key] = [row[key] for row in self.rows]
            numbers, unit = in_one_unit(table[key]) if key in varied else (None, "")
            if numbers and unit:
                table[f"{key} ({unit})"] = list(numbers)
        task = Task.of(self.scenario)
        points = (point_at(self.axes, position) for position in positions(self.axes))
        table["lhsim"] = [product_version()] * len(self.rows)
        table["scenario"] = [
            self._portable(_standing_alone(task, point, row))
            for point, row in zip(points, self.rows, strict=True)
        ]
        return {name: export.of_one_type(values) for name, values in table.items()}

    def to_frame(self) -> Any:
        """A pandas DataFrame, with `provenance` as its `attrs`."""
        return export.frame(self.columns(), self.provenance)

    def write(self, path: PathLike) -> None:
        """A .csv, .parquet or .json file."""
        kind = export.format_of(path)
        if kind == "json":
            export.write_json(path, self.to_dict())
        elif kind == "csv":
            export.write_csv(path, self.columns())
        else:
            export.write_parquet(path, self.columns(), self.provenance)

    def __repr__(self) -> str:
        return f"<Sweep: {self.title}. {self.findings[0]}>"


def _standing_alone(task: Task, point: Overrides, row: Row) -> dict[str, Any]:
    """A point's scenario, with the adjusted truth in place of a step timed on another point."""
    if not row.get("adjustment"):
        return task.data(point)
    return Task.of(Adjustment(**row["adjustment"]).apply(task.scenario(point))).data({})
