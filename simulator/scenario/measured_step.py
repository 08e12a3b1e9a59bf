"""One timed step from the user's own cluster, and the efficiencies that account for it.

    measured:
      step_time: 7.0 s
      run: {cluster.nodes: 8, workload.global_batch: 128}    # where it differs from the scenario

One number cannot tell slow kernels from a slow network or host. The gap is shared between two of
them, by how much of the step rests on each and how much each varies between clusters. Nor can it
tell a slow cluster from a job that lhsim misjudges, so an unlike job takes only part of it.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, NamedTuple

from simulator.base.errors import InputError
from simulator.base.units import format_us
from simulator.scenario.peak import beyond_peak
from simulator.scenario.scenario import Scenario
from simulator.scenario.settings import MeasuredStep
from simulator.scenario.stages import Stages
from simulator.workloads.workload import Figure, Workload

EFFICIENCIES = ("compute_efficiency", "network_efficiency", "host_efficiency")
# How far clusters differ in each, as logarithms.
_SPREADS = (0.07, 0.2, 0.2)
# How much of one run's error recurs on the same cluster, in the published runs: with another
# model, and with another framework or between dense models and mixtures of experts.
OTHER_MODEL, OTHER_KIND = 0.5, 0.25
# No efficiency moves further than so many times the gap, while another can still close it.
_FURTHEST_GAPS = 2.0
_LEAST_NUDGE, _LEAST_SHARE, _LEAST_PART = 0.05, 1e-3, 0.01
_TOLERANCE = 2e-4
_MOST_TRIALS = 20
# Past the first factor the scenario is likely not the run that was timed; past the second, surely.
_SUSPECT_GAP, _WIDEST_GAP = 1.5, 10.0


class Adjustment(NamedTuple):
    compute_efficiency: float
    network_efficiency: float
    host_efficiency: float
    measured_us: float
    # The timed run's prediction, before the adjustment and after.
    before_us: float
    after_us: float
    # The power to which the efficiencies were raised, for a job unlike the timed one.
    carried_share: float = 1.0

    @property
    def efficiencies(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in EFFICIENCIES}

    def carried(self, share: float) -> "Adjustment":
        raised = {name: value**share for name, value in self.efficiencies.items()}
        return self._replace(**raised, carried_share=share)

    def apply(self, scenario: Scenario) -> Scenario:
        """The scenario under the adjusted truth, with no measurement left to adjust to."""
        return _with_efficiencies(scenario, *self.efficiencies.values())

    def figures(self) -> list[Figure]:
        gap = f"{self.before_us / self.measured_us - 1:+.1%}"
        moved = [f"{name} × {value:.3f}" for name, value in self.efficiencies.items() if value != 1]
        change = " and ".join(moved) or "nothing changes"
        text = f"{format_us(self.measured_us)}; predicted {gap} off, so {change}"
        return [Figure("adjustment", self._asdict(), "adjusted to a measured step", text)]

    def notes(self) -> list[str]:
        notes = []
        if self.carried_share < 1:
            what = "model" if self.carried_share == OTHER_MODEL else "framework or kind of model"
            notes.append(
                f"The timed run is of another {what}, so {self.carried_share:.0%} of its "
                "adjustment is carried over. To force an efficiency, set it under `truth`."
            )
        if abs(math.log(self.before_us / self.measured_us)) > math.log(_SUSPECT_GAP):
            notes.append(
                f"The measured step took {format_us(self.measured_us)} where "
                f"{format_us(self.before_us)} was predicted. So wide a gap usually means that the "
                "scenario differs from the run: check its batch, precision and recomputation."
            )
        if abs(self.after_us / self.measured_us - 1) > 0.01:
            notes.append(
                f"No efficiency brings the measured run nearer than {format_us(self.after_us)}: "
                "the rest is in times that the scenario or the graph states."
            )
        return notes


def carried_share(timed: Workload, wanted: Workload) -> float:
    from simulator.workloads.training.workload import Training

    if not isinstance(timed, Training) or not isinstance(wanted, Training):
        return 1.0
    if (timed.framework, timed.model.is_moe) != (wanted.framework, wanted.model.is_moe):
        return OTHER_KIND
    # A model cut to fewer layers stands for the whole one.
    layers = [(each.model.hidden, each.model.heads, each.model.experts) for each in (timed, wanted)]
    return 1.0 if layers[0] == layers[1] else OTHER_MODEL


def timed_scenario(scenario: Scenario, measured: MeasuredStep) -> Scenario:
    """Overrides that come after the measurement, as a sweep's do, are not part of its run."""
    keys = list(scenario.overrides)
    own = [index for index, key in enumerate(keys) if key.partition(".")[0] == "measured"]
    earlier = {key: scenario.overrides[key] for key in keys[: max(own, default=0)]}
    try:
        base = Scenario.of(scenario.document, earlier | {"measured": None})
        return base.with_overrides(_dotted(measured.run), from_file=True)
    except InputError as error:
        raise InputError(str(error), key=("measured", "run")) from None


def adjusted(scenario: Scenario, stages: Stages) -> tuple[Scenario, Adjustment | None]:
    """The scenario with its truth adjusted to its measured step, if it has one."""
    measured = scenario.settings.measured
    if measured is None:
        return scenario, None
    with scenario.locating_errors():
        timed, time_us = timed_scenario(scenario, measured), measured.step_time_us
        found = stages.once(
            "measured", (timed.settings, time_us), lambda: _adjust(stages, timed, time_us)
        )
        found = found.carried(carried_share(timed.settings.workload, scenario.settings.workload))
        return found.apply(scenario), found


def _adjust(stages: Stages, timed: Scenario, measured_us: float) -> Adjustment:
    try:
        job = stages.job(timed)
    except InputError as error:
        raise InputError(f"in the run that was timed, {error}", key=("measured",)) from None
    timeline = stages.step(timed, job)
    if problem := beyond_peak(measured_us, timeline):
        advice = "Check its unit, and that the scenario is the run you timed."
        raise InputError(f"{problem} {advice}", key=("measured", "step_time"))
    schedule, execution = timeline.schedule, timed.settings.execution

    def step_us(*efficiencies: float) -> float:
        truth = _with_efficiencies(timed, *efficiencies).settings.truth
        return stages.timeline(schedule, job.cluster, truth, execution).step_time_us

    return solve(step_us, measured_us)


def solve(step_us: Callable[[float, float, float], float], measured_us: float) -> Adjustment:
    """`step_us` gives the step under each of the EFFICIENCIES."""
    before_us = step_us(1.0, 1.0, 1.0)
    if not before_us or not 1 / _WIDEST_GAP < before_us / measured_us < _WIDEST_GAP:
        raise InputError(
            f"{format_us(measured_us)} is over {_WIDEST_GAP:.0f} times off the predicted "
            f"{format_us(before_us)}. Check its unit, and that the scenario is the run you timed.",
            key=("measured", "step_time"),
        )
    gap = math.log(before_us / measured_us)
    unchanged = Adjustment(1.0, 1.0, 1.0, measured_us, before_us, before_us)
    if abs(gap) < _TOLERANCE:
        return unchanged
    shares = _shares(step_us, gap)
    pulls = [share * spread**2 for share, spread in zip(shares, _SPREADS, strict=True)]
    # The one that would explain least of the gap stays as it is.
    pulls[min(range(len(pulls)), key=lambda index: pulls[index] * shares[index])] = 0.0
    parts = [pull and max(pull / max(pulls), _LEAST_PART) for pull in pulls]
    found = _along(step_us, unchanged, parts, _FURTHEST_GAPS * gap)
    # Two may not be enough: all three limit the step, or much of its time is stated.
    furthest = math.copysign(2 * math.log(_WIDEST_GAP), gap)
    for evenly in ([float(share > 0) for share in shares], [1.0] * len(shares)):
        if abs(math.log(found.after_us / measured_us)) > 10 * _TOLERANCE:
            found = _along(step_us, unchanged, evenly, furthest)
    return unchanged if found.after_us == before_us else found


def _shares(step_us: Callable[..., float], gap: float) -> list[float]:
    """How much of the measured step rests on each efficiency.

    A faster host helps only until the kernels limit the step, and the reverse. So all three move
    by the gap, and each in turn is left behind.
    """
    move = math.copysign(max(abs(gap), _LEAST_NUDGE), gap)
    rates = [math.exp(move)] * len(EFFICIENCIES)
    moved_us = step_us(*rates)
    left_behind = (step_us(*rates[:index], 1.0, *rates[index + 1 :]) for index in range(len(rates)))
    shares = (math.log(time_us / moved_us) / move for time_us in left_behind)
    return [share if share > _LEAST_SHARE else 0.0 for share in shares]


def _along(
    step_us: Callable[..., float], start: Adjustment, parts: list[float], furthest: float
) -> Adjustment:
    """The efficiencies move by their parts, each up to a logarithm of `furthest`, until it fits."""
    from scipy.optimize import brentq

    @cache
    def at(way: float) -> Adjustment:
        rates = [math.exp(furthest * min(way * part, 1.0)) for part in parts]
        named = dict(zip(EFFICIENCIES, rates, strict=True))
        return start._replace(**named, after_us=step_us(*rates)) if way else start

    def miss(way: float) -> float:
        off = math.log(at(way).after_us / start.measured_us)
        return off if abs(off) > _TOLERANCE else 0.0

    end = 1 / min(filter(None, parts), default=1.0)
    for low, high in ((0.0, 1.0), (1.0, end)):
        if miss(low) * miss(high) <= 0:
            return at(brentq(miss, low, high, maxiter=_MOST_TRIALS, disp=False))
    return at(end)


def _with_efficiencies(scenario: Scenario, *factors: float) -> Scenario:
    truth = scenario.settings.truth
    given = truth if isinstance(truth, Mapping) else {"name": truth}
    named = zip(EFFICIENCIES, factors, strict=True)
    scaled = {name: given.get(name, 1.0) * factor for name, factor in named}
    try:
        return scenario.with_overrides({"measured": None, "truth": {**given, **scaled}})
    except InputError:
        raise InputError(
            "a measured step adjusts the efficiencies of `hardware`, and this truth has none.",
            key=("measured",),
        ) from None


def _dotted(keys: Mapping[str, Any]) -> dict[str, Any]:
    """A section's keys change that section, and a key below that replaces its value whole."""
    dotted: dict[str, Any] = {}
    for key, value in keys.items():
        is_section = "." not in key and isinstance(value, dict)
        dotted |= {f"{key}.{k}": v for k, v in value.items()} if is_section else {key: value}
    return dotted
