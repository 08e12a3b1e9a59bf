"""The streams beside the compute stream, and the meetings at which transfers begin."""

from collections import deque
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import simpy

from simulator.execution.folding import Folding, Party
from simulator.execution.links import Links
from simulator.execution.steps import Step
from simulator.execution.timeline import Transfer
from simulator.graph import Collective, CollectiveKind, HostCopy, Work
from simulator.graph.recorded import BUFFERED

Process = Generator[simpy.Event, object, None]


@dataclass(slots=True)
class Meeting:
    """One transfer, as all the roles that take part in it see it."""

    expected: int
    ended: simpy.Event
    arrived: list[tuple["Streams", Transfer]] = field(default_factory=list)
    # A buffered send meets nobody. It tells when it has begun, and its recv holds it as `send`.
    begun: simpy.Event | None = None
    send: "Meeting | None" = None

    def end(self, _: object = None) -> None:
        for streams, transfer in self.arrived:
            streams.end(transfer)
        self.arrived.clear()
        self.ended.succeed()


class _Line(NamedTuple):
    """The transfers over some groups and channel. Each role's n-th meets the others' n-th."""

    issued: dict[int, int]
    meetings: list[Meeting]


class Fabric:
    """What lies between ranks: it holds a transfer until all have arrived, then carries it."""

    def __init__(self, env: simpy.Environment, folding: Folding, one_program: bool) -> None:
        self.env = env
        self.parties = folding.parties
        self._one_program = one_program
        self._links = Links(env)
        self._lines: dict[Hashable, _Line] = {}
        self._line_of: dict[tuple[int, int], _Line | None] = {}

    def meets_others(self, role: int, step: Step) -> bool:
        return bool(self.parties) and self._line(role, step) is not None

    def meeting(self, role: int, step: Step) -> Meeting:
        line = self._line(role, step)
        if line is None:
            return Meeting(1, self.env.event())
        number = line.issued[role]
        line.issued[role] += 1
        op = step.op
        if BUFFERED in op.hints and isinstance(op.work, Collective):
            if number == len(line.meetings):
                line.meetings.append(Meeting(1, self.env.event(), begun=self.env.event()))
            if op.work.kind is CollectiveKind.RECV:
                return Meeting(1, self.env.event(), send=line.meetings[number])
        elif number == len(line.meetings):
            line.meetings.append(Meeting(len(line.issued), self.env.event()))
        return line.meetings[number]

    def _line(self, role: int, step: Step) -> _Line | None:
        key = role, id(step)
        if key not in self._line_of:
            self._line_of[key] = self._find_line(role, step)
        return self._line_of[key]

    def _find_line(self, role: int, step: Step) -> _Line | None:
        if (key := self.line_key(role, step)) is None:
            return None
        return self._lines.setdefault(key, _Line(dict.fromkeys(key[0], 0), []))

    def line_key(self, role: int, step: Step) -> tuple[Party, Hashable] | None:
        """The roles that a transfer meets, and what tells it from their other transfers."""
        work = step.op.work
        if not isinstance(work, Collective) or (work.meets, role) not in self.parties:
            return None
        # Between programs a send meets a recv. In one program, every rank runs both.
        kind = work.kind if self._one_program or not work.kind.is_pairwise else None
        return self.parties[work.meets, role], (work.meets, work.channel, kind)

    def arrive(self, meeting: Meeting, streams: "Streams", transfer: Transfer) -> None:
        meeting.arrived.append((streams, transfer))
        if meeting.send:
            self.env.process(self._receive(meeting, meeting.send))
        elif len(meeting.arrived) == meeting.expected:
            self._begin(meeting)
            if meeting.begun:
                meeting.begun.succeed(transfer)

    def _receive(self, recv: Meeting, send: Meeting) -> Process:
        assert send.begun
        streams, transfer = recv.arrived[0]
        transfer.sent_by = cast(Transfer, (yield send.begun))
        streams.begin(transfer)
        yield send.ended
        recv.end()

    def _begin(self, meeting: Meeting) -> None:
        time_us = latency_us = 0.0
        on_links = []
        for streams, transfer in meeting.arrived:
            streams.begin(transfer)
            step = transfer.step
            time_us = max(time_us, step.time_us)
            if step.demands and step.demands.links:
                latency_us = max(latency_us, step.demands.latency_us)
                on_links.append((streams.role, step.demands.links, _directions(step.op.work)))
        moving_us = time_us - latency_us
        needs: dict[Hashable, float] = {
            (role, use.link, direction): min(use.busy_us / moving_us, 1.0)
            for role, uses, directions in on_links
            for use in uses
            for direction in directions
            if use.busy_us > 0 and moving_us > 0
        }
        if needs:
            waited = self.env.timeout(latency_us)
            waited.callbacks.append(lambda _: self._links.carry(needs, moving_us, meeting.end))
        else:
            self.env.timeout(time_us).callbacks.append(meeting.end)


def _directions(work: Work | None) -> tuple[str, ...]:
    """Links are full duplex, so a send does not slow a recv."""
    if isinstance(work, HostCopy):
        return ("out",) if work.to_host else ("in",)
    if isinstance(work, Collective) and work.kind in (CollectiveKind.SEND, CollectiveKind.RECV):
        return ("out",) if work.kind is CollectiveKind.SEND else ("in",)
    return ("out", "in")


class Streams:
    """One role's transfer streams, a process each, and what they take from its kernels."""

    def __init__(self, fabric: Fabric, role: int, on_change: Callable[[], None]) -> None:
        self.role = role
        self.sms_left = self.memory_left = 1.0
        # Issued and not ended, with the event of each one's end.
        self.pending: dict[Transfer, simpy.Event] = {}
        self._fabric = fabric
        self._env = fabric.env
        self._on_change = on_change
        self._queues: dict[str, deque[tuple[Transfer, Meeting]]] = {}
        self._asleep: dict[str, simpy.Event] = {}
        self._running: list[Transfer] = []
        self._busy_us = self._since_us = 0.0

    @property
    def busy_us(self) -> float:
        """For how long, up to now, at least one transfer has been running."""
        return self._busy_us + (self._env.now - self._since_us if self._running else 0.0)

    def issue(self, transfer: Transfer) -> None:
        step = transfer.step
        meeting = self._fabric.meeting(self.role, step)
        self.pending[transfer] = meeting.ended
        if step.stream not in self._queues:
            self._queues[step.stream] = deque()
            self._env.process(self._stream(step.stream))
        self._queues[step.stream].append((transfer, meeting))
        if step.stream in self._asleep:
            self._asleep.pop(step.stream).succeed()

    def _stream(self, name: str) -> Process:
        queue = self._queues[name]
        while True:
            while queue:
                transfer, meeting = queue.popleft()
                for earlier in transfer.follows:
                    if earlier in self.pending:
                        yield self.pending[earlier]
                delay_us, pause_us = transfer.step.delay_us, transfer.step.pause_us
                transfer.unblocked_us = max(self._env.now, transfer.issued_us + delay_us)
                transfer.arrived_us = transfer.unblocked_us + pause_us
                if (delay_us or pause_us) and transfer.arrived_us > self._env.now:
                    yield self._env.timeout(transfer.arrived_us - self._env.now)
                self._fabric.arrive(meeting, self, transfer)
                yield meeting.ended
            self._asleep[name] = self._env.event()
            yield self._asleep[name]

    def begin(self, transfer: Transfer) -> None:
        now_us = self._env.now
        transfer.start_us = max(now_us, transfer.arrived_us)
        if not self._running:
            self._since_us = now_us
        self._running.append(transfer)
        self._take_shares()

    def end(self, transfer: Transfer) -> None:
        now_us = self._env.now
        transfer.end_us = max(now_us, transfer.start_us)
        del self.pending[transfer]
        self._running.remove(transfer)
        if not self._running:
            self._busy_us += now_us - self._since_us
        self._take_shares()

    def _take_shares(self) -> None:
        sms_left = memory_left = 1.0
        for transfer in self._running:
            if demands := transfer.step.demands:
                sms_left -= demands.sm_share
                memory_left -= demands.memory_share
        if (sms_left, memory_left) != (self.sms_left, self.memory_left):
            self.sms_left, self.memory_left = sms_left, memory_left
            self._on_change()
