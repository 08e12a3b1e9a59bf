"""One module, scheduled under each estimator, with every schedule run under the same truth.

scheduler  estimator        predicted  step time  speed-up  exposed comm  …
sync       none                     –   951.6 ms    1.000×      275.6 ms
lhs        xla-before-a2a  3,689.1 ms   847.9 ms    1.122×      118.4 ms
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from simulator.base.errors import InputError
from simulator.base.units import format_bytes, format_us
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.graph import Stage
from simulator.reports.answer import InNotebook
from simulator.reports.tables import Table, percent
from simulator.scenario.chain import result_of
from simulator.scenario.measured_step import adjusted
from simulator.scenario.overrides import anchor_paths
from simulator.scenario.ranges import gains_text, is_inside_error, times_text
from simulator.scenario.result import Result
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Stages
from simulator.scheduling.registry import BLIND_SCHEDULERS, DEFAULT_SCHEDULER

ESTIMATORS = ("xla-before-a2a", "xla", "ring", "s-curve", "perf-table", "hardware")


@dataclass(frozen=True)
class Comparison(InNotebook):
    # For each truth: the row with no overlap, the module's own order if final, each estimator's.
    rows: tuple[Result, ...]
    notes: tuple[str, ...] = ()

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *(w for row in self.rows for w in row.warnings)]))

    def to_dict(self) -> dict[str, Any]:
        return {
            "rows": [
                row.to_dict() | {"estimator": estimator_of(row)} | _gain_keys(row, rows)
                for rows in self.by_truth()
                for row in rows
            ]
        }

    def by_truth(self) -> list[list[Result]]:
        starts = [place for place, row in enumerate(self.rows) if row.scheduler == "sync"]
        return [list(self.rows[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)]

    def tables(self) -> list[Table]:
        return [(_trace_table if _is_replay(rows) else _table)(rows) for rows in self.by_truth()]


def estimator_of(row: Result) -> str:
    return "none" if row.scheduler in BLIND_SCHEDULERS else row.estimator


def _gain_keys(row: Result, rows: Sequence[Result]) -> dict[str, Any]:
    """Over the first estimator's schedule, and the speed-up over the step without overlap."""
    first = next(each for each in rows if each.scheduler not in BLIND_SCHEDULERS)
    keys: dict[str, Any] = {}
    for name, before, offset in (("gain", first, -1), ("speedup", rows[0], 0)):
        gains = None if row is before else row.gain_range_over(before)
        ratio = before.step_time_us / row.step_time_us if row.step_time_us else 1.0
        keys |= {name: ratio + offset, f"{name}_range": gains and [1 + offset + g for g in gains]}
    return keys


def compare_on(
    scenario: Scenario,
    estimators: Sequence[CostModelLike] | None,
    truths: Sequence[CostModelLike] | None,
    baseline: CostModelLike | None = None,
) -> tuple[tuple[Result, ...], int]:
    """The rows of a `Comparison`. `baseline` comes first among the estimators, which it counts."""
    stages = Stages()
    scenario, _ = adjusted(scenario, stages)
    estimators = _chosen(scenario, "estimator", estimators, ESTIMATORS)
    truths = _chosen(scenario, "truth", truths, ())
    if baseline is not None:
        estimators = _led_by(_chosen(scenario, "estimator", [baseline], ())[0], estimators)
    graph = stages.job(scenario).graph
    is_final, asked = graph.stage is Stage.FINAL, scenario.for_graph(graph).settings.scheduler.name
    scheduler = DEFAULT_SCHEDULER if asked is None or asked in BLIND_SCHEDULERS else asked
    baselines = BLIND_SCHEDULERS if is_final or asked == "as-given" else BLIND_SCHEDULERS[:1]
    variants = [
        scenario.with_overrides(
            {"truth": truth, "estimator": estimator, "scheduler.name": name}, from_file=True
        )
        for truth in truths
        for name, estimator in [(b, truth) for b in baselines]
        + [(scheduler, e) for e in estimators]
    ]
    return tuple(result_of(each, stages) for each in variants), len(estimators)


def _led_by(first: Any, models: list[Any]) -> list[Any]:
    names = [load_cost_model(each, as_estimator=True).name for each in models]
    if first not in models and first in names:
        first = models[names.index(first)]
    return [first, *(each for each in models if each != first)]


def _chosen(
    scenario: Scenario, key: str, asked: Sequence[CostModelLike] | None, usual: Sequence[str]
) -> list[Any]:
    """The models for one role. The name of the scenario's own stands for it, parameters and all."""
    own = getattr(scenario.settings, key)
    own_name = load_cost_model(own, as_estimator=key == "estimator").name
    if asked is None:
        models = _varied(scenario, key) or list(dict.fromkeys([*usual, own_name]))
    else:
        models = anchor_paths([asked] if isinstance(asked, str) else list(asked))
        if not models:
            raise InputError(f"name at least one {key}, such as xla.")
    return [own if model == own_name else model for model in models]


def _varied(scenario: Scenario, key: str) -> list[Any]:
    varied = scenario.settings.vary.get(key)
    if not isinstance(varied, list):
        return []
    with scenario.locating_errors():
        for place, model in enumerate(varied):
            try:
                scenario.with_overrides({key: model}, from_file=True)
            except InputError as error:
                raise (
                    error if error.file else InputError(error.problem, key=("vary", key, place))
                ) from None
    return varied


def _table(rows: Sequence[Result]) -> Table:
    header = (
        *("scheduler", "estimator", "predicted", "step time", "range", "speed-up", "range"),
        *("exposed comm", "peak memory", "lower bound"),
    )
    cells = [
        (
            row.scheduler,
            estimator_of(row),
            "–" if row.scheduler in BLIND_SCHEDULERS else format_us(row.estimator_step_time_us),
            format_us(row.step_time_us),
            times_text(row.step_time_range_us),
            f"{rows[0].step_time_us / row.step_time_us:.3f}×" if row.step_time_us else "–",
            "{:.2f}× to {:.2f}×".format(*ends)
            if (ends := _gain_keys(row, rows)["speedup_range"])
            else "–",
            format_us(row.exposed_comm_us),
            format_bytes(row.peak_memory_bytes),
            format_us(row.lower_bound_us),
        )
        for row in rows
    ]
    title = f"{rows[0].title}, run under {rows[0].truth}"
    return Table(title, header, cells, text_columns=2, caption=finding(rows))


def _is_replay(rows: Sequence[Result]) -> bool:
    return rows[0].timeline.is_trace


def _error(row: Result) -> float:
    return row.estimator_step_time_us / row.step_time_us - 1 if row.step_time_us else 0.0


def _trace_table(rows: Sequence[Result]) -> Table:
    """No estimator can reorder a trace, but each can be held to its time."""
    cells = [
        (name, format_us(row.step_time_us), format_us(row.exposed_comm_us), "")
        for name, row in zip(("without overlap", "in the recorded order"), rows, strict=False)
    ]
    cells += [
        (
            f"  as {row.estimator} predicts it",
            format_us(row.estimator_step_time_us),
            format_us(row.estimate.totals.exposed_comm_us),
            percent(round(_error(row), 3) + 0.0, signed=True),
        )
        for row in rows[2:]
    ]
    title = f"{rows[0].title}, run under {rows[0].truth}"
    return Table(title, ("step", "time", "exposed comm", "error"), cells, caption=finding(rows))


def _trace_finding(rows: Sequence[Result]) -> str:
    plain, recorded, *predicted = rows
    saved = format_us(plain.step_time_us - recorded.step_time_us)
    said = "A trace keeps its order, so estimators differ only in what they predict"
    # The truth predicts itself.
    if others := [row for row in predicted if row.estimator != row.truth]:
        best = min(others, key=lambda row: abs(_error(row)))
        said += f": {best.estimator} comes closest to {best.truth}"
    return f"Overlap saves {saved}. {said}."


def finding(rows: Sequence[Result]) -> str:
    """What the rows of one truth say, in a sentence or two."""
    if _is_replay(rows):
        return _trace_finding(rows)
    scheduled = [row for row in rows if row.scheduler not in BLIND_SCHEDULERS]
    first, best = scheduled[0], min(scheduled, key=lambda row: row.step_time_us)
    sentences = []
    if len(scheduled) > 1 and best.step_time_us < first.step_time_us:
        gain = first.step_time_us / best.step_time_us - 1
        gains = best.gain_range_over(first)
        inside = ", inside the error" * bool(is_inside_error(gains))
        likely = f" ({gains_text(gains)}{inside})" * bool(gains)
        sentences.append(
            f"{best.estimator} schedules best: {gain:.2%} faster than {first.estimator}{likely}."
        )
    elif len(scheduled) > 1:
        sentences.append(f"No estimator schedules better than {first.estimator}.")
    if not best.step_time_range_us:
        sentences.append(f"There are no ranges: {best.basis.note}.")
    return " ".join([*sentences, f"{percent(best.guessed_share)} of the work rests on a guess."])
