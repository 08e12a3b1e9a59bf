"""A replayed trace's time, split by what ran on any of the GPU's streams at each moment.

    stream 7     |gemm      |              |copy |       |add|
    stream 9            |gemm    |
    stream 20         |all-reduce       |
                 |compute        |comm. |  |copy | idle  |c. |

These are the definitions of HolisticTraceAnalysis, whose idle time is that of the host and the
rest together.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from simulator.graph.recorded import Part


class Stretch(NamedTuple):
    start_us: float
    end_us: float
    part: Part
    # The step of the frame that it is booked to.
    step: int
    # The compute stream was waiting for a launch meanwhile.
    host_is_late: bool = False


@dataclass(frozen=True)
class Occupancy:
    # In order, and without gaps.
    stretches: Sequence[Stretch]
    # For how long any communication ran, hidden or not.
    comm_us: float

    @cached_property
    def parts_us(self) -> dict[Part, float]:
        found = dict.fromkeys(Part, 0.0)
        for each in self.stretches:
            found[each.part] += each.end_us - each.start_us
        return found


def occupancy_of(intervals: Iterable[Stretch]) -> Occupancy:
    """From 0 to the last interval's end. Idle time is booked to the op that ends it."""
    timed = [each for each in intervals if each.end_us > each.start_us]
    comm_us = free_us = 0.0
    for each in sorted(each for each in timed if each.part is Part.COMMUNICATION):
        comm_us += max(each.end_us - max(each.start_us, free_us), 0.0)
        free_us = max(free_us, each.end_us)
    return Occupancy(list(_sweep(timed)), comm_us)


def _sweep(intervals: Sequence[Stretch]) -> Iterator[Stretch]:
    edges = [(each.start_us, number) for number, each in enumerate(intervals)]
    edges += [(each.end_us, number) for number, each in enumerate(intervals)]
    running: dict[Part, dict[int, Stretch]] = {part: {} for part in Part}
    since_us = 0.0
    for time_us, number in sorted(edges):
        each = intervals[number]
        if time_us > since_us:
            oldest = (next(iter(its.values())) for its in running.values() if its)
            owner = next(oldest, None) or each._replace(part=Part.IDLE)
            yield Stretch(since_us, time_us, owner.part, owner.step, bool(running[Part.HOST]))
            since_us = time_us
        if running[each.part].pop(number, None) is None:
            running[each.part][number] = each
