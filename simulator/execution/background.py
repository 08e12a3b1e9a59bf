"""Background transfers, timed without events.

They share no link and slow no kernel. So one begins when it heads its stream on every rank that
takes part, and its end is known from then on.
"""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from itertools import accumulate

import simpy

from simulator.execution.steps import Step
from simulator.execution.timeline import Transfer, Wait
from simulator.execution.transfers import Fabric

UNKNOWN_US = -1.0


@dataclass(slots=True)
class Stream:
    # Each transfer whose end is unknown, with the line on which it meets others.
    queue: deque[tuple[Transfer, "_Line"]] = field(default_factory=deque)
    free_us: float = 0.0
    # What the rank's compute stream sleeps on, until the end of that transfer is known.
    sleeper: tuple[Transfer, simpy.Event] | None = None


@dataclass(slots=True)
class _Line:
    expected: int
    # By role, the streams whose first transfer has arrived on this line.
    arrived: dict[int, deque[Stream]] = field(default_factory=lambda: defaultdict(deque))


Lines = dict[Hashable, _Line]


class Background:
    """One role's streams. `lines` are shared by all roles."""

    def __init__(self, fabric: Fabric, lines: Lines, role: int) -> None:
        self.streams: dict[str, Stream] = defaultdict(Stream)
        self.issued: list[Transfer] = []
        # Each wait, with the time at which it began.
        self.waits: list[tuple[float, Wait]] = []
        self._fabric, self._lines, self._role = fabric, lines, role
        self._line_of: dict[int, _Line] = {}

    def issue(self, transfer: Transfer) -> None:
        transfer.end_us, step = UNKNOWN_US, transfer.step
        self.issued.append(transfer)
        stream = self.streams[step.stream]
        stream.queue.append((transfer, self._line_of.get(id(step)) or self._line(step)))
        if len(stream.queue) == 1:
            _arrive([(self._role, stream)])

    def _line(self, step: Step) -> _Line:
        key = self._fabric.line_key(self._role, step)
        line = self._lines.setdefault(key, _Line(len(key[0]))) if key else _Line(1)
        return self._line_of.setdefault(id(step), line)

    def known(self, transfer: Transfer) -> simpy.Event:
        event = self._fabric.env.event()
        self.streams[transfer.step.stream].sleeper = transfer, event
        return event

    def is_free(self, name: str, clock_us: float) -> bool:
        return not self.streams[name].queue and self.streams[name].free_us <= clock_us

    def settle(self) -> None:
        """Give each wait its idle time, once the times of all transfers are known."""
        starts, ends = list[float](), list[float]()
        for start_us, end_us in sorted([(each.start_us, each.end_us) for each in self.issued]):
            if ends and start_us <= ends[-1]:
                ends[-1] = max(ends[-1], end_us)
            else:
                starts.append(start_us)
                ends.append(end_us)
        before_us = [0.0, *accumulate(map(float.__sub__, ends, starts))]

        def busy_us(until_us: float) -> float:
            count = bisect_right(starts, until_us)
            return before_us[count] - max(ends[count - 1] - until_us, 0.0) if count else 0.0

        for from_us, wait in self.waits:
            to_us = wait.transfer.end_us
            idle_us = to_us - from_us - (busy_us(to_us) - busy_us(from_us))
            wait.idle_us = idle_us if idle_us > 1e-12 * to_us else 0.0


def _arrive(heads: list[tuple[int, Stream]]) -> None:
    """Begin every transfer that the arrival of these streams' first ones lets begin."""
    for role, stream in heads:
        transfer, line = stream.queue[0]
        transfer.arrived_us = max(stream.free_us, transfer.issued_us)
        arrived = line.arrived
        arrived[role].append(stream)
        if len(arrived) < line.expected or not all(arrived.values()):
            continue
        met = [(role, streams.popleft()) for role, streams in arrived.items()]
        start_us = time_us = 0.0
        for _, stream in met:
            transfer = stream.queue[0][0]
            start_us = max(start_us, transfer.arrived_us)
            time_us = max(time_us, transfer.step.time_us)
        for role, stream in met:
            transfer = stream.queue.popleft()[0]
            transfer.start_us = start_us
            transfer.end_us = stream.free_us = start_us + time_us
            if stream.sleeper and stream.sleeper[0] is transfer:
                stream.sleeper[1].succeed()
            if stream.queue:
                heads.append((role, stream))
