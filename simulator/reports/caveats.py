"""What a user should know before trusting a timeline.

2.1% of the step's work rests on guessed prices: my_kernel (1.9%), sort (0.2%).
"""

from collections import Counter
from collections.abc import Iterator

from simulator.base.text import some_of
from simulator.base.units import format_bytes
from simulator.execution.timeline import Timeline
from simulator.graph import COMPUTE_STREAM, Collective, Kind
from simulator.scheduling.memory import MemoryUse


def caveats(timeline: Timeline, memory: MemoryUse) -> Iterator[str]:
    yield from _memory(timeline, memory)
    yield from timeline.schedule.graph.notes
    yield from _another_target(timeline)
    yield from _unknown_loops(timeline)
    yield from _branches(timeline)
    yield from _guesses(timeline)
    yield from timeline.prices.notes
    yield from timeline.schedule.notes
    yield from timeline.notes


def _memory(timeline: Timeline, memory: MemoryUse) -> Iterator[str]:
    gpu, limit_bytes = timeline.cluster.gpu, timeline.schedule.memory_limit_bytes
    if memory.total_bytes > gpu.memory_bytes:
        yield (
            f"The step does not fit in memory: it needs {format_bytes(memory.total_bytes)}, and "
            f"one {gpu.name} has {format_bytes(gpu.memory_bytes)}."
        )
    elif limit_bytes is not None and memory.temporary_bytes > limit_bytes:
        yield (
            f"Temporaries reach {format_bytes(memory.temporary_bytes)}, over the scheduler's "
            f"memory limit of {format_bytes(limit_bytes)}. XLA would recompute values to fit, "
            "which is not simulated."
        )


def _another_target(timeline: Timeline) -> Iterator[str]:
    target, gpu = timeline.schedule.graph.compiled_for, timeline.cluster.gpu
    if timeline.schedule.graph.is_for_amd:
        yield (
            f"This module was compiled for an AMD GPU ({target}). lhsim models only NVIDIA's, so "
            f"all of the step is a guess, priced as on {gpu.name} with NCCL."
        )
    elif target and gpu.arch and target != gpu.arch.rstrip("af"):
        yield (
            f"This module was compiled for {target}, and is priced on {gpu.name} ({gpu.arch}). "
            "Set `cluster.gpu` if that is not what you meant."
        )


def _unknown_loops(timeline: Timeline) -> Iterator[str]:
    for computation in timeline.schedule.graph.computations.values():
        for op in computation.callers:
            if op.kind is Kind.LOOP and op.trips is None:
                share = timeline.busiest.time_in(op.calls[0]) / (timeline.step_time_us or 1)
                yield (
                    f'The loop "{op.name}" has no known trip count, so it ran once ({share:.1%} of '
                    "the step). Give its count under `workload.trip_counts`."
                )


def _branches(timeline: Timeline) -> Iterator[str]:
    computations = timeline.schedule.graph.computations.values()
    choices = [op for each in computations for op in each.callers if op.kind is Kind.CONDITIONAL]
    branches = {branch for op in choices for branch in op.calls}
    if time_us := sum(map(timeline.busiest.time_in, sorted(branches))):
        share = _share(min(time_us / timeline.step_time_us, 1.0))
        names = some_of([op.name for op in choices])
        yield f"Each conditional took its costliest branch ({share} of the step): {names}."


def _guesses(timeline: Timeline) -> Iterator[str]:
    totals = timeline.totals
    # `_another_target` says that all of a module for AMD is a guess.
    if not totals.guessed_us or timeline.schedule.graph.is_for_amd:
        return
    gpu = timeline.cluster.gpu
    if not gpu.is_known_architecture:
        what = f"`arch` {gpu.arch}" if gpu.arch else "no `arch`"
        yield (
            f"Times on {gpu.name}, with {what}, are a guess: lhsim knows only NVIDIA's GPUs from "
            "sm_70 to sm_103, with NCCL. Nothing was measured on another maker's, so the error may "
            "exceed the range. `lhsim calibrate` takes your own matmuls and collectives."
        )
    guessed_us: Counter[str] = Counter()
    for span in timeline.busiest.distinct_spans():
        op = span.op
        if span.cost.guessed and (op.kind is Kind.KERNEL or span.stream != COMPUTE_STREAM):
            work = op.work
            sort = work.kind if isinstance(work, Collective) else op.custom_call or op.opcode
            guessed_us[sort] += span.duration_us * span.runs  # type: ignore[assignment]
    work_us = max(totals.work_us, totals.guessed_us)
    parts = [f"{sort} ({_share(time / work_us)})" for sort, time in guessed_us.most_common()]
    yield (
        f"{_share(totals.guessed_share)} of the step's work rests on guessed prices under "
        f"{timeline.prices.model}: {some_of(parts)}."
    )


def _share(share: float) -> str:
    return f"{share:.1%}" if share >= 0.0005 else "under 0.1%"
