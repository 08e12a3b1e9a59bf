"""The collectives of a trace, and with a trace of every rank, which of them meet.

A collective's kernel runs from its rank's arrival to the common end. Only the rank that came last
shows the transfer alone, so its time is the one that counts, and the engine makes the others wait.
"""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache

from simulator.formats.traces.recording import Activity, Communication, Recording
from simulator.graph import Collective, CollectiveKind, Groups

Meeting = dict[int, Activity]
# By rank, the collectives of one kind on one communicator.
Line = dict[int, list[Activity]]
# What aligned clocks may still differ by.
_SKEW_US = 20.0


def collective_of(said: Communication, rank: int, world_size: int) -> Collective:
    ranks = _members(said, rank, world_size)
    if said.kind is CollectiveKind.SEND:
        groups = Groups.pairs([(rank, ranks[-1])])
    elif said.kind is CollectiveKind.RECV:
        groups = Groups.pairs([(ranks[-1], rank)])
    else:
        groups = _groups(said.kind, ranks, world_size)
    shards = len(ranks) if said.kind is CollectiveKind.ALL_GATHER else 1
    size_bytes = (said.input_bytes or 0) * shards
    return Collective(said.kind, size_bytes, groups, channel=said.group, backend=said.backend)


def _members(said: Communication, rank: int, world_size: int) -> Sequence[int]:
    if said.is_one_way:
        return rank, (rank + 1 if said.peer is None else said.peer) % world_size
    is_sound = rank in said.ranks and said.ranks[-1] < world_size
    return said.ranks if is_sound and len(said.ranks) < world_size else range(world_size)


@lru_cache(maxsize=256)
def _groups(kind: CollectiveKind, ranks: Sequence[int], world_size: int) -> Groups:
    """An evenly spaced group stands for all of its like, which share the NICs with it."""
    members = tuple(ranks)
    stride = members[1] - members[0] if len(members) > 1 else 1
    whole = Groups((members,))
    if world_size % (len(members) * stride) == 0:
        tiled = Groups.strided(world_size, len(members), stride)
        whole = tiled if members in tiled.members else whole
    if not kind.is_pairwise:
        return whole
    rings = (zip(group, (*group[1:], group[0]), strict=True) for group in whole.members)
    return Groups.pairs(pair for ring in rings for pair in ring)


def meet(recordings: Sequence[Recording]) -> list[Meeting]:
    """The collectives that all their ranks hold. This aligns their clocks."""
    meetings = _matched(recordings)
    if not all(each.has_clock for each in recordings):
        return meetings
    _align(recordings, meetings)
    together = []
    for meeting in meetings:
        end_us = min(each.end_us for each in meeting.values())
        # A small send or a broadcast's root can end before the others arrive.
        if max(each.start_us for each in meeting.values()) <= end_us + _SKEW_US:
            together.append(meeting)
            for each in meeting.values():
                each.tail_us = each.end_us - max(end_us, each.start_us)
    return together


def _matched(recordings: Sequence[Recording]) -> list[Meeting]:
    """Each rank's n-th collective on a communicator meets the n-th of the others."""
    return [
        dict(zip(line, together, strict=True))
        for line in complete_lines(recordings)
        for together in zip(*line.values(), strict=True)
    ]


def complete_lines(recordings: Sequence[Recording]) -> list[Line]:
    """Those on which every member has as many collectives as the others."""
    lines: dict[tuple[Sequence[int], Hashable], Line] = defaultdict(dict)
    for rank, recording in enumerate(recordings):
        for each in recording.activities:
            if isinstance(said := each.work, Communication):
                ranks = _members(said, rank, len(recordings))
                ranks = ranks[::-1] if said.kind is CollectiveKind.RECV else ranks
                line = ranks, (said.group, None if said.is_one_way else said.kind)
                lines[line].setdefault(rank, []).append(each)
    return [
        by_rank
        for (ranks, _), by_rank in lines.items()
        if len(by_rank) == len(ranks) and len(set(map(len, by_rank.values()))) == 1
    ]


def _align(recordings: Sequence[Recording], meetings: Sequence[Meeting]) -> None:
    """Hosts' clocks differ, but a collective ends at the same moment on all of its ranks."""
    of_rank: dict[int, list[Meeting]] = defaultdict(list)
    for meeting in meetings:
        for rank in meeting:
            of_rank[rank].append(meeting)
    aligned: set[int] = set()
    queued: set[int] = set()
    for first in range(len(recordings)):
        queue = [] if first in queued else [first]
        queued.add(first)
        for rank in queue:
            if offsets_us := _offsets_us(rank, of_rank[rank], aligned):
                recordings[rank].shift(statistics.median(offsets_us))
            aligned.add(rank)
            for meeting in of_rank[rank] if len(queued) < len(recordings) else ():
                queue += sorted(meeting.keys() - queued)
                queued.update(meeting)


def _offsets_us(
    rank: int, meetings: Sequence[Mapping[int, Activity]], aligned: set[int]
) -> list[float]:
    pairs = ((meeting, next((r for r in meeting if r in aligned), None)) for meeting in meetings)
    return [each[other].end_us - each[rank].end_us for each, other in pairs if other is not None]
