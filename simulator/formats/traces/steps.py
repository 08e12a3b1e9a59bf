"""Which of a trace's steps is replayed. A step holds the GPU ops that were launched in it."""

import re
import statistics
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from simulator.base.errors import InputError, unknown
from simulator.base.text import some_of
from simulator.base.units import format_us
from simulator.formats.traces.recording import Recording

StepChoice = int | Literal["all"] | None

STEP_NAME = re.compile(r"ProfilerStep#(\d{1,9})$", re.ASCII)
# A step with under this share of the usual number of ops was cut off by the profiler.
_WHOLE = 0.9
_NOTABLE = 0.02


class _Extent(NamedTuple):
    ops: int
    start_us: float
    span_us: float


def from_starts(starts_us: Mapping[int, float]) -> dict[int, tuple[float, float]]:
    """Steps that each last until the next begins."""
    ordered = sorted(starts_us.items(), key=lambda pair: pair[1])
    ends_us = [start_us for _, start_us in ordered[1:]] + [float("inf")]
    return {n: (start_us, end_us) for (n, start_us), end_us in zip(ordered, ends_us, strict=False)}


def select_step(recordings: Sequence[Recording], step: StepChoice) -> list[str]:
    """Cut the recordings down to that step, by default the median one. Returns what to tell."""
    if step == "all":
        return []
    notes = []
    if step is None:
        first, *others = map(_extents, recordings)
        extents = {n: each for n, each in first.items() if all(n in its for its in others)}
        if len(extents) < 2:
            return _if_more_than_a_step(recordings[0], first)
        step = _median(extents)
        notes = [_about(step, extents)]
    for each in recordings:
        if step not in each.steps:
            advice = "Or give `all`." if each.steps else "This trace marks no steps."
            raise InputError(unknown("step", step, map(str, each.steps), advice), key=("step",))
        each.keep_step(step)
        if not each.activities:
            raise InputError(f"step {step} holds no GPU ops. Choose another.", key=("step",))
    return notes


def _extents(recording: Recording) -> dict[int, _Extent]:
    """Of the steps that hold GPU ops, in their order."""
    issued_us, found = [each.issued_us for each in recording.activities], {}
    for number, (from_us, to_us) in sorted(recording.steps.items(), key=lambda pair: pair[1]):
        its = recording.activities[bisect_left(issued_us, from_us) : bisect_left(issued_us, to_us)]
        if its:
            start_us = min(each.start_us for each in its)
            found[number] = _Extent(len(its), start_us, max(a.end_us for a in its) - start_us)
    return found


def _median(extents: Mapping[int, _Extent]) -> int:
    usual = statistics.median_high(each.ops for each in extents.values())
    whole = [(each.span_us, n) for n, each in extents.items() if each.ops >= _WHOLE * usual]
    return statistics.median_low(whole)[1]


def _about(step: int, extents: Mapping[int, _Extent]) -> str:
    spans_us = [each.span_us for each in extents.values()]
    starts_us = [each.start_us for each in extents.values()]
    period_us = statistics.median(map(float.__sub__, starts_us[1:], starts_us))
    differs = abs(period_us - extents[step].span_us) > _NOTABLE * period_us
    return (
        f"The trace holds {len(extents):,} steps ({some_of(list(map(str, extents)))}), whose GPU "
        f"ops span {format_us(min(spans_us))} to {format_us(max(spans_us))}"
        + f", and a step begins every {format_us(period_us)}" * differs
        + f". This is step {step}, the median. `workload.step` takes another, or `all`."
    )


def _if_more_than_a_step(recording: Recording, extents: Mapping[int, _Extent]) -> list[str]:
    if not extents:
        return []
    activities, (step, extent) = recording.activities, next(iter(extents.items()))
    if len(extents) > 1:
        return ["These ranks do not mark the same steps, so every time is for the whole trace."]
    span_us = max(each.end_us for each in activities) - min(each.start_us for each in activities)
    if extent.span_us >= (1 - _NOTABLE) * span_us:
        return []
    return [
        f"The trace also holds GPU ops from outside its step {step}, and every time is for all of "
        f"them. `--set workload.step={step}` takes that step's {format_us(extent.span_us)} alone."
    ]
