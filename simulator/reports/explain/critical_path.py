"""The chain of ops that the step really waited for, from its end back to its start.

    rank 0   |fwd 0|send|        wait        |bwd 0|        fwd 0 → send → fwd 1 → bwd 1
    rank 1   |  wait    |fwd 1|bwd 1|send|                  → send → bwd 0

A wait leads to its transfer, and a transfer to whatever held it back last: another rank, an
earlier transfer on its stream, or the kernel before its start. The times add up to the step.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from simulator.execution.timeline import Frame, Timeline, Transfer, Visit
from simulator.graph import Collective, Op
from simulator.graph.recorded import Part, part_of


@dataclass(slots=True)
class PathOp:
    """All the runs of one op, on one rank, that lie on the path."""

    rank: int
    computation: str
    op: Op
    runs: int = 0
    time_us: float = 0.0
    # Waiting for the host to launch it.
    host_us: float = 0.0
    # In a trace, its pause.
    idle_us: float = 0.0

    def add_pause(self, pause_us: float) -> None:
        if part_of(self.op) is Part.HOST:
            self.host_us += pause_us
        else:
            self.idle_us += pause_us


Path = dict[tuple[int, str, int], PathOp]


class _Stop(NamedTuple):
    """A step of a frame, or a callee that the engine replayed rather than ran."""

    frame: Frame
    step: int
    replayed: Visit | None = None


def critical_path(timeline: Timeline) -> list[PathOp]:
    """In the order in which the path last meets each op."""
    ranks = {rank.rank: rank.frame for rank in timeline.ranks}
    last = max(timeline.ranks, key=lambda rank: rank.end_us)

    @cache
    def within(frame: Frame) -> Path:
        return _Walk({0: frame}, within).back_from(0, None)

    walk = _Walk(ranks, within)
    outlasts = last.end_us > last.frame.duration_us
    tail = walk.ending_at(last.rank, last.end_us) if outlasts else None
    return list(reversed(walk.back_from(last.rank, tail).values()))


def _stops(frame: Frame) -> Iterator[_Stop]:
    for index in range(len(frame.steps)):
        if index not in frame.visits:
            yield _Stop(frame, index)
        for visit in frame.visits.get(index, ()):
            if visit.shift_us or visit.repeats > 1:
                yield _Stop(frame, index, visit)
            else:
                yield from _stops(visit.frame)


class _Walk:
    def __init__(self, frames: dict[int, Frame], within: Callable[[Frame], Path]) -> None:
        self._within = within
        self._path: Path = {}
        self._stops: dict[int, Sequence[_Stop]] = {r: list(_stops(f)) for r, f in frames.items()}
        self._issued_at: dict[tuple[int, Transfer], int] = {}
        self._ending: dict[tuple[int, str, float], Transfer] = {}
        self._rank_of: dict[Transfer, int] = {}
        # By the time and groups of a transfer, the rank that reached it last.
        self._latest: dict[tuple[float, object], tuple[int, Transfer]] = {}
        for rank, stops in self._stops.items():
            for place, stop in enumerate(stops):
                if transfer := stop.frame.transfers.get(stop.step):
                    self._issued_at[rank, transfer] = place
                    self._rank_of[transfer] = rank
                    self._ending.setdefault((rank, transfer.step.stream, transfer.end_us), transfer)
                    if transfer.arrived_us >= transfer.start_us:
                        self._latest.setdefault(_meeting(transfer), (rank, transfer))

    def ending_at(self, rank: int, end_us: float) -> Transfer | None:
        ends = (t for (r, _, end), t in self._ending.items() if (r, end) == (rank, end_us))
        return next(ends, None)

    def back_from(self, rank: int, tail: Transfer | None) -> Path:
        place, has_just_issued = len(self._stops[rank]) - 1, bool(tail)
        if tail:
            rank, place = self._follow(rank, tail)
        while place >= 0:
            frame, index, replayed = self._stops[rank][place]
            place -= 1
            if replayed:
                for (_, name, position), each in self._within(replayed.frame).items():
                    ours = self._on_path(rank, name, position, each.op)
                    ours.runs += each.runs * replayed.repeats
                    ours.time_us += each.time_us * replayed.repeats
                    ours.host_us += each.host_us * replayed.repeats
                continue
            step, wait = frame.steps[index], frame.waits.get(index)
            start_us, end_us = frame.starts_us[index], frame.ends_us[index]
            if wait and end_us > start_us and not has_just_issued:
                (rank, place), has_just_issued = self._follow(rank, wait.transfer), True
                continue
            has_just_issued = False
            host_us = start_us - (frame.ends_us[index - 1] if index else frame.start_us)
            time_us = 0.0 if wait else end_us - start_us
            if time_us or host_us:
                each = self._on_path(rank, frame.computation, step.position, step.op)
                each.runs += bool(time_us)
                each.time_us += time_us
                pause_us = 0.0 if index in frame.transfers else step.pause_us
                each.host_us += host_us - pause_us
                each.add_pause(pause_us)
        return self._path

    def _follow(self, rank: int, transfer: Transfer) -> tuple[int, int]:
        """Add a transfer and those before it. Gives the rank and stop that issued the first."""
        while True:
            if (send := transfer.sent_by) and send.end_us > transfer.arrived_us:
                rank, transfer = self._rank_of[send], send
            each = self._on_path(
                rank, transfer.computation, transfer.step.position, transfer.step.op
            )
            each.runs += 1
            each.time_us += transfer.end_us - transfer.start_us
            if transfer.arrived_us < transfer.start_us:
                rank, transfer = self._latest.get(_meeting(transfer), (rank, transfer))
            each.add_pause(transfer.step.pause_us)
            free_us = transfer.unblocked_us if transfer.step.pause_us else transfer.arrived_us
            followed = (other for other in transfer.follows if other.end_us == free_us)
            ahead = next(followed, None) or self._ending.get((rank, transfer.step.stream, free_us))
            if free_us <= transfer.issued_us or not ahead or ahead is transfer:
                return rank, self._issued_at[rank, transfer]
            transfer = ahead

    def _on_path(self, rank: int, computation: str, position: int, op: Op) -> PathOp:
        key = rank, computation, position
        return self._path.get(key) or self._path.setdefault(key, PathOp(rank, computation, op))


def _meeting(transfer: Transfer) -> tuple[float, object]:
    work = transfer.step.op.work
    return transfer.start_us, (work.meets, work.channel) if isinstance(work, Collective) else None
