"""Refits models/hardware/steps.yaml to programs timed on a real GPU.

    python -m tools.refit.steps ../shared/data/gpu/runs.csv

The fusions' constants are fitted to single kernels in the profiles, the odds of a late start are
counted there, and the rest is fitted to whole steps. It prints the errors with each program left
out of all three, and writes them to models/hardware/errors.yaml.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import yaml
from pydantic import PrivateAttr
from scipy.optimize import least_squares

from simulator.accuracy.validation.gpu import (
    Run,
    baselines,
    figures_of,
    read_runs,
    with_gains,
)
from simulator.accuracy.validation.result import Check
from simulator.base.collector import collector_paused
from simulator.base.files import write_text
from simulator.costs.hardware.model import Hardware
from simulator.costs.hardware.step_constants import (
    PATH,
    PowerConstants,
    RuntimeConstants,
    StepConstants,
)
from simulator.costs.prices import price_graph
from simulator.execution.engine import execute
from simulator.scenario.ranges import COMPILED, OPAQUE
from simulator.scenario.stages import Stages
from tools.refit.errors import summary, write_errors
from tools.refit.steps_profiles import Profiled, fit_fusions, race_odds, read_profile

_HEADER = """\
# Written by `python -m tools.refit.steps`.
# simulator/costs/hardware/step_constants.py says what each constant means.
# gain_error holds 80% of the orders' measured gains less their held-out predictions.
version: 1
source: this project's programs, timed on one H100 SXM with JAX 0.11.2
"""
_START = np.log([*PowerConstants(), *RuntimeConstants()[:-1]])
# What counts as one deviation: of a constant from its start, of a step, a gain, watts and a clock.
_PRIOR, _STEP, _GAIN, _WATTS, _CLOCK = 0.25, 0.02, 0.01, 0.05, 0.08
_ROUNDS, _NUDGE = 2, 0.03


class Trial(Hardware):
    _constants: StepConstants = PrivateAttr()

    def step_constants(self) -> StepConstants:
        return self._constants


class Timed:
    def __init__(self, run: Run) -> None:
        stages, scenario = Stages(), run.scenario()
        timeline = stages.step(scenario)
        self.run, self.schedule, self.cluster = run, timeline.schedule, timeline.cluster
        self.profile: Profiled = read_profile(run, timeline)
        self.measured = np.log([run.step_us, *map(run.row.number, ("watts", "clock_mhz"))])

    def misses(self, model: Hardware) -> np.ndarray:
        """ln(predicted ÷ measured) of its step, its watts and its clock."""
        prices = price_graph(self.schedule.graph, self.cluster, model)
        timeline = execute(self.schedule, self.cluster, prices)
        assert prices.machine.power and timeline.mean_watts
        mhz = timeline.clock * prices.machine.power.usual_mhz
        return np.log([timeline.step_time_us, timeline.mean_watts, mhz]) - self.measured


def from_profiles(runs: Sequence[Timed]) -> StepConstants:
    profiles = [each.profile for each in runs]
    return StepConstants(
        fit_fusions(profiles), runtime=RuntimeConstants(race_odds=race_odds(profiles))
    )


def with_logs(constants: StepConstants, logs: np.ndarray) -> StepConstants:
    values, count = np.exp(logs).tolist(), len(PowerConstants._fields)
    runtime = RuntimeConstants._make([*values[count:], constants.runtime.race_odds])
    return constants._replace(power=PowerConstants(*values[:count]), runtime=runtime)


def misses(runs: Sequence[Timed], constants: StepConstants) -> np.ndarray:
    model = Trial()
    model._constants = constants
    return np.array([each.misses(model) for each in runs])


def solve(
    runs: Sequence[Timed], logs: np.ndarray, at: np.ndarray, slopes: np.ndarray
) -> np.ndarray:
    """With the misses taken as linear in the constants' logarithms, around `logs`."""
    over = baselines([each.run for each in runs])
    programs = [each.run.program for each in runs]
    # A program's orders share their kernels, so together they count as fewer rows.
    weights = np.array([programs.count(each) ** -0.5 for each in programs])

    def residuals(trial: np.ndarray) -> np.ndarray:
        now = at + slopes @ (trial - logs)
        rows = now / (_STEP, _WATTS, _CLOCK) * weights[:, None]
        gains = (now[:, 0] - now[over, 0]) / _GAIN
        return np.concatenate([rows.ravel(), gains, (trial - _START) / _PRIOR])

    return np.array(least_squares(residuals, logs, loss="soft_l1").x)


def refit(path: str) -> str:
    runs = [Timed(run) for run in read_runs(path)]
    constants, logs = from_profiles(runs), _START
    for _ in range(_ROUNDS):
        around, at = logs, misses(runs, with_logs(constants, logs))
        nudged = (with_logs(constants, logs + nudge) for nudge in _NUDGE * np.eye(len(logs)))
        slopes = np.stack([(misses(runs, each) - at) / _NUDGE for each in nudged], axis=-1)
        logs = solve(runs, around, at, slopes)
    held_out = np.zeros_like(at)
    for program in dict.fromkeys(each.run.program for each in runs):
        is_out = np.array([each.run.program == program for each in runs])
        kept, out = ([runs[i] for i in np.flatnonzero(which)] for which in (~is_out, is_out))
        fold = solve(kept, around, at[~is_out], slopes[~is_out])
        held_out[is_out] = misses(out, with_logs(from_profiles(kept), fold))
    data = {
        name: {key: float(f"{value:.4g}") for key, value in group._asdict().items()}
        for name, group in with_logs(constants, logs)._asdict().items()
    }
    over = np.array(baselines([each.run for each in runs]))
    shortfalls = (held_out[:, 0] - held_out[over, 0])[over != np.arange(len(runs))]
    data["gain_error"] = {
        key: round(float(np.quantile(shortfalls, share)), 4)
        for key, share in (("low", 0.1), ("high", 0.9))
    }
    write_text(PATH, _HEADER + yaml.safe_dump(data, sort_keys=False))
    steps = zip((each.run.program for each in runs), np.exp(-held_out[:, 0]), strict=True)
    guesses = ((each.run.program, ratio) for each in runs for ratio in each.profile.over_guesses)
    write_errors({COMPILED: summary(steps), OPAQUE: summary(guesses)})
    return _report([each.run for each in runs], np.expm1(held_out))


def _report(runs: Sequence[Run], errors: np.ndarray) -> str:
    checks = [
        Check(
            "",
            run.step_us * (1 + step),
            run.step_us,
            "",
            {"order": run.order, "watts_error": watts},
        )
        for run, (step, watts, _) in zip(runs, errors.tolist(), strict=True)
    ]
    checks = list(with_gains(runs, checks))
    lines = [
        "| program | order | step | watts | clock | gain | measured |",
        "|---|---|" + "--:|" * 5,
    ]
    for run, check, row in zip(runs, checks, errors, strict=True):
        gains = (check.extra[key] for key in ("predicted_gain", "measured_gain"))
        cells = ["" if each is None else f"{each:+.1%}" for each in (*row, *gains)]
        lines.append(f"| {' | '.join([run.program, run.order, *cells])} |")
    figures: dict[str, Any] = figures_of(checks)
    return "\n".join([*lines, "", yaml.safe_dump(figures, sort_keys=False)])


if __name__ == "__main__":
    with collector_paused():
        print(refit(sys.argv[1]))
