"""Which of a trace's steps is replayed. A step holds the GPU ops that were launched in it."""

import math
import re
import statistics
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from simulator.base.errors import InputError, unknown
from simulator.base.text import some_of
from simulator.base.units import format_us
from simulator.formats.traces.recording import Activity, Recording

StepChoice = int | Literal["all"] | None

# Lightning puts "[pl][profile]" before it.
STEP_NAME = re.compile(r"(?:\[\w+\])*ProfilerStep#(\d{1,9})$", re.ASCII)
# A step with under this share of the usual number of ops may have been cut off by the profiler.
_WHOLE = 0.9
_NOTABLE = 0.02
# So many ops in a row tell that two steps begin or end alike.
_EDGE = 3
_UNMARKED = (
    "The trace marks no steps, so every time is for the whole trace, however many steps it holds."
)


class _Extent(NamedTuple):
    names: list[str]
    start_us: float
    span_us: float

    @property
    def ops(self) -> int:
        return len(self.names)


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
            return _if_not_one_step(recordings, first)
        whole = _whole(extents)
        step = statistics.median_low((extents[n].span_us, n) for n in whole)[1]
        notes = [_about(step, extents, whole, recordings[0].step_sign)]
    for each in recordings:
        if step not in each.steps:
            advice = "Or give `all`." if each.steps else "This trace marks no steps."
            raise InputError(unknown("step", step, map(str, each.steps), advice), key=("step",))
        each.keep_step(step)
        if not each.activities:
            raise InputError(f"step {step} holds no GPU ops. Choose another.", key=("step",))
    return notes or _if_longer_on_host(recordings, step)


def _extents(recording: Recording) -> dict[int, _Extent]:
    """Of the steps that hold GPU ops, in their order."""
    issued_us, found = [each.issued_us for each in recording.activities], {}
    for number, (from_us, to_us) in sorted(recording.steps.items(), key=lambda pair: pair[1]):
        its = recording.activities[bisect_left(issued_us, from_us) : bisect_left(issued_us, to_us)]
        if its:
            start_us = min(each.start_us for each in its)
            found[number] = _Extent([each.name for each in its], start_us, _span_us(its))
    return found


def _span_us(activities: Sequence[Activity]) -> float:
    return max(each.end_us for each in activities) - min(each.start_us for each in activities)


def _whole(extents: Mapping[int, _Extent]) -> list[int]:
    """Two steps have no usual size, so the larger may as well be a warm-up.

    The profiler cuts off the first one's beginning or the last one's end, and that shows.
    """
    if len(extents) == 2:
        first, last = extents.values()
        edge = slice(_EDGE) if first.ops < last.ops else slice(-_EDGE, None)
        if first.names[edge] == last.names[edge]:
            return list(extents)
    usual = statistics.median_high(each.ops for each in extents.values())
    return [n for n, each in extents.items() if each.ops >= _WHOLE * usual]


def _about(step: int, extents: Mapping[int, _Extent], whole: Sequence[int], sign: str) -> str:
    spans_us = [each.span_us for each in extents.values()]
    starts_us = [each.start_us for each in extents.values()]
    period_us = statistics.median(map(float.__sub__, starts_us[1:], starts_us))
    differs = abs(period_us - extents[step].span_us) > _NOTABLE * period_us
    short = sorted(extents.keys() - whole)
    passed = some_of([f"step {n} with {extents[n].ops:,}" for n in short]) if short else ""
    which = {1: "", 2: ", the shorter"}.get(len(whole), ", the median")
    return (
        f"The trace holds {len(extents):,} steps ({some_of(list(map(str, extents)))})"
        + f", going by {sign}" * bool(sign)
        + f". Their GPU ops span {format_us(min(spans_us))} to {format_us(max(spans_us))}"
        + f", and a step begins every {format_us(period_us)}" * differs
        + f". This is step {step}{which}"
        + f", with {extents[step].ops:,} ops. Passed over as if cut short: {passed}" * bool(short)
        + ". `workload.step` takes another, or `all`."
    )


def _if_not_one_step(recordings: Sequence[Recording], extents: Mapping[int, _Extent]) -> list[str]:
    """`extents` are the first rank's."""
    if not extents:
        return [] if recordings[0].is_dataflow else [_UNMARKED]
    step, extent = next(iter(extents.items()))
    if len(extents) > 1:
        return ["These ranks do not mark the same steps, so every time is for the whole trace."]
    if extent.span_us >= (1 - _NOTABLE) * _span_us(recordings[0].activities):
        return _if_longer_on_host(recordings, step)
    return [
        f"The trace also holds GPU ops from outside its step {step}, and every time is for all of "
        f"them. `--set workload.step={step}` takes that step's {format_us(extent.span_us)} alone."
    ]


def _if_longer_on_host(recordings: Sequence[Recording], step: int) -> list[str]:
    marked = [each for each in recordings if step in each.steps]
    span_us = max(_span_us(each.activities) for each in marked)
    host_us = min(each.steps[step][1] - each.steps[step][0] for each in marked)
    if math.isinf(host_us) or host_us - span_us <= _NOTABLE * host_us:
        return []
    return [
        f"Step {step} lasts {format_us(host_us)} on the host, but its GPU ops span "
        f"{format_us(span_us)}. Every time is for that span, and leaves out what comes before or "
        "after it, such as a wait for data."
    ]
