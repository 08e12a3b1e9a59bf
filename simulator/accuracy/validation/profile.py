"""Each op's time in a user's profile, beside its price under the scenario's truth.

class       ops  measured  predicted   error
matmul      412  81.20 ms   78.95 ms   -2.8%
all-gather   10   4.15 ms    3.61 ms  -13.0%
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.base.text import counted, some_of
from simulator.base.units import format_us
from simulator.costs.profile import OpTimes, read_op_times
from simulator.graph import Attention, Collective, HostCopy, Matmul, Op
from simulator.reports.tables import Table, percent
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages

_SHOWN = 25


@dataclass(frozen=True)
class _ProfileValidation(Validation):
    def tables(self) -> list[Table]:
        """A module has thousands of ops, so only the first are printed."""
        ops, *others = super().tables()
        if len(ops.rows) > _SHOWN:
            caption = f"The {_SHOWN} of {len(ops.rows):,} ops that miss by most time. JSON has all."
            ops = replace(ops, rows=ops.rows[:_SHOWN], caption=caption)
        return [ops, *others]


def validate_profile(
    profile: PathLike, target: Target, overrides: Overrides | None = None
) -> Validation:
    """`profile` is JAX's or XLA's, and `target` the module that it was taken of, or a scenario."""
    scenario, stages = load_scenario(target, overrides), Stages()
    job = stages.job(scenario)
    graph, cluster = job.graph, job.cluster
    if graph.is_trace:
        problem = "this is a trace, whose ops have their times. Give --graph the compiled module."
        raise InputError(problem, graph.source or None)
    times_us, notes = read_op_times(str(profile), graph)
    times = OpTimes(times_us, "")
    prices = stages.prices(graph, cluster, scenario.settings.truth)
    runs: Counter[str] = Counter()
    for program in graph.programs:
        runs.update(graph.executions(program))
    rows, lacking_us = [], list[float]()
    for name, count in runs.items():
        for op, cost in zip(graph.computations[name].ops, prices.costs[name], strict=True):
            if op.does_work and (measured := times.price(op, cluster)):
                extra = {"runs": count, "label": op.label}
                rows.append(Check(op.name, cost.time_us, measured.time_us, _class(op), extra))
            elif op.does_work:
                lacking_us.append(cost.time_us * count)
    if not rows:
        held = f"It names {some_of(list(times.times_us))}." if times.times_us else ""
        problem = f"this profile names no op of {graph.name}. Dump and profile the same compile."
        raise InputError(f"{problem} {held}".strip(), profile)
    rows.sort(key=lambda row: -abs(_predicted_us([row]) - _measured_us([row])))
    warnings = [*notes, *graph.notes, *prices.notes]
    if lacking_us:
        share = sum(lacking_us) / (sum(lacking_us) + _predicted_us(rows) or 1.0)
        warnings.append(
            f"The profile lacks {counted(len(lacking_us), 'op')}, {share:.1%} of the predicted "
            "time. Give --graph the final module of the very compile that was profiled."
        )
    title = f"{Path(profile).name} beside {prices.model}: {graph.name} on {cluster}"
    totals = {"measured_us": _measured_us(rows), "predicted_us": _predicted_us(rows)}
    return _ProfileValidation(title, "us", rows, warnings, totals, [_totals(rows)])


def _class(op: Op) -> str:
    if isinstance(op.work, Collective):
        return str(op.work.kind)
    names = {Matmul: "matmul", Attention: "attention", HostCopy: "host-copy"}
    return names.get(type(op.work), "kernel")


def _measured_us(rows: Sequence[Check]) -> float:
    return float(sum((row.measured or 0.0) * row.extra["runs"] for row in rows))


def _predicted_us(rows: Sequence[Check]) -> float:
    return float(sum(row.predicted * row.extra["runs"] for row in rows))


def _totals(rows: Sequence[Check]) -> Table:
    classes: dict[str, list[Check]] = defaultdict(list)
    for row in rows:
        classes[row.group].append(row)

    def line(name: str, its: Sequence[Check]) -> tuple[str, ...]:
        measured_us, predicted_us = _measured_us(its), _predicted_us(its)
        error = percent(predicted_us / measured_us - 1, signed=True) if measured_us else ""
        return name, f"{len(its):,}", format_us(measured_us), format_us(predicted_us), error

    names = sorted(classes, key=lambda name: -_measured_us(classes[name]))
    lines = [*(line(name, classes[name]) for name in names), line("all", rows)]
    return Table("Time in a step", ("class", "ops", "measured", "predicted", "error"), lines)
