"""A step too long to draw op by op, summed over slices of time.

The work follows the frames that were simulated, not the trips that they stand for, so a loop of a
billion trips is sliced as quickly as a loop of two.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulator.execution.occupancy import Occupancy
from simulator.execution.timeline import Frame, Visit
from simulator.graph import Kind
from simulator.graph.recorded import Part

# The µs of compute, of the three kinds of waiting, and then of each stream's transfers.
Parts = NDArray[np.float64]
_COMPUTE, _EXPOSED, _IDLE, _HOST, _STREAMS = range(5)


class _Index(NamedTuple):
    """A frame as pieces without gaps: its own steps, and its visits to callees."""

    starts_us: list[float]
    ends_us: list[float]
    visits: dict[int, Visit]
    # What all pieces before each one add up to, and last, the whole.
    before: Parts
    # The start and end of each of its own transfers.
    transfers: Parts
    # For each of those, a row of Parts with a 1 for its stream.
    streams: Parts


def occupancy_slices(occupancy: Occupancy, edges_us: Parts) -> Parts:
    """For each pair of neighbouring edges, the µs of each part of a trace between them."""
    knots_us = np.array([0.0, *(each.end_us for each in occupancy.stretches)])
    parts = np.array([each.part.value for each in occupancy.stretches])
    so_far = (np.cumsum([0.0, *np.diff(knots_us) * (parts == part.value)]) for part in Part)
    return np.column_stack([np.diff(np.interp(edges_us, knots_us, each)) for each in so_far])


class Slicer:
    def __init__(self, streams: Sequence[str]) -> None:
        self._streams = list(streams)
        self._indexes: dict[Frame, _Index] = {}

    def slices(self, frame: Frame, edges_us: list[float]) -> Parts:
        """For each pair of neighbouring edges, the parts between them."""
        return np.diff([self._until(frame, edge_us) for edge_us in edges_us], axis=0).clip(0)

    def _until(self, frame: Frame, time_us: float) -> Parts:
        index = self._index(frame)
        piece = bisect_right(index.ends_us, time_us)
        parts: Parts = index.before[piece].copy()
        if piece < len(index.ends_us) and (into_us := time_us - index.starts_us[piece]) > 0:
            if visit := index.visits.get(piece):
                trips, into_us = divmod(into_us, visit.frame.duration_us)
                parts += trips * self._whole(visit.frame)
                parts += self._until(visit.frame, visit.frame.start_us + into_us)
            else:
                length_us = index.ends_us[piece] - index.starts_us[piece]
                parts += (index.before[piece + 1] - index.before[piece]) * into_us / length_us
        starts_us, ends_us = index.transfers
        parts += (np.clip(time_us, starts_us, ends_us) - starts_us) @ index.streams
        return parts

    def _whole(self, frame: Frame) -> Parts:
        index = self._index(frame)
        parts: Parts = index.before[-1] + (index.transfers[1] - index.transfers[0]) @ index.streams
        return parts

    def _index(self, frame: Frame) -> _Index:
        if frame in self._indexes:
            return self._indexes[frame]
        edges_us, visits, width = [frame.start_us], {}, _STREAMS + len(self._streams)
        pieces: list[list[float]] = [[0.0] * width]
        for number, step in enumerate(frame.steps):
            for visit in frame.visits.get(number, ()):
                visits[len(edges_us) - 1] = visit
                pieces.append((self._whole(visit.frame) * visit.repeats).tolist())
                edges_us.append(edges_us[-1] + visit.frame.duration_us * visit.repeats)
            if not step.calls:
                start_us, end_us = frame.starts_us[number], frame.ends_us[number]
                parts, wait = [0.0] * width, frame.waits.get(number)
                parts[_HOST] = start_us - edges_us[-1]
                parts[_IDLE] = wait.idle_us if wait else 0.0
                main = _COMPUTE if step.kind is Kind.KERNEL else _EXPOSED
                parts[main] = end_us - start_us - parts[_IDLE]
                pieces.append(parts)
                edges_us.append(end_us)
        moved = np.array([(t.start_us, t.end_us) for t in frame.transfers.values()]).reshape(-1, 2)
        columns = [_STREAMS + self._streams.index(t.step.stream) for t in frame.transfers.values()]
        before, streams = np.cumsum(pieces, axis=0), np.eye(width)[columns]
        index = _Index(edges_us[:-1], edges_us[1:], visits, before, moved.T, streams)
        return self._indexes.setdefault(frame, index)
