"""Fitting the training constants: each run's time as a linear function of them, and the solver.

A step's time is piecewise linear in the constants, so a few short simulations of each run give a
stand-in on which a whole fit takes a second.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.optimize import least_squares

from simulator.accuracy.validation.training import Run
from simulator.costs.hardware.model import Hardware
from simulator.costs.hardware.software.overhead import InSoftware
from simulator.costs.hardware.software.training import Constants, constants_for, overhead
from simulator.costs.prices import price_graph
from simulator.execution.engine import execute
from simulator.execution.timeline import Timeline
from simulator.scenario.settings import Settings
from simulator.scenario.stages import Stages
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.workloads.training.job import Job
from simulator.workloads.training.step import build_step
from simulator.workloads.training.workload import spread_layers

# Each constant's starting value, and the deviations, as logarithms, that are
# believed of it and of one stack's or GPU generation's own factor on it.
PRIORS = {
    "matmul": (1.03, 0.05, 0.04),
    "fp8_matmul": (1.05, 0.08, 0.04),
    "expert_matmul": (1.1, 0.15, 0.0),
    "attention": (1.05, 0.1, 0.12),
    "nvlink": (1.1, 0.15, 0.1),
    "network": (1.2, 0.2, 0.1),
    "straggler_spread": (0.01, 0.7, 0.0),
    "pointwise_traffic": (1.7, 0.4, 0.3),
    "cast_traffic": (1.0, 0.3, 0.3),
    "score_traffic": (1.0, 0.2, 0.0),
    "routing_traffic": (1.4, 0.3, 0.0),
    "optimizer_traffic": (1.4, 0.3, 0.3),
    "tp_exposed_share": (0.25, 0.4, 0.0),
    "host_op_us": (100.0, 0.3, 0.2),
    "host_step_us": (15_000.0, 0.7, 0.4),
    "host_inner_us": (30.0, 0.5, 0.0),
    "host_expert_us": (15.0, 0.5, 0.0),
    "host_routing_us": (1500.0, 0.5, 0.0),
}
# How far runs scatter around their source, and sources around each other. A source's own offset
# is fitted and then dropped, so that a long table does not outvote a short one.
DENSE_SCATTER, EXPERT_SCATTER, SOURCE_SCATTER = 0.03, 0.08, 0.02
_NUDGE = 0.1
_LEAST_FELT = 0.003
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

    def predict_s(self, values: Mapping[str, float]) -> float:
        moves = zip(self.shares, constants_of(self.job, values), self.constants, strict=True)
        return self.time_s * max(1 + sum(share * (a / b - 1) for share, a, b in moves), 0.05)


def constants_of(job: Job, values: Mapping[str, float]) -> Constants:
    return constants_for(values, job.framework.stack, job.attention, job.cluster)


def simulate(job: Job, constants: Constants, settings: Settings, **efficiencies: Any) -> Timeline:
    """As a scenario runs the job, but under these constants."""
    alone = Hardware(clocks="sustained", **efficiencies)
    model = InSoftware(alone, partial(overhead, job.software, constants))
    streams = settings.execution.comm_streams
    schedule = _schedule(
        job, settings.scheduler.model_dump_json(by_alias=True), settings.estimator, streams
    )
    prices = price_graph(schedule.graph, job.cluster, model)
    return execute(schedule, job.cluster, prices, settings.execution)


@lru_cache(maxsize=8)
def _schedule(job: Job, scheduler: str, estimator: str, streams: int) -> Schedule:
    settings = SchedulerSettings.model_validate_json(scheduler)
    return Stages().schedule(build_step(job), job.cluster, settings, estimator, streams)


def linearised(run: Run, values: Mapping[str, float]) -> Linearised:
    job, settings = run.job(), run.scenario.settings
    constants, idle = constants_of(job, values), _without_effect(job)
    base_us = rough_step_us(job, constants, settings)

    def share(name: str) -> float:
        nudged = constants._replace(**{name: getattr(constants, name) * (1 + _NUDGE)})
        return max(rough_step_us(job, nudged, settings) / base_us - 1, 0.0) / _NUDGE

    shares = tuple(0.0 if name in idle else share(name) for name in Constants._fields)
    return Linearised(
        run, job, constants, simulate(job, constants, settings).step_time_us / 1e6, shares
    )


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


def _without_effect(job: Job) -> set[str]:
    absent = {
        "fp8_matmul cast_traffic": not job.is_narrow,
        "expert_matmul routing_traffic host_expert_us host_routing_us": not job.model.is_moe,
        "attention": job.attention == "unfused",
        "score_traffic": job.attention != "unfused",
        "tp_exposed_share": not job.overlap_tp,
        "network": job.cluster.devices <= job.cluster.nvlink_domain,
        "host_op_us host_step_us host_inner_us": job.framework.compiled,
    }
    return {name for names, is_absent in absent.items() if is_absent for name in names.split()}


class _Asked(dict[str, float]):
    """The priors, with every further factor that is asked for added at 1."""

    def get(self, key: str, default: float = 1.0) -> float:  # type: ignore[override]
        return self.setdefault(key, default)


def _is_felt(name: str, values: Mapping[str, float], rows: Sequence[Linearised]) -> bool:
    nudged = {**values, name: 1 + _NUDGE}
    return any(abs(row.predict_s(nudged) / row.predict_s(values) - 1) > _LEAST_FELT for row in rows)


def _softened(misses: np.ndarray) -> np.ndarray:
    """Squared and summed, these are the soft L1 loss."""
    return np.asarray(misses * np.sqrt(2 / (1 + np.sqrt(1 + misses**2))))


def fit(rows: Sequence[Linearised]) -> dict[str, float]:
    """The most probable constants, under a loss that a stray run cannot dominate."""
    asked = _Asked({name: prior[0] for name, prior in PRIORS.items()})
    for row in rows:
        row.predict_s(asked)
    # A factor that no run feels stays out of the fit, and so at 1.
    names = sorted(name for name in asked if name in PRIORS or _is_felt(name, asked, rows))
    start = np.array([asked[name] for name in names])
    widths = np.array([PRIORS[n.partition(".")[0]][2 if "." in n else 1] for n in names])
    sources = sorted({row.run.source for row in rows})
    source_of = np.array([sources.index(row.run.source) for row in rows])
    scatter = np.array([EXPERT_SCATTER if r.job.model.is_moe else DENSE_SCATTER for r in rows])
    measured = np.log([row.run.step_time_s or math.nan for row in rows])
    is_shared = np.array([name in PRIORS for name in names] + [False] * len(sources))
    known: dict[bytes, np.ndarray] = {}

    def values_at(x: np.ndarray) -> dict[str, float]:
        return dict(zip(names, (start * np.exp(x[: len(names)] * widths)).tolist(), strict=True))

    def residuals(x: np.ndarray) -> np.ndarray:
        key = x[: len(names)].tobytes()
        if key not in known:
            values = values_at(x)
            known[key] = np.log([row.predict_s(values) for row in rows])
        offsets = x[len(names) :][source_of] * SOURCE_SCATTER
        misses = (known[key] + offsets - measured) / scatter
        # One stack or source may stand far from the rest, and should not move what they share.
        return np.concatenate([_softened(misses), np.where(is_shared, x, _softened(x))])

    best = least_squares(residuals, np.zeros(len(names) + len(sources)), ftol=1e-4).x
    return {name: float(f"{value:.4g}") for name, value in values_at(best).items()}
