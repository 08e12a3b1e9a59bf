"""Recordings, of one rank or of all, as a graph."""

from collections.abc import Mapping, Sequence
from typing import Any

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.text import counted, some_of
from simulator.formats.traces.dataflow import run_dataflow
from simulator.formats.traces.lowering import PAUSE_US, Lowering
from simulator.formats.traces.origin import measured_on
from simulator.formats.traces.ranks import collective_of, meet
from simulator.formats.traces.recording import Activity, Communication, Recording
from simulator.formats.traces.steps import StepChoice, select_step
from simulator.graph import Computation, Graph, Op, Program, Stage
from simulator.graph.recorded import Part, is_buffered_recv, part_of
from simulator.hardware.cluster import Cluster

# Pauses below this share of the span are not worth a warning.
_NOTABLE = 0.01


def assemble(
    name: str, recordings: Sequence[Recording], step: StepChoice, cluster_keys: Mapping[str, Any]
) -> Graph:
    """`recordings` are in the order of their ranks."""
    first = recordings[0]
    notes = list(dict.fromkeys(note for each in recordings for note in each.notes))
    notes += _flaws(recordings)
    world_size = first.world_size
    if len(recordings) > 1 and [each.rank for each in recordings] == list(range(len(recordings))):
        world_size = world_size or len(recordings)
    least = max(_least_ranks(each) for each in recordings)
    if max(world_size or 0, least) > limits.MAX_RANKS:
        raise InputError(f"the trace names over {limits.MAX_RANKS:,} ranks.")
    keys, assumed = measured_on(first.device, world_size, least, cluster_keys)
    world_size = int(keys["nodes"]) * int(keys["gpus_per_node"])
    if 1 < len(recordings) < world_size:
        notes.append(
            f"Only {len(recordings):,} of {world_size:,} ranks have a trace here, so rank "
            f"{first.rank or 0} stands for all."
        )
        recordings = [first]
    notes += select_step(recordings, step)
    if sum(len(each.activities) for each in recordings) > limits.MAX_OPS:
        raise InputError(f"the trace holds over {limits.MAX_OPS:,} ops. Record fewer steps.")
    if len({each.is_dataflow for each in recordings}) > 1:
        raise InputError("some of these traces are recorded and others generated. Keep one kind.")
    if first.is_dataflow:
        notes += run_dataflow(recordings, Cluster(**keys))
    if not any(a.time_us for each in recordings for a in each.activities):
        raise InputError("this trace's GPU ops take no time, so there is no step to replay.")
    computations = _computations(recordings, world_size, notes)
    ranks = [range(world_size)] if len(recordings) == 1 else [[r] for r in range(world_size)]
    return Graph(
        name,
        {each.name: each for each in computations},
        tuple(Program(each.name, its) for each, its in zip(computations, ranks, strict=True)),
        Stage.FINAL,
        notes=(*notes, *assumed, "A trace shows no buffers, so its memory is not simulated."),
        measured_on=keys,
    )


def _flaws(recordings: Sequence[Recording]) -> list[str]:
    names: dict[str, dict[str, None]] = {}
    for recording in recordings:
        for flaw, its in recording.flaws.items():
            names.setdefault(flaw, {}).update(dict.fromkeys(f'"{name[:60]}"' for name in its))
    return [f"{flaw}: {some_of(list(its))}." for flaw, its in names.items()]


def _least_ranks(recording: Recording) -> int:
    said = {each.work for each in recording.activities if isinstance(each.work, Communication)}
    highest = (max(each.ranks[-1:] or [int(recording.world_size != 1)]) for each in said)
    peers = (each.peer or 0 for each in said)
    return max(recording.rank or 0, recording.gpus_seen - 1, *highest, *peers) + 1


def _computations(
    recordings: Sequence[Recording], world_size: int, notes: list[str]
) -> list[Computation]:
    joined = len(recordings) > 1
    meetings = meet(recordings) if joined else []
    met = {each for meeting in meetings for each in meeting.values()}
    if recordings[0].has_clock:
        start_us = min(a.start_us for each in recordings for a in each.activities)
        for each in recordings:
            each.shift(-start_us)
    lowered, unmatched = [], list[Activity]()
    for each in recordings:
        said = {a: a.work for a in each.activities if isinstance(a.work, Communication)}
        unmatched += [a for a in said if joined and a not in met]
        collectives = {
            activity: collective_of(work, each.rank or 0, world_size)
            for activity, work in said.items()
            if activity in met or not joined
        }
        lowered.append(Lowering(each, collectives, joined))
    for meeting in meetings:
        places = [(lowered[rank].ops, lowered[rank].positions[a]) for rank, a in meeting.items()]
        time_us = _common_time_us([ops[at] for ops, at in places])
        for ops, at in places:
            ops[at] = ops[at]._replace(given_us=0.0 if is_buffered_recv(ops[at]) else time_us)
    notes += _what_is_frozen(recordings, lowered, unmatched)
    return [
        Computation(f"rank {each.rank or 0}", tuple(its.ops), len(its.ops) - 1)
        for each, its in zip(recordings, lowered, strict=True)
    ]


def _common_time_us(ends: Sequence[Op]) -> float | None:
    """That of the rank that came last, which is the shortest; or that of a buffered send."""
    timed = [(is_buffered_recv(op), op.given_us) for op in ends if op.given_us is not None]
    return min(timed)[1] if timed else None


def _what_is_frozen(
    recordings: Sequence[Recording], lowered: Sequence[Lowering], unmatched: Sequence[Activity]
) -> list[str]:
    whole_us = sum(max(a.end_us for a in each.activities) for each in recordings) or 1.0
    ops = (op for each in lowered for op in each.ops if op.pause_us > PAUSE_US)
    pauses_us = sum(op.pause_us for op in ops if part_of(op) is not Part.HOST)
    notes = []
    if pauses_us > _NOTABLE * whole_us:
        notes.append(
            f"Streams paused for no recorded cause, together for {pauses_us / whole_us:.1%} of "
            "the span. Those pauses keep their length in every what-if."
        )
    if unmatched:
        share = sum(each.time_us for each in unmatched) / whole_us
        notes.append(
            f"{counted(len(unmatched), 'collective')} ({share:.1%} of the span) could not be "
            "matched between ranks. They wait for no other, and keep their time in every what-if."
        )
    return notes
