"""Each estimator's gain over a baseline, on each module of a suite.

module            xla-before-a2a    xla  hardware
mixtral_8x7b_2x8        847.9 ms  +0.3%     +1.0%
geometric mean                    +0.3%     +1.0%
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import Any

from simulator.base.text import counted, some_of
from simulator.base.units import format_us
from simulator.reports.tables import Table, percent
from simulator.scenario.ranges import Range, gains_text, is_inside_error, times_text
from simulator.scenario.result import Result
from simulator.studies.compare.one_module import Comparison

# A smaller loss would be printed as none.
_LEAST_LOSS = 0.0005


@dataclass(frozen=True)
class Gains:
    """Of one estimator, under one truth, by module."""

    modules: Sequence[str]
    rows: Sequence[Result]
    baselines: Sequence[Result]

    @property
    def estimator(self) -> str:
        return self.rows[0].estimator

    @property
    def truth(self) -> str:
        return ", ".join(dict.fromkeys(row.truth for row in self.rows))

    @property
    def gains(self) -> list[float]:
        return [
            before.step_time_us / row.step_time_us - 1 if row.step_time_us else 0.0
            for before, row in zip(self.baselines, self.rows, strict=True)
        ]

    @property
    def mean(self) -> float:
        return geometric_mean(1 + gain for gain in self.gains) - 1

    @property
    def ranges(self) -> list[Range | None]:
        pairs = zip(self.baselines, self.rows, strict=True)
        return [None if row is before else row.gain_range_over(before) for before, row in pairs]

    @property
    def mean_range(self) -> Range | None:
        """As if all modules erred alike: the timed orders fell short of their gains together."""
        known = [each for each in self.ranges if each]
        if len(known) < len(self.rows):
            return None
        low, high = (
            geometric_mean(1 + end for end in ends) - 1 for ends in zip(*known, strict=True)
        )
        return low, high

    @property
    def worst_regression(self) -> tuple[float, str] | None:
        worst = min(zip(self.gains, self.modules, strict=True))
        return worst if worst[0] <= -_LEAST_LOSS else None

    def to_dict(self) -> dict[str, Any]:
        worst = self.worst_regression
        return {
            "estimator": self.estimator,
            "truth": self.truth,
            "gains": dict(zip(self.modules, self.gains, strict=True)),
            "gain_ranges": dict(zip(self.modules, self.ranges, strict=True)),
            "geometric_mean": self.mean,
            "geometric_mean_range": self.mean_range,
            "worst_regression": worst and {"module": worst[1], "gain": worst[0]},
        }


@dataclass(frozen=True)
class Suite(Comparison):
    """Its rows are those of each module's comparison in turn."""

    modules: tuple[str, ...] = ()
    # How many there are. The first is the baseline.
    estimator_count: int = 1

    @property
    def _by_module(self) -> list[list[list[Result]]]:
        blocks = self.by_truth()
        truths = len(blocks) // len(self.modules)
        return [blocks[at : at + truths] for at in range(0, len(blocks), truths)]

    def gains(self) -> list[list[Gains]]:
        """By truth, then by estimator."""
        found = []
        for blocks in zip(*self._by_module, strict=True):
            columns = list(zip(*(rows[-self.estimator_count :] for rows in blocks), strict=True))
            found.append([Gains(self.modules, rows, columns[0]) for rows in columns])
        return found

    def _named_rows(self) -> list[tuple[str, Result]]:
        named = zip(self.modules, self._by_module, strict=True)
        return [(name, row) for name, blocks in named for rows in blocks for row in rows]

    @property
    def warnings(self) -> list[str]:
        where: dict[str, dict[str, None]] = {}
        for name, row in self._named_rows():
            for warning in row.warnings:
                where.setdefault(warning, {})[name] = None
        return [*self.notes, *(f"{some_of(list(names))}: {text}" for text, names in where.items())]

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self._named_rows(), super().to_dict()["rows"], strict=True)
        return {
            "baseline": self.gains()[0][0].estimator,
            "modules": list(self.modules),
            "estimators": [each.to_dict() for block in self.gains() for each in block],
            "rows": [row | {"module": name} for (name, _), row in rows],
            "warnings": self.warnings,
        }

    def tables(self) -> list[Table]:
        return [table for block in self.gains() for table in tables_of(block)]


def title(block: Sequence[Gains]) -> str:
    first = block[0]
    modules = counted(len(first.modules), "module")
    return f"Simulated gain over {first.estimator} on {modules}, run under {first.truth}"


def findings(block: Sequence[Gains]) -> list[str]:
    first, best = block[0], max(block, key=lambda each: each.mean)
    found = [f"On average, no estimator schedules better than {first.estimator}."]
    if best.mean >= _LEAST_LOSS:
        worst = best.worst_regression
        loses = f"{_signed(worst[0])} at worst, on {worst[1]}" if worst else "no regression"
        found = [f"{best.estimator} schedules best: {_signed(best.mean)} on average, {loses}."]
        if gains := best.mean_range:
            inside = ", which is inside the simulator's error" * bool(is_inside_error(gains))
            found.append(f"That mean is likely {gains_text(gains)}{inside}.")
    if without := next((row for row in first.rows if not row.step_time_range_us), None):
        found.append(f"Where there is no range, {without.basis.note}.")
    share, name = max(zip((row.guessed_share for row in first.rows), first.modules, strict=True))
    if share >= _LEAST_LOSS:
        found.append(f"Up to {percent(share)} of the work rests on a guess, in {name}.")
    return found


def tables_of(block: Sequence[Gains]) -> list[Table]:
    """The gains, and their ranges if any has one."""
    first, *others = block
    columns = [[*each.ranges, each.mean_range] for each in others]
    times = [*(times_text(row.step_time_range_us) for row in first.rows), ""]
    rows = [
        [name, times[at], *(gains_text(column[at]) for column in columns)]
        for at, name in enumerate([*first.modules, "geometric mean"])
    ]
    header = ["module", *(each.estimator for each in block)]
    likely = Table("Likely on real GPUs: 80% ranges", header, rows)
    return [_table(block), *[likely] * any(row.step_time_range_us for row in first.rows)]


def _table(block: Sequence[Gains]) -> Table:
    first, *others = block
    rows = [
        [
            name,
            format_us(first.rows[at].step_time_us) + _unfit(first.rows[at]),
            *(_signed(each.gains[at]) + _unfit(each.rows[at]) for each in others),
        ]
        for at, name in enumerate(first.modules)
    ]
    worst = (each.worst_regression for each in others)
    rows.append(["geometric mean", "", *(_signed(each.mean) for each in others)])
    rows.append(["worst regression", "", *(_signed(each[0]) if each else "none" for each in worst)])
    header = ["module", *(each.estimator for each in block)]
    return Table(title(block), header, rows, caption=" ".join(findings(block)))


def _signed(gain: float) -> str:
    return percent(round(gain, 3) + 0.0, signed=True)


def _unfit(row: Result) -> str:
    return " (does not fit)" * (not row.fits)
