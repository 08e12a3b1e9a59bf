"""The memory in use on the fullest GPU, against time."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from simulator.execution.timeline import Frame, Timeline
from simulator.scheduling.memory import MemoryUse

# A callee shorter than one of this many parts of the step is drawn flat, at its peak.
_FINEST = 400
_MOST_POINTS = 20_000


def memory_curve(timeline: Timeline, memory: MemoryUse) -> tuple[list[float], list[float]]:
    """Times in µs, and the bytes in use from each until the next."""
    shortest_us = timeline.step_time_us / _FINEST
    computations = timeline.schedule.graph.computations

    @cache
    def live_by_position(name: str) -> list[float]:
        live = np.empty(len(computations[name].ops))
        live[np.asarray(timeline.schedule.orders[name])] = memory.live_bytes[name]
        return [float(each) for each in live]

    @cache
    def peak_of(name: str) -> int:
        return max(memory.live_bytes[name])

    def points(frame: Frame, shift_us: float, held: float) -> Iterator[tuple[float, float]]:
        live = live_by_position(frame.computation)
        for index, step in enumerate(frame.steps):
            yield frame.starts_us[index] + shift_us, held + live[step.position]
            if not step.calls:
                continue
            callees_peak = max(peak_of(name) for name in step.op.calls)
            outside = held + live[step.position] - callees_peak
            for callee, moved_us, repeats in frame.visits[index]:
                if callee.duration_us <= shortest_us:
                    peak = peak_of(callee.computation)
                    yield callee.start_us + shift_us + moved_us, outside + peak
                    continue
                for repeat in range(repeats):
                    later_us = shift_us + moved_us + repeat * callee.duration_us
                    yield from points(callee, later_us, outside)

    rank = next(rank for rank in timeline.ranks if rank.program.entry == memory.program.entry)
    found = list(points(rank.frame, 0.0, 0.0)) or [(0.0, float(memory.total_bytes))]
    # The inputs are there while the GPU waits for its first launch.
    found[0] = 0.0, found[0][1]
    times_us, sizes = np.array([*found, (timeline.step_time_us, found[-1][1])]).T
    if len(sizes) > _MOST_POINTS:
        firsts = np.r_[0 : len(sizes) - 1 : len(sizes) // _MOST_POINTS + 1, len(sizes) - 1]
        times_us, sizes = times_us[firsts], np.maximum.reduceat(sizes, firsts)
    changes = np.r_[True, sizes[1:-1] != sizes[:-2], True]
    return times_us[changes].tolist(), sizes[changes].tolist()
