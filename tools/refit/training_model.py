"""Fitting the training constants: each run's time as a linear function of them, and the solver.

A step's time is piecewise linear in the constants, so a few short simulations of each run give a
stand-in on which a whole fit takes a second.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from simulator.accuracy.validation.training import Run
from simulator.costs.hardware.model import Hardware, with_overheads
from simulator.costs.hardware.software.training import Constants, constants_for, overhead
from simulator.costs.prices import price_graph
from simulator.execution.engine import execute
from simulator.execution.timeline import Timeline
from simulator.graph import Launcher
from simulator.scenario.settings import Settings
from simulator.scenario.stages import Stages
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.workloads.training.job import Job
from simulator.workloads.training.step import build_step
from simulator.workloads.training.workload import spread_layers

# Each constant's starting value, and the deviation that is believed of it, as a logarithm. A name
# with a dot is a factor on the name before it, for one software stack or GPU.
PRIORS = {
    "matmul": (1.05, 0.05),
    "matmul.ampere": (1.0, 0.05),
    "matmul.blackwell": (1.0, 0.05),
    "matmul.blackwell-1000w": (1.0, 0.08),
    "fp8_matmul": (1.03, 0.05),
    "fp8_matmul.blackwell": (1.0, 0.05),
    "expert_matmul": (1.05, 0.1),
    "attention": (1.05, 0.1),
    "attention.flash": (1.0, 0.1),
    "attention.blackwell": (1.0, 0.1),
    "nvlink": (1.1, 0.15),
    "network": (1.2, 0.15),
    "straggler_spread": (0.01, 0.5),
    "pointwise_traffic": (2.0, 0.35),
    "pointwise_traffic.xla": (1.0, 0.25),
    "pointwise_traffic.torch": (1.0, 0.3),
    "pointwise_traffic.megatron-legacy": (1.0, 0.3),
    "cast_traffic": (1.2, 0.3),
    "cast_traffic.torch": (1.0, 0.4),
    "cast_traffic.xla": (1.0, 0.3),
    "score_traffic": (1.2, 0.2),
    "routing_traffic": (1.4, 0.3),
    "optimizer_traffic": (1.2, 0.15),
    "tp_exposed_share": (0.25, 0.4),
    "host_loop_us": (15_000.0, 0.6),
    "host_module_us": (100.0, 0.4),
    "host_expert_us": (15.0, 0.5),
    "host_routing_us": (1000.0, 0.5),
}
# How far runs scatter around their source, and sources around each other. A source's own offset
# is fitted and then dropped, so that a long table does not outvote a short one.
DENSE_SCATTER, EXPERT_SCATTER, SOURCE_SCATTER = 0.03, 0.08, 0.02
# A longer table counts as so many rows.
_MOST_ROWS = 12
_NUDGE = 0.1
_LEAST_FELT, _LEAST_SOURCES = 0.003, 2
_MOST_STAGES, _MOST_CHUNKS = 2, 2
_FEW_MICROBATCHES, _MORE_MICROBATCHES = 4, 8


@dataclass(frozen=True)
class Linearised:
    run: Run
    job: Job
    constants: Constants
    time_s: float
    # The share of the time that grows with each of the constants.
    shares: tuple[float, ...] = ()

    @property
    def measured_s(self) -> float:
        assert self.run.step_time_s
        return self.run.step_time_s


def constants_of(job: Job, values: Mapping[str, float]) -> Constants:
    return constants_for(values, job.framework.stack, job.attention, job.cluster)


def simulate(job: Job, constants: Constants, settings: Settings, **efficiencies: Any) -> Timeline:
    """As a scenario runs the job, but under these constants."""
    overhead_of = partial(overhead, job.software, constants)
    model = with_overheads(Hardware(**efficiencies), job.cluster, job.software, overhead_of)
    streams = settings.execution.comm_streams
    schedule = _schedule(
        job,
        settings.scheduler.model_dump_json(by_alias=True, exclude_unset=True),
        settings.estimator,
        streams,
    )
    prices = price_graph(schedule.graph, job.cluster, model)
    return execute(schedule, job.cluster, prices, settings.execution)


@lru_cache(maxsize=8)
def _schedule(job: Job, scheduler: str, estimator: str, streams: int) -> Schedule:
    settings = SchedulerSettings.model_validate_json(scheduler)
    return Stages().schedule(build_step(job), job.cluster, settings, estimator, streams)


def linearised(runs: Iterable[Run], values: Mapping[str, float]) -> Iterator[Linearised]:
    """Runs that differ only in what lhsim has no key for are simulated once."""
    known: dict[str, tuple[float, tuple[float, ...]]] = {}
    for run in runs:
        job, key = run.job(), repr(run.scenario.document.data)
        constants = constants_of(job, values)
        if key not in known:
            known[key] = _time_and_shares(job, constants, run.scenario.settings)
        yield Linearised(run, job, constants, *known[key])


def _time_and_shares(
    job: Job, constants: Constants, settings: Settings
) -> tuple[float, tuple[float, ...]]:
    idle, base_us = _without_effect(job, constants), rough_step_us(job, constants, settings)

    def share(name: str) -> float:
        nudged = constants._replace(**{name: getattr(constants, name) * (1 + _NUDGE)})
        return max(rough_step_us(job, nudged, settings) / base_us - 1, 0.0) / _NUDGE

    shares = tuple(0.0 if name in idle else share(name) for name in Constants._fields)
    time_us = base_us if job.plan.pp == 1 else simulate(job, constants, settings).step_time_us
    return time_us / 1e6, shares


def rough_step_us(
    job: Job, constants: Constants, settings: Settings, **efficiencies: float
) -> float:
    """A pipeline's step from two short ones, which tell each microbatch's time from the rest."""
    if job.plan.pp == 1:
        return simulate(job, constants, settings, **efficiencies).step_time_us
    few, more = (shortened(job, count) for count in (_FEW_MICROBATCHES, _MORE_MICROBATCHES))
    # A shortened job has fewer GPUs than its cluster, which prices their collectives all the same.
    few_us, more_us = (
        simulate(j, constants, settings, **efficiencies).step_time_us for j in (few, more)
    )
    turn_us = (more_us - few_us) / (_turns(more) - _turns(few))
    return more_us + turn_us * (_turns(job) - _turns(more))


def _turns(job: Job) -> float:
    return job.microbatches + (job.plan.pp - 1) / job.interleave


def shortened(job: Job, microbatches: int) -> Job:
    """The same work on each GPU, in a pipeline that is quick to simulate."""
    stages, chunks = min(job.plan.pp, _MOST_STAGES), min(job.interleave, _MOST_CHUNKS)
    layers = max(round(job.model.layers / job.plan.pp), 1) * stages
    return replace(
        job,
        model=job.model.model_copy(update={"layers": layers}),
        plan=job.plan.model_copy(update={"pp": stages}),
        interleave=chunks,
        stage_layers=spread_layers(layers, stages * chunks),
        global_batch=job.global_batch // job.microbatches * microbatches,
    )


def _without_effect(job: Job, constants: Constants) -> set[str]:
    absent = {
        "fp8_matmul cast_traffic": not job.is_narrow,
        "expert_matmul routing_traffic host_expert_us host_routing_us": not job.model.is_moe,
        "attention": job.attention == "unfused",
        "score_traffic": job.attention != "unfused",
        "tp_exposed_share": not job.overlap_tp,
        "network": job.cluster.devices <= job.cluster.nvlink_domain,
        "host_loop_us": not constants.host_loop_us,
        "host_module_us": not constants.host_module_us,
        "host_module_us host_expert_us host_routing_us": job.software.launcher != Launcher.PYTHON,
    }
    return {name for names, is_absent in absent.items() if is_absent for name in names.split()}


class StandIn:
    """The rows' times under any values of the constants."""

    def __init__(self, rows: Sequence[Linearised]) -> None:
        places = [(row.job.framework.stack, row.job.attention, row.job.cluster) for row in rows]
        self._places = list(dict.fromkeys(places))
        self._place_of = [self._places.index(place) for place in places]
        self._own = np.array([row.constants for row in rows])
        self._slopes = np.array([row.shares for row in rows]) / np.maximum(self._own, 1e-12)
        self._times_s = np.array([row.time_s for row in rows])

    def times_s(self, values: Mapping[str, float]) -> np.ndarray:
        constants = np.array([constants_for(values, *place) for place in self._places])
        moves = (self._slopes * (constants[self._place_of] - self._own)).sum(axis=1)
        return np.asarray(self._times_s * np.maximum(1 + moves, 0.05))


def sources_of(rows: Sequence[Linearised]) -> dict[str, set[str]]:
    """For each constant, the sources with a run that it moves."""
    stand_in, start = StandIn(rows), {name: prior[0] for name, prior in PRIORS.items()}
    base_s = stand_in.times_s(start)
    return {
        name: {row.run.source for row, move in zip(rows, moves, strict=True) if move > _LEAST_FELT}
        for name, value in start.items()
        for moves in [stand_in.times_s(start | {name: value * (1 + 2 * _NUDGE)}) / base_s - 1]
    }


def _softened(misses: np.ndarray) -> np.ndarray:
    """Squared and summed, these are the soft L1 loss."""
    return np.asarray(misses * np.sqrt(2 / (1 + np.sqrt(1 + misses**2))))


def fit(rows: Sequence[Linearised]) -> dict[str, float]:
    """The most probable constants, under a loss that a stray run cannot dominate."""
    # What only one source feels would hold that source's quirks, so it stays at its prior.
    names = [name for name, felt in sources_of(rows).items() if len(felt) >= _LEAST_SOURCES]
    priors = {name: prior[0] for name, prior in PRIORS.items() if "." not in name}
    start, widths = np.array([PRIORS[name] for name in names]).T
    stand_in = StandIn(rows)
    sources = sorted({row.run.source for row in rows})
    source_of = np.array([sources.index(row.run.source) for row in rows])
    scatter = np.array([EXPERT_SCATTER if r.job.model.is_moe else DENSE_SCATTER for r in rows])
    measured = np.log([row.measured_s for row in rows])
    counts = np.bincount(source_of)[source_of]
    weights = np.sqrt(np.minimum(_MOST_ROWS / counts, 1.0))
    known: dict[bytes, np.ndarray] = {}

    def values_at(x: np.ndarray) -> dict[str, float]:
        moved = start * np.exp(x[: len(names)] * widths)
        return priors | dict(zip(names, moved.tolist(), strict=True))

    def residuals(x: np.ndarray) -> np.ndarray:
        key = x[: len(names)].tobytes()
        if key not in known:
            known[key] = np.log(stand_in.times_s(values_at(x)))
        offsets = x[len(names) :][source_of] * SOURCE_SCATTER
        misses = (known[key] + offsets - measured) / scatter
        # One source may stand far from the rest, and should not move what they share.
        own, of_sources = np.split(x, [len(names)])
        return np.concatenate([weights * _softened(misses), own, _softened(of_sources)])

    best = least_squares(residuals, np.zeros(len(names) + len(sources)), ftol=1e-4).x
    return {name: float(f"{value:.4g}") for name, value in sorted(values_at(best).items())}
