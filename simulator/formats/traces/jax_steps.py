"""Where the steps of a JAX profile begin.

A step is what `jax.profiler.StepTraceAnnotation` marks or, without that, one run of the module
that takes longest.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from simulator.formats.traces.events import Event

# Copies between two runs carry the module of the first.
_COPY = re.compile(r"^Mem(cpy|set)|^__amd_rocclr_")


@dataclass
class HostEvents:
    # By correlation id, the thread and the time of a launch.
    launches: dict[int | None, tuple[int, float]] = field(default_factory=dict)
    steps_us: dict[int, float] = field(default_factory=dict)
    # The module, thread and time of each execution.
    runs: list[tuple[str, int, float]] = field(default_factory=list)


def step_starts_us(
    events: Sequence[Event], of_module: Sequence[Event], host: HostEvents
) -> dict[int, float]:
    """By its number, when each step's first op began. `events` are one GPU's, in order."""
    if host.steps_us and (marked := _first_launched(events, host.steps_us, host)):
        return marked
    launches = [host.launches[e.correlation] for e in of_module if e.correlation in host.launches]
    runs_us: dict[int, list[float]] = {}
    for module, thread, start_us in sorted(host.runs, key=lambda run: run[2]):
        if of_module and module == of_module[0].module:
            runs_us.setdefault(thread, []).append(start_us)
    # Every GPU has runs of its own. This one's are those that its launches follow on their thread.
    ours_us = {
        runs_us[thread][place - 1]
        for thread, launch_us in launches
        if (place := bisect_right(runs_us.get(thread, []), launch_us))
    }
    if ours_us:
        return _first_launched(events, dict(enumerate(sorted(ours_us))), host)
    return _repeats(of_module)


def _first_launched(
    events: Sequence[Event], marks_us: Mapping[int, float], host: HostEvents
) -> dict[int, float]:
    numbers = sorted(marks_us, key=marks_us.__getitem__)
    times_us, starts_us = sorted(marks_us.values()), dict[int, float]()
    for event in events:
        launch = host.launches.get(event.correlation)
        if launch and (place := bisect_right(times_us, launch[1])):
            starts_us.setdefault(numbers[place - 1], event.start_us or 0.0)
    return starts_us


def _repeats(events: Sequence[Event]) -> dict[int, float]:
    """With no word from the host: a module ran n times if its kernels fall into n like runs."""
    kernels = [each for each in events if not _COPY.search(each.kernel)]
    # Two streams need not interleave alike each time.
    kernels = [each for each in kernels if each.stream == kernels[0].stream]
    counts = Counter(each.kernel for each in kernels)
    most = math.gcd(*counts.values()) if len(counts) > 1 else 1
    for runs in (runs for runs in range(most, 1, -1) if not most % runs):
        length = len(kernels) // runs
        if all(map(_are_alike, kernels, kernels[length:])):
            return dict(enumerate(each.start_us or 0.0 for each in kernels[::length]))
    return {}


def repeats_in_table(events: Sequence[Event]) -> dict[int, float]:
    """A module names each op once, so n stretches that hold the same ops are n runs of it."""
    counts = Counter(each.hlo_op for each in events)
    runs = math.gcd(*counts.values()) if len(counts) > 1 else 1
    length = len(events) // runs
    stretches = [events[at : at + length] for at in range(0, len(events), length)]
    first, *others = (Counter(each.hlo_op for each in its) for its in stretches)
    if not others or any(each != first for each in others):
        return {}
    return dict(enumerate(its[0].start_us or 0.0 for its in stretches))


def _are_alike(a: Event, b: Event) -> bool:
    """A profile loses some kernels' labels."""
    return a.kernel == b.kernel and (a.hlo_op == b.hlo_op or not a.hlo_op or not b.hlo_op)
