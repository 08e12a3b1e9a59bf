"""What the profiles of steps on a real GPU say of single kernels, and of late starts."""

import statistics
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from simulator.accuracy.validation.gpu import Run
from simulator.costs.hardware import Hardware, stored
from simulator.costs.hardware.kernels.fusion import time_fusion
from simulator.costs.hardware.step_constants import FusionConstants
from simulator.costs.prices import price_op
from simulator.execution.steps import Step
from simulator.execution.timeline import Timeline
from simulator.formats.traces import matching
from simulator.formats.traces.jax_profile import read_jax_profile
from simulator.graph import Attention, Collective, Kernel, Kind, Matmul, Op, Work
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

# A collective that begins this long after its matmul did has lost the race.
_LATE_US = 25.0
_PRIOR, _ERROR = 1.0, 0.15


class Fusion(NamedTuple):
    work: Kernel
    time_us: float
    # Its share of the step.
    share: float


class Profiled(NamedTuple):
    program: str
    gpu: Gpu
    clock_mhz: float
    # Those that ran with no collective beside them.
    fusions: list[Fusion]
    # For each async collective issued just before a large matmul, whether it began late.
    races: list[bool]
    # Its matmuls' time, and its attention's, over what they would be guessed at if opaque.
    over_guesses: list[float]


def read_profile(run: Run, timeline: Timeline) -> Profiled:
    graph = timeline.schedule.graph
    profile = read_jax_profile(Path(run.row.table.path).parent / run.row.text("profile"))
    runs = matching.match_ops(graph, profile.of_module(graph.name)[0])
    by_op = defaultdict(list)
    for each in sorted(runs, key=lambda each: _span(each)[0]):
        by_op[each.computation, each.position].append(each)
    works = {key: graph.computations[key[0]].ops[key[1]].work for key in by_op}
    busy = sorted(
        _span(r) for key in by_op if isinstance(works[key], Collective) for r in by_op[key]
    )
    executions = graph.executions(graph.programs[0])
    times_us, counts = defaultdict[Kernel, list[float]](list), Counter[Kernel]()
    for key, work in works.items():
        if isinstance(work, Kernel) and work.fusion and not work.opaque and not work.tensor_dtype:
            counts[work] += executions[key[0]]
            times_us[work] += [each.time_us for each in by_op[key] if _is_alone(each, busy)]
    fusions = [
        Fusion(work, median := statistics.median(its), median * counts[work] / run.step_us)
        for work, its in times_us.items()
        if its
    ]
    races = []
    for frame_steps, name in _racing(timeline):
        start, rival = (by_op[name, step.position] for step in frame_steps)
        if len(start) == len(rival):
            races += [
                _span(a)[0] > _span(b)[0] + _LATE_US for a, b in zip(start, rival, strict=True)
            ]
    timed = [(works[key], each.time_us) for key, its in by_op.items() for each in its]
    guesses = list(_over_guesses(timed, timeline.cluster))
    clock_mhz = run.row.number("clock_mhz")
    return Profiled(run.program, timeline.cluster.gpu, clock_mhz, fusions, races, guesses)


def _over_guesses(timed: Sequence[tuple[Work | None, float]], cluster: Cluster) -> Iterator[float]:
    """A library's kernels stand for the custom ones, of which none was timed."""
    model = Hardware()

    def guess_us(work: Matmul | Attention) -> float:
        opaque = Op("", Kind.KERNEL, work=Kernel(work.moved_bytes, opaque=True))
        return price_op(opaque, cluster, model).time_us

    known = [(work, us) for work, us in timed if isinstance(work, Matmul | Attention)]
    for kind in (Matmul, Attention):
        if own := [(work, us) for work, us in known if isinstance(work, kind)]:
            yield sum(us for _, us in own) / sum(guess_us(work) for work, _ in own)


def _racing(timeline: Timeline) -> list[tuple[tuple[Step, Step], str]]:
    """Each start that the engine delays, with the kernel that follows it."""
    found, frames = {}, [timeline.busiest.frame]
    for frame in frames:
        frames += {visit.frame for visits in frame.visits.values() for visit in visits} - {*frames}
        for step, following in zip(frame.steps, frame.steps[1:], strict=False):
            if step.delay_us > _LATE_US:
                found[frame.computation, step.position] = (step, following), frame.computation
    return list(found.values())


def _span(run: matching.Run) -> tuple[float, float]:
    first, last = run.events[0], run.events[-1]
    return first.start_us or 0.0, (last.start_us or 0.0) + last.time_us


def _is_alone(run: matching.Run, busy: Sequence[tuple[float, float]]) -> bool:
    start_us, end_us = _span(run)
    before = bisect(busy, (end_us,))
    return not before or busy[before - 1][1] < start_us


def race_odds(profiles: Sequence[Profiled]) -> float:
    return statistics.fmean(is_late for each in profiles for is_late in each.races)


def fit_fusions(profiles: Sequence[Profiled]) -> FusionConstants:
    """Each kernel counts by its share of its step, and each program once."""
    programs = [each.program for each in profiles]
    rows, weights = [], []
    for each in profiles:
        gpu = each.gpu
        efficiency = stored.load(stored.constants_path(gpu.name))["stream_efficiency"]
        rates = gpu.sms * each.clock_mhz, gpu.memory_bytes_per_s / 1e6 * efficiency, gpu.l2_bytes
        for fusion in (fusion for fusion in each.fusions if fusion.share > 1e-4):
            rows.append((fusion, rates))
            weights.append(100 * fusion.share / programs.count(each.program))
    start, roots = np.log(FusionConstants()), np.sqrt(weights)

    def residuals(logs: np.ndarray) -> np.ndarray:
        c = FusionConstants(*np.exp(logs).tolist())
        ratios = [
            time_fusion(each.work, each.work.fusion, *rates, c).time_us / each.time_us
            for each, rates in rows
            if each.work.fusion
        ]
        return np.concatenate([np.log(ratios) * roots / _ERROR, (logs - start) / _PRIOR])

    return FusionConstants(*np.exp(least_squares(residuals, start, loss="soft_l1").x).tolist())
