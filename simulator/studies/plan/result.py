"""The best plans, the frontier, and what became of the rest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any, NamedTuple

from simulator.base.text import counted
from simulator.base.units import format_bytes
from simulator.reports.answer import InNotebook
from simulator.reports.tables import Table, percent
from simulator.scenario.measured_step import Adjustment
from simulator.scenario.network import network_lines
from simulator.scenario.ranges import gains_text
from simulator.studies.metric import STEP_TIME, Metric
from simulator.studies.workers.task import Row


class Counts(NamedTuple):
    """The first is the sum of the others."""

    plans: int
    invalid: int
    # Ruled out by the floor on their memory, and by the floor on their time.
    too_large: int
    too_slow: int
    # Neither ruled out nor simulated: estimated to be slower.
    not_simulated: int
    simulated: int


@dataclass(frozen=True, repr=False)
class PlanSearch(InNotebook):
    title: str
    metric: Metric
    # The best that fit, best first: `label`, `plan`, the keys of `run`, `on_frontier` and `why`.
    rows: tuple[Row, ...]
    # The other simulated plans, with only their main figures: those that fit, and those that fail.
    slower: tuple[Row, ...]
    others: tuple[Row, ...]
    # For each value that the best plan does not have: `choice`, `value` and `why`.
    alternatives: tuple[Row, ...]
    searched: Mapping[str, Sequence[Any]]
    counts: Counts
    headroom: float
    memory_limit_bytes: int
    # How much of the best plan's time a plan that was not simulated could save, by its floor.
    unproven_share: float
    why_none: str
    notes: tuple[str, ...] = ()
    baseline: Row | None = None
    adjustment: Adjustment | None = None

    @property
    def best(self) -> Row | None:
        return self.rows[0] if self.rows else None

    @property
    def frontier(self) -> list[Row]:
        """The simulated plans that no other beats in both time and memory, fastest first."""
        return [row for row in (*self.rows, *self.slower) if row["on_frontier"]]

    @property
    def indistinguishable(self) -> list[Row]:
        """The simulated plans that fit, and that could well be as fast as the best."""
        return [row for row in (*self.rows, *self.slower) if row["inside_error"]]

    @property
    def warnings(self) -> list[str]:
        return [*self.notes, *(self.best["warnings"] if self.best else [self.why_none])]

    @property
    def findings(self) -> list[str]:
        if not self.best:
            return [self.why_none, self._accounting()]
        best, metric = self.best, self.metric
        free = f" with {self.headroom * 100:g}% headroom" if self.headroom else ""
        figures = (
            f"Its {metric.label} is {metric.text(best)}, in "
            f"{format_bytes(best['peak_memory_bytes'])} of the "
            f"{format_bytes(self.memory_limit_bytes)} allowed{free}"
            if metric is STEP_TIME
            else f"It serves {metric.text(best)} {metric.label}"
        )
        found = [f"Best: {best['label']}. {figures}."]
        if own := self.baseline:
            ratio = metric.cost(own) / metric.cost(best)
            if own["peak_memory_bytes"] > self.memory_limit_bytes:
                verdict = f"needs {format_bytes(own['peak_memory_bytes'])}, and does not fit"
            elif ratio == inf:
                verdict = "cannot meet the latency limits"
            elif ratio > 1:
                verdict = f"is {percent(ratio - 1)} slower"
                verdict += ", which is inside the simulator's error" * bool(own["inside_error"])
            else:
                verdict = "is no slower than any that was found"
            found.append(f"The scenario's own plan {verdict}.")
        found.append(self._how_sure(best))
        for figure in self.adjustment.figures() if self.adjustment else ():
            found.append(f"All plans are {figure.label} of {figure.text}.")
        return [*found, self._accounting(), *network_lines([best.get("network")])]

    def _how_sure(self, best: Row) -> str:
        if not best["step_time_range_us"]:
            return f"There are no ranges: {best['range_basis']['note']}."
        likely = f"On real GPUs the best likely gives {self.metric.range_text(best)}."
        if not (near := self.indistinguishable):
            has_rivals = len(self.rows) + len(self.slower) > 1
            return (
                likely + " It beats every other simulated plan by more than the error." * has_rivals
            )
        which = near[0]["label"] if len(near) == 1 else f"{len(near):,} other simulated plans"
        return (
            f"{likely} lhsim cannot tell it apart from {which}, up to "
            f"{percent(near[-1]['slower_by'])} slower: time the first few on your cluster."
        )

    def _accounting(self) -> str:
        counts = self.counts
        fates = {
            "cannot run": counts.invalid,
            "cannot fit": counts.too_large,
            "are provably slower": counts.too_slow,
            "were simulated": counts.simulated,
        }
        said = ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
        text = f"Of {counted(counts.plans, 'plan')}, {said}."
        if not counts.not_simulated:
            return text
        gap = percent(self.unproven_share)
        proof = f"none can save over {gap}" if self.unproven_share else "none can beat the first"
        return (
            f"{text} The other {counts.not_simulated:,} were estimated slower, and {proof}; "
            "`plan.exhaustive: true` simulates them."
        )

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "rows": list(self.rows),
            "frontier": self.frontier,
            "indistinguishable": self.indistinguishable,
            "baseline": self.baseline,
            "adjustment": self.adjustment._asdict() if self.adjustment else None,
            "alternatives": list(self.alternatives),
            "searched": dict(self.searched),
            "counts": self.counts._asdict(),
            "unproven_share": self.unproven_share,
            "headroom": self.headroom,
            "memory_limit_bytes": self.memory_limit_bytes,
            "warnings": self.warnings,
        }

    def tables(self) -> list[Table]:
        header = ("plan", self.metric.label, "slower by", "peak memory")
        own = [self.baseline | {"why": "the scenario's own"}] if self.baseline else []
        cells = [self._ranked_cells(row) for row in (*self.rows, *own)]
        ranked = *header[:2], "range", header[2], "range", header[3], "why"
        caption = "\n".join(self.findings if self.best else self.findings[1:])
        tables = [Table(self.title, ranked, cells, ends_in_text=True, caption=caption)]
        if len(self.frontier) > 1 and self.metric is STEP_TIME:
            cells = [self._cells(row) for row in self.frontier]
            tables.append(Table("Time against memory, among those simulated", header, cells))
        if self.alternatives:
            cells = [[f"{row['choice']} {row['value']}", row["why"]] for row in self.alternatives]
            header_of = ("with", "the best found")
            tables.append(Table("Why the others lose", header_of, cells, text_columns=2))
        if self.best:
            lines = [f"  {key}: {json.dumps(value)}" for key, value in self.best["plan"].items()]
            keys = "\n".join(lines).replace('"', "")
            tables.append(Table("The best plan, as keys of `workload`", (), [], caption=keys))
        return tables

    def _ranked_cells(self, row: Row) -> list[str]:
        label, value, loss, memory = self._cells(row)
        likely, losses = self.metric.range_text(row), gains_text(row.get("slower_by_range"))
        why = [row["why"], "cannot be told apart" * bool(row.get("inside_error"))]
        return [label, value, likely, loss, losses, memory, "; ".join(filter(None, why))]

    def _cells(self, row: Row) -> list[str]:
        ratio = self.metric.cost(row) / self.metric.cost(self.best) if self.best else inf
        return [
            row["label"],
            self.metric.text(row),
            percent(ratio - 1) if ratio < inf else "–",
            format_bytes(row["peak_memory_bytes"]),
        ]

    def __repr__(self) -> str:
        return f"<PlanSearch: {self.title}. {self.findings[0]}>"
