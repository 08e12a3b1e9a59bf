"""What `tune` found: each step from XLA's default, with its gain, and how to use the last.

step                  step time    gain  range             peak memory
XLA as it is           150.2 ms                               12.1 GiB
pipelined all-gathers  141.0 ms   +6.5%  +4.5% to +7.0%       13.0 GiB
"""

import shlex
from dataclasses import dataclass
from typing import Any

from simulator.base.units import format_bytes, format_us
from simulator.reports.answer import InNotebook
from simulator.reports.tables import Table, percent
from simulator.scenario.network import network_lines
from simulator.scenario.ranges import Range, gains_text, is_inside_error, times_text
from simulator.scenario.result import Result
from simulator.studies.tune.trials import Flags

_FIGURES = (
    *("step_time_us", "compute_us", "exposed_comm_us", "idle_us", "host_wait_us"),
    *("peak_memory_bytes", "fits", "guessed_share", "step_time_range_us"),
)


@dataclass(frozen=True)
class Rung:
    name: str
    # All that it needs beside the user's own, and not only the last to be added.
    flags: Flags
    # None if it was not simulated, for the reason in `remark`.
    result: Result | None
    # The step that it changes.
    before: Result | None = None
    remark: str = ""

    @property
    def gain(self) -> float | None:
        return _gain(self.before, self.result) if self.before and self.result else None

    @property
    def gain_range(self) -> Range | None:
        return self.result.gain_range_over(self.before) if self.before and self.result else None

    @property
    def remarks(self) -> str:
        too_large = self.result is not None and not self.result.fits
        inside = self.gain is not None and self.gain >= 0 and bool(is_inside_error(self.gain_range))
        said = ["does not fit"] * too_large + ["inside the error"] * inside + [self.remark]
        return "; ".join(filter(None, said))

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "xla_flags": " ".join(self.flags),
            **{key: self.result and getattr(self.result, key) for key in _FIGURES},
            "gain": self.gain,
            "gain_range": self.gain_range,
            "inside_error": is_inside_error(self.gain_range),
            "remark": self.remarks,
        }

    def cells(self) -> list[str]:
        if not self.result:
            return [self.name, "–", "", "", "", self.remarks]
        gain = (
            ["", ""]
            if self.gain is None
            else [percent(self.gain, True), gains_text(self.gain_range)]
        )
        time, memory = self.result.step_time_us, self.result.peak_memory_bytes
        return [self.name, format_us(time), *gain, format_bytes(memory), self.remarks]


@dataclass(frozen=True, repr=False)
class Tuning(InNotebook):
    title: str
    baseline: Result
    best: Result
    # From the baseline to the best, and whatever else was tried.
    rows: tuple[Rung, ...]
    tried: tuple[Rung, ...]
    xla_flags: str
    # By what they are: "profile", "orders", and the final "module".
    files: dict[str, str]
    # A line for the training script, if it needs one.
    python: str
    notes: tuple[str, ...]
    compiles: int = 0

    @property
    def baseline_step_time_us(self) -> float:
        return self.baseline.step_time_us

    @property
    def step_time_us(self) -> float:
        return self.best.step_time_us

    @property
    def gain(self) -> float:
        return _gain(self.baseline, self.best)

    @property
    def gain_range(self) -> Range | None:
        return self.best.gain_range_over(self.baseline)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self.notes, *self.best.warnings]))

    @property
    def finding(self) -> str:
        before, after = format_us(self.baseline_step_time_us), format_us(self.step_time_us)
        if not self.best.fits:
            return "Nothing that was tried fits in memory, so nothing is recommended."
        if self.best is self.baseline:
            return f"Nothing that was tried is faster than XLA as it is, at {before}."
        inside = " That is inside the simulator's error: time it before you rely on it."
        found = f"Simulated, the step goes from {before} to {after}: {self.gain:+.1%}"
        if not (gains := self.gain_range):
            return f"{found}. It has no range: {self.best.basis.note}."
        return (
            f"{found} ({gains_text(gains)})."
            + inside * bool(self.baseline.fits and is_inside_error(gains))
            + f" On real GPUs it likely takes {times_text(self.best.step_time_range_us)}."
        )

    @property
    def instructions(self) -> list[str]:
        if self.best is self.baseline:
            return []
        lines = [f"export XLA_FLAGS={shlex.quote(self.xla_flags)}"] * bool(self.xla_flags)
        return lines + [self.python] * bool(self.python)

    def to_dict(self) -> dict[str, Any]:
        return {
            "baseline_step_time_us": self.baseline_step_time_us,
            "step_time_us": self.step_time_us,
            "step_time_range_us": self.best.step_time_range_us,
            "gain": self.gain,
            "gain_range": self.gain_range,
            "peak_memory_bytes": self.best.peak_memory_bytes,
            "fits": self.best.fits,
            "network": self.best.network,
            "xla_flags": self.xla_flags,
            "python": self.python,
            "files": self.files,
            "rows": [row.to_dict() for row in self.rows],
            "tried": [row.to_dict() for row in self.tried],
            "compiles": self.compiles,
            "warnings": self.warnings,
        }

    def tables(self) -> list[Table]:
        header = "step", "step time", "gain", "range", "peak memory", ""
        ladder = [row.cells() for row in self.rows]
        network = "".join(network_lines([self.best.network]))
        tables = [Table(self.title, header, ladder, ends_in_text=True, caption=network)]
        if self.tried:
            others = [row.cells() for row in self.tried]
            tables.append(Table("Tried and left out", header, others, ends_in_text=True))
        return tables

    def __repr__(self) -> str:
        return "\n".join([self.title, self.finding, *self.instructions])


def _gain(before: Result, after: Result) -> float:
    return before.step_time_us / after.step_time_us - 1
