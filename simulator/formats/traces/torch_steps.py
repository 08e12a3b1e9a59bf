"""Where the steps of a PyTorch trace begin and end, by the best sign that it holds.

Those are, in this order: several `ProfilerStep#N`, the optimizer's steps, and a range of the user's
own that repeats. One `ProfilerStep` alone may hold many, if `profiler.step()` is never called.
"""

import re
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from simulator.formats.traces.recording import Activity
from simulator.formats.traces.steps import STEP_NAME, from_starts

Steps = dict[int, tuple[float, float]]

# Ranges that repeat inside a step.
_PART_OF_A_STEP = re.compile(r"layer|block|micro|chunk|^(nccl|gloo):|^Optimizer\.", re.IGNORECASE)
# The share of the GPU's time that steps must hold, and of their kernels that two must share.
_MOST = 0.9


class Range(NamedTuple):
    name: str
    start_us: float
    end_us: float


def find_steps(
    annotations: Sequence[Range],
    ops: Sequence[Range],
    on_gpu: Sequence[Range],
    activities: Sequence[Activity],
) -> tuple[Steps, str]:
    """With the sign that told them, unless the profiler marked them."""
    ranges = [*annotations, *ops]
    marked = _marked(ranges) or _by_launch(_marked(on_gpu), activities)
    if len(marked) > 1:
        return marked, ""
    ends_us = optimizer_ends_us(ranges)
    first = min(marked, default=0)
    if len(ends_us) == 1:
        return marked or {0: (float("-inf"), ends_us[0])}, ""
    if ends_us:
        steps = from_starts(dict(enumerate([float("-inf"), *ends_us[:-1]], first)))
        # One step of a GAN has two optimizers, each after a backward pass of its own.
        if marked and not _two_are_alike(steps, activities):
            return marked, ""
        return steps, "the optimizer's steps"
    if repeats := _repeated(annotations, activities):
        steps = from_starts({n: each.start_us for n, each in enumerate(repeats, first)})
        return steps, f'the ranges like "{repeats[0].name[:60]}"'
    return marked, ""


def _marked(ranges: Sequence[Range]) -> Steps:
    steps: Steps = {}
    for each in ranges:
        if match := STEP_NAME.match(each.name):
            # The GPU's copy of a mark comes once for each stream.
            start_us, end_us = steps.get(int(match[1]), (each.start_us, each.end_us))
            steps[int(match[1])] = min(start_us, each.start_us), max(end_us, each.end_us)
    return steps


def _by_launch(on_gpu: Steps, activities: Sequence[Activity]) -> Steps:
    """Steps on the GPU's clock, as the times at which their first ops were launched."""
    by_start = sorted(activities, key=lambda each: each.start_us) if on_gpu else []
    starts_us = [each.start_us for each in by_start]
    places = {number: bisect_left(starts_us, start_us) for number, (start_us, _) in on_gpu.items()}
    return from_starts(
        {n: by_start[at].issued_us for n, at in places.items() if at < len(by_start)}
    )


def optimizer_ends_us(ranges: Sequence[Range]) -> list[float]:
    """Of the last optimizer after each backward pass."""
    ends_us, has_gradients = list[float](), False
    for each in sorted(ranges, key=lambda each: each.start_us):
        has_gradients |= each.name.startswith("autograd::engine")
        if each.name.startswith("Optimizer.step#") and (has_gradients or ends_us):
            ends_us[len(ends_us) - (not has_gradients) :] = [each.end_us]
            has_gradients = False
    return ends_us


def _two_are_alike(steps: Steps, activities: Sequence[Activity]) -> bool:
    issued_us = [each.issued_us for each in activities]
    kernels = [
        Counter(a.name for a in activities[bisect_left(issued_us, lo) : bisect_left(issued_us, hi)])
        for lo, hi in steps.values()
    ]
    return any((a & b).total() > _MOST * max(a.total(), b.total()) for a, b in pairwise(kernels))


def _repeated(annotations: Sequence[Range], activities: Sequence[Activity]) -> list[Range]:
    """The outermost ranges of one name, but for its numbers, that launch nearly all the work."""
    by_name: dict[str, list[Range]] = defaultdict(list)
    for each in sorted(annotations, key=lambda each: (each.start_us, -each.end_us)):
        its = by_name[re.sub(r"\d+", "", each.name)]
        if not its or each.start_us >= its[-1].end_us:
            its.append(each)
    issued_us = [each.issued_us for each in activities]
    sums_us = [0.0, *accumulate(each.time_us for each in activities)]

    def launched_us(each: Range) -> float:
        first, last = (bisect_left(issued_us, at_us) for at_us in (each.start_us, each.end_us))
        return sums_us[last] - sums_us[first]

    found = [
        busy
        for name, its in by_name.items()
        if not _PART_OF_A_STEP.search(name)
        and len(busy := list(filter(launched_us, its))) > 1
        and sum(map(launched_us, busy)) >= _MOST * sums_us[-1]
    ]
    return min(found, key=len, default=[])
