"""Where a step's time goes and why, or what differs between two steps.

The step takes 3.00 ms: 2.00 ms (66.7%) of compute and 1.00 ms (33.3%) of exposed communication.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

from simulator.base.errors import InputError
from simulator.base.units import format_bytes, format_us
from simulator.execution.timeline import RankTimeline
from simulator.reports.answer import InNotebook
from simulator.reports.explain import text
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.causes import causes_between
from simulator.reports.explain.control_edges import blocking_edge
from simulator.reports.explain.diff import Diff, signed_us
from simulator.reports.explain.names import clipped
from simulator.reports.tables import Table, percent
from simulator.scenario.chain import result_of
from simulator.scenario.network import network_lines
from simulator.scenario.overrides import Overrides
from simulator.scenario.ranges import times_text
from simulator.scenario.result import Result
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages
from simulator.scheduling.registry import BLIND_SCHEDULERS
from simulator.studies.explain.advice import Advice, advice_table, advise
from simulator.studies.explain.schedule import in_order, read_op_names
from simulator.studies.explain.what_if import Gain, WhatIfs, gains_table

# A smaller share of the step is not worth a sentence.
_NOTABLE = 0.001


class Explanation(InNotebook):
    """One result, taken apart. `to_dict` holds every row, and `tables` the leading ones."""

    def __init__(self, result: Result, stages: Stages | None = None) -> None:
        self.result = result
        schedule = result.timeline.schedule
        is_scheduled = bool(schedule.estimator) and schedule.scheduler not in BLIND_SCHEDULERS
        self._what_ifs = WhatIfs(result, stages or Stages(), is_scheduled)
        self._is_scheduled = is_scheduled

    @cached_property
    def _causes(self) -> list[Gain]:
        return list(self._what_ifs.causes())

    @cached_property
    def gains(self) -> list[Gain]:
        """What each change would buy, the most first."""
        if not self.result.comm_us:
            return []
        edge = blocking_edge(self.breakdown)
        freed = [self._what_ifs.without(edge)] if edge else []
        return sorted([*self._what_ifs.others(), *self._causes, *freed], key=lambda g: -g.gain_us)

    @cached_property
    def advice(self) -> list[Advice]:
        return list(advise(self.result, self.breakdown, self.gains))

    @cached_property
    def breakdown(self) -> StepBreakdown:
        return self.breakdown_of(self.result.timeline.busiest)

    def breakdown_of(self, rank: RankTimeline) -> StepBreakdown:
        timeline = self.result.timeline
        causes = self._causes if self._is_scheduled and self.result.comm_us else []
        without = {
            g.removes: g.timeline for g in causes if g.removes and g.timeline is not timeline
        }
        return StepBreakdown(timeline, rank, self.result.estimate.prices, without)

    @property
    def title(self) -> str:
        result = self.result
        roles = f"scheduler {result.scheduler}, estimator {result.estimator}, truth {result.truth}"
        return f"{result.title}: {roles}"

    @property
    def findings(self) -> list[str]:
        step_us = self.result.step_time_us
        found = list(text.findings(self.breakdown))
        gains = [
            f"{gain.change} would save {format_us(gain.gain_us)} "
            f"({percent(gain.gain_us / step_us)}{gain.likely})"
            + " but not fit"
            * (self.result.fits and not gain.fits)
            for gain in self.gains[:3]
            if gain.gain_us > _NOTABLE * step_us
        ]
        if gains:
            found.append(f"Taken one at a time, {text.listed(gains)}.")
        found += network_lines([self.result.network])
        times_us, note = self.result.step_time_range_us, self.result.basis.note
        likely = f"On real GPUs the step likely takes {times_text(times_us)}: the {note}."
        return [*found, likely if times_us else f"The step has no range: {note}."]

    @property
    def warnings(self) -> list[str]:
        return self.result.warnings

    def to_dict(self) -> dict[str, Any]:
        memory = self.result.memory
        peak = {"op": memory.peak_op.name, "buffers": [b._asdict() for b in memory.live_at_peak]}
        return (
            {"findings": self.findings}
            | self.result.to_dict()
            | self.breakdown.to_dict()
            | {"memory_peak": peak, "what_if": [gain.to_dict() for gain in self.gains]}
            | {"advice": [" ".join(each) for each in self.advice]}
        )

    def tables(self) -> list[Table]:
        breakdown = self.breakdown
        tables = [
            *([text.by_rank(breakdown)] if len(breakdown.timeline.ranks) > 1 else []),
            text.by_layer(breakdown),
            text.by_collective(breakdown),
            text.why_exposed(breakdown),
            *([gains_table(self.result, self.gains)] if self.gains else []),
            text.by_kernel(breakdown),
            text.critical_path(breakdown),
            text.by_link(breakdown),
            text.memory_peak(self.result.memory),
            advice_table(self.advice),
        ]
        return [table for table in tables if table.rows]

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.findings])


@dataclass(frozen=True, repr=False)
class Difference(InNotebook):
    """What changed from one step to another, and what that costs."""

    before: Explanation
    after: Explanation

    @cached_property
    def diff(self) -> Diff:
        return Diff(self.before.breakdown, self.after.breakdown)

    @property
    def change_us(self) -> float:
        return self.after.result.step_time_us - self.before.result.step_time_us

    @property
    def change_range_us(self) -> list[float] | None:
        a, b = self.before.result, self.after.result
        is_order = not any(key.startswith(("cluster", "truth")) for key in self.settings)
        gains = b.gain_range_over(a, is_order)
        return [a.step_time_us * (1 / (1 + gain) - 1) for gain in gains[::-1]] if gains else None

    @cached_property
    def settings(self) -> dict[str, tuple[Any, Any]]:
        """The scenario keys that differ."""
        a, b = _keys_of(self.before.result), _keys_of(self.after.result)
        changed = {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}
        if "cluster.gpu.name" in changed:
            rest = {k: v for k, v in changed.items() if not k.startswith("cluster.gpu.")}
            return {"cluster.gpu": changed["cluster.gpu.name"]} | rest
        return changed

    @cached_property
    def causes(self) -> list[str]:
        """What the compiler did otherwise, if the two sides are different compiles."""
        return causes_between(self.before.breakdown, self.after.breakdown)

    @property
    def title(self) -> str:
        return " → ".join(dict.fromkeys([self.before.result.title, self.after.result.title]))

    @property
    def findings(self) -> list[str]:
        a, b = self.before.result, self.after.result
        if abs(self.change_us) < 0.05:
            found = [f"Both steps take {format_us(a.step_time_us)}."]
        else:
            share = f" ({self.change_us / a.step_time_us:+.2%})" if a.step_time_us else ""
            share = share.replace("-", "−")
            parts = [p for p in self.diff.parts if abs(p.change_us / self.change_us) > _NOTABLE]
            largest = self.diff.work[0]
            found = [
                f"The step goes from {format_us(a.step_time_us)} to {format_us(b.step_time_us)}"
                f"{share}: {text.listed([f'{p.name} {signed_us(p.change_us)}' for p in parts])}.",
                f"The largest change is in {largest.name}: {signed_us(largest.change_us)}.",
            ]
            if ends_us := self.change_range_us:
                inside = ", which is inside the simulator's error" * (ends_us[0] <= 0 <= ends_us[1])
                likely = " to ".join(map(signed_us, ends_us))
                found.append(f"On real GPUs the step likely changes by {likely}{inside}.")
        found += self.causes
        sizes = format_bytes(a.peak_memory_bytes), format_bytes(b.peak_memory_bytes)
        if sizes[0] != sizes[1]:
            found.append(f"Peak memory goes from {sizes[0]} to {sizes[1]}.")
        return found + network_lines([a.network, b.network])

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.before.warnings, *self.after.warnings]))

    def to_dict(self) -> dict[str, Any]:
        settings = [{"key": k, "before": a, "after": b} for k, (a, b) in self.settings.items()]
        return {
            "findings": self.findings,
            "before": self.before.result.to_dict(),
            "after": self.after.result.to_dict(),
            "change_us": self.change_us,
            "change_range_us": self.change_range_us,
            "settings": settings,
            "causes": self.causes,
        } | self.diff.to_dict()

    def tables(self) -> list[Table]:
        rows = [
            [key, *(clipped("–" if value is None else str(value)) for value in pair)]
            for key, pair in self.settings.items()
        ]
        settings = Table("What was changed", ("key", "before", "after"), rows, text_columns=3)
        return [table for table in (settings, *self.diff.tables()) if table.rows]

    def __repr__(self) -> str:
        return "\n".join([self.title, *self.findings])


def _keys_of(result: Result) -> dict[str, Any]:
    settings, graph = result.scenario.settings, result.timeline.schedule.graph
    keys = {name: getattr(settings, name) for name in type(settings).model_fields}
    keys["cluster"] = settings.cluster | {"gpu": result.timeline.cluster.gpu}
    flat = dict(_flatten(keys, ""))
    for key in [key for key in flat if key.startswith(("vary", "description", "plan."))]:
        del flat[key]
    if "workload.graph" in flat:
        flat["workload.graph"] = graph.source or graph.name
    return flat | {"scheduler.name": result.scheduler}


def _flatten(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if fields := getattr(type(value), "model_fields", None):
        value = {field.alias or name: getattr(value, name) for name, field in fields.items()}
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flatten(inner, f"{key}.{name}" if key else str(name))
    elif value is None or isinstance(value, str | int | float):
        yield key, value
    elif isinstance(value, tuple | list):
        yield key, ", ".join(map(str, value))
    else:
        yield key, str(getattr(value, "name", value))


@overload
def explain(target: Target | Result, *, overrides: Overrides | None = None) -> Explanation: ...
@overload
def explain(
    target: Target | Result,
    other: Target | Result | None = None,
    *,
    overrides: Overrides | None = None,
    versus: Overrides | None = None,
) -> Explanation | Difference: ...
def explain(
    target: Target | Result,
    other: Target | Result | None = None,
    *,
    overrides: Overrides | None = None,
    versus: Overrides | None = None,
) -> Explanation | Difference:
    """Explain a step or, given a second side, what differs.

    The second side is `other`, which may also be a schedule file for `target`, with the dotted
    keys of `versus` changed; or `target` with those keys changed. `overrides` hold for both.
    """
    stages = Stages()
    if other is not None and read_op_names(target) is not None:
        raise InputError("a schedule file goes second, after its scenario or graph.", target)
    before = _result(target, overrides or {}, stages)
    if other is None and not versus:
        return Explanation(before, stages)
    op_names = read_op_names(other)
    if other is None or op_names is not None:
        after = _result(before, versus or {}, stages)
    else:
        after = _result(other, {**(overrides or {}), **(versus or {})}, stages)
    if op_names is not None:
        after = in_order(after, op_names, str(other), stages)
    return Difference(Explanation(before, stages), Explanation(after, stages))


def _result(target: Target | Result, overrides: Overrides, stages: Stages) -> Result:
    if isinstance(target, Result):
        return result_of(target.scenario.with_overrides(overrides), stages) if overrides else target
    return result_of(load_scenario(target, overrides), stages)
