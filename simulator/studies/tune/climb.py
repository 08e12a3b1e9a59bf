"""The search over XLA's flags: one move at a time, each kept if it makes the step faster."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from simulator.base.errors import InputError
from simulator.studies.tune.ladder import Rung
from simulator.studies.tune.moves import MOVES, Change, maxtext
from simulator.studies.tune.trials import Flags, Trial, Trials
from simulator.studies.workers.progress import Report

BASELINE = "XLA as it is"
NO_TIME = "no time was left"
# A flag must earn its place in a launch script.
_LEAST_GAIN = 0.003
# Compiles that follow the flags: one with the profile and one with the order.
_LAST_COMPILES = 2


class OutOfTimeError(Exception):
    pass


@dataclass
class Clock:
    limit_s: float
    report: Report
    _began_s: float = field(default_factory=time.monotonic)

    @property
    def left_s(self) -> float:
        return self.limit_s - (time.monotonic() - self._began_s)

    def tick(self) -> None:
        self.report(min(int(self.limit_s - self.left_s), int(self.limit_s)), int(self.limit_s))
        if self.left_s <= 0:
            raise OutOfTimeError


class Climb:
    """`fixed` names the options of the user's jax.jit, which outweigh any flag."""

    def __init__(self, trials: Trials, clock: Clock, fixed: set[str]) -> None:
        self._trials, self._clock, self._fixed = trials, clock, fixed
        self.baseline = self.best = trials.run(())
        self.rows = [Rung(BASELINE, (), self.baseline.result)]
        self.tried: list[Rung] = []

    def run(self, will_reorder: bool) -> None:
        for move in MOVES:
            for change in move((self.baseline if move is maxtext else self.best).result):
                self._try(change, will_reorder)

    def _try(self, change: Change, will_reorder: bool) -> None:
        start = self.baseline if change.from_scratch else self.best
        flags = merged(start.flags, [f for f in change.flags if _name(f) not in self._fixed])
        if flags == start.flags:
            return
        needed_s = (1 + _LAST_COMPILES) * self._trials.longest_s
        try:
            if self._clock.left_s < needed_s and not self._trials.has(flags):
                raise OutOfTimeError
            trial = self._trials.run(flags)
        except (OutOfTimeError, InputError) as error:
            self.tried.append(Rung(change.name, flags, None, remark=why_not(error)))
            return
        if not _is_better(trial, self.best, will_reorder):
            gain = self.best.result.step_time_us / trial.result.step_time_us - 1
            remark = "loses once reordered" * (gain >= _LEAST_GAIN and trial.result.fits)
            self.tried.append(Rung(change.name, flags, trial.result, self.best.result, remark))
            return
        if change.from_scratch:
            self.tried += [replace(row, remark=f"{change.name} win more") for row in self.rows[1:]]
            del self.rows[1:]
        pays_later = start.result.fits and trial.result.step_time_us > start.result.step_time_us
        remark = "wins once reordered" * pays_later
        self.rows.append(Rung(change.name, flags, trial.result, start.result, remark))
        self.best = trial


def why_not(error: Exception) -> str:
    return NO_TIME if isinstance(error, OutOfTimeError) else str(error)[:160]


def merged(earlier: Sequence[str], later: Sequence[str]) -> Flags:
    """Each flag once, with its last value."""
    return tuple({_name(flag): flag for flag in [*earlier, *later]}.values())


def _name(flag: str) -> str:
    return flag.removeprefix("--").partition("=")[0]


def _is_better(new: Trial, old: Trial, will_reorder: bool) -> bool:
    """What counts is the step at the top of the ladder, so flags are judged once reordered."""
    if not (new.result.fits and old.result.fits):
        return new.result.peak_memory_bytes < old.result.peak_memory_bytes
    gain = old.result.step_time_us / new.result.step_time_us - 1
    reordered = old.reordered_us / new.reordered_us - 1 if will_reorder else gain
    return reordered >= _LEAST_GAIN or (reordered >= 0 and gain >= _LEAST_GAIN)
