"""One rank's recording as a computation.

The stream that computes for longest becomes the compute stream, and work on any other becomes a
start and a done. No op keeps a timestamp. It keeps its duration, the host's time since the launch
before it, and what it waits for:

    host       launch a    launch r    launch b     sync ··········· launch c
    stream 7     |a          |           |b       |                    |c   |
    stream 40                 |all-reduce r                        |

    a, r (start), b, r.done, host sync on r.done, c

The lowering replays as it goes. What is left between an op's replayed and measured start is its
pause: idle time that no launch and no dependency explains.
"""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping
from typing import Any

from simulator.formats.traces.names import is_math_bound, short_name
from simulator.formats.traces.recording import (
    UNKNOWN_WORK,
    Activity,
    Communication,
    HostSync,
    Recording,
    main_stream,
)
from simulator.formats.traces.waits import TOLERANCE_US
from simulator.graph import HOST_SYNC, Collective, Kernel, Kind, Op
from simulator.graph.builder import spelling
from simulator.graph.recorded import (
    BUFFERED,
    MATH_BOUND,
    PART,
    SIGNAL,
    SIZE_UNKNOWN,
    SPINS,
    TAIL,
    UNMATCHED,
    Part,
)

# The longest pause that a GPU makes by itself between two kernels.
PAUSE_US = 40.0
# An op that starts within this long of its launch's return has waited for the host.
_LAUNCH_US = 100.0


class Lowering:
    """`ops` is the result, and `positions` says where each activity went."""

    def __init__(
        self, recording: Recording, collectives: Mapping[Activity, Collective], joined: bool
    ) -> None:
        """The recording begins at 0. If `joined`, other ranks count on its collectives' order."""
        self.ops: list[Op] = []
        self.positions: dict[Activity, int] = {}
        self._recording, self._collectives, self._joined = recording, collectives, joined
        self._main = main_stream(recording.activities)
        self._names: Counter[str] = Counter()
        self._host_us = self._clock_us = 0.0
        self._ends_us: dict[Activity, float] = {}
        self._free_us: dict[str, float] = defaultdict(float)
        self._open: dict[str, deque[tuple[int, Activity | None]]] = defaultdict(deque)
        # The op that each activity's work ends with, and that op's done.
        self._finals: dict[Activity, int] = {}
        self._dones: dict[Activity, int] = {}
        self._last: dict[str | None, int] = {}
        self._latest: Activity | None = None
        order = list(_in_order(recording, self._main, joined))
        for (each, hoisted), due_us in zip(order, _deadlines_us(order), strict=True):
            if isinstance(each, HostSync):
                self._sync(each)
            else:
                self._activity(each, hoisted, due_us)
        ends = [self._done(stream) for stream in self._open for _ in list(self._open[stream])]
        after = (*ends, *self._after(self._main))
        self._add("end", Kind.CONSTANT, (), after=after, opcode="after-all")

    def _sync(self, sync: HostSync) -> None:
        awaited = tuple(map(self._await, sync.awaited))
        host_us = self._launch(sync.start_us)
        self._host_us = max(self._host_us, *(self._ends_us[each] for each in sync.awaited))
        self._last[self._main] = self._add(
            "host sync",
            Kind.KERNEL,
            awaited,
            after=self._after(self._main),
            work=Kernel(),
            opcode=HOST_SYNC,
            given_us=0.0,
            host_us=host_us,
        )

    def _activity(self, each: Activity, hoisted: bool, due_us: float) -> None:
        """The compute stream must not be held here beyond `due_us`."""
        on_main, is_dataflow = each.stream == self._main, self._recording.is_dataflow
        operands = tuple(map(self._await if on_main else self._follow, each.needs))
        ends_us = (self._ends_us[other] for other in each.needs)
        free_us = max(self._clock_us, self._free_us[each.stream], *ends_us)
        ready_us = 0.0 if hoisted or is_dataflow else min(_ready_us(each, free_us), due_us)
        if ready_us and each.launch_us is None and self._latest:
            # Only this pause shows the host at work. Were all the time before it the host's too,
            # no faster GPU could shorten the step.
            awaited = [other for other in each.needs if other.end_us <= due_us]
            self._sync(HostSync(self._host_us, [self._latest, *awaited]))
        host_us = self._launch(ready_us)
        start_us = max(free_us, self._clock_us)
        pause_us = 0.0 if is_dataflow else _without_rounding(each.start_us - start_us)
        self._ends_us[each] = self._free_us[each.stream] = start_us + pause_us + each.time_us
        given_us = each.time_us - each.tail_us if each.measured else None
        if each.part is Part.HOST:
            given_us, pause_us = 0.0, pause_us + each.time_us
        op = self._op(each)._replace(
            operands=operands, given_us=given_us, host_us=host_us, pause_us=pause_us
        )
        self.positions[each] = self._place(op, each.stream, None if each.tail_us else each)
        if each.tail_us:
            tail = Op(f"{op.name} tail", Kind.START, work=UNKNOWN_WORK, opcode=TAIL)
            self._place(tail._replace(given_us=each.tail_us, label=op.label), each.stream, each)
        if on_main:
            self._clock_us, self._latest = self._ends_us[each], each

    def _op(self, each: Activity) -> Op:
        name = short_name(each.name)
        op = Op(name, Kind.KERNEL, opcode="custom-call", target=name, label=each.label)
        if not isinstance(each.work, Communication):
            if each.part is Part.COMMUNICATION:
                return op._replace(kind=Kind.START, work=UNKNOWN_WORK, opcode=SIGNAL)
            if each.part is not Part.COMPUTE:
                return op._replace(work=each.work, hints=((PART, each.part.value),))
            is_math = each.work is UNKNOWN_WORK and is_math_bound(each.name)
            return op._replace(work=each.work, hints=(MATH_BOUND,) * is_math)
        if (work := self._collectives.get(each)) is None:
            return op._replace(kind=Kind.START, work=UNKNOWN_WORK, opcode=UNMATCHED)
        opcode, target = spelling(work)
        hints = {
            SIZE_UNKNOWN: each.work.input_bytes is None,
            SPINS: self._joined and self._recording.has_clock,
            BUFFERED: self._joined and self._recording.is_dataflow and each.work.is_one_way,
        }
        return op._replace(
            name=str(work.kind),
            kind=Kind.START,
            work=work,
            opcode=opcode,
            target=target,
            hints=tuple(filter(hints.get, hints)),
        )

    def _place(self, op: Op, stream: str, activity: Activity | None) -> int:
        on_main = stream == self._main
        op = op._replace(name=self._unique(op.name), after=self._after(self._main, stream))
        if op.kind is Kind.START or not on_main:
            op = op._replace(kind=Kind.START, stream=stream, sync=on_main)
        self.ops.append(op)
        position = self._last[stream] = len(self.ops) - 1
        if activity:
            self._finals[activity] = position
        if op.kind is Kind.START:
            self._open[stream].append((position, activity))
            if on_main:
                self._last[stream] = self._done(stream)
        return position

    def _follow(self, each: Activity) -> int:
        """The operand by which another stream than the compute stream waits for an activity."""
        return self._dones.get(each, self._finals[each])

    def _await(self, each: Activity) -> int:
        """Make the compute stream wait for an activity. Returns the op that it ends with."""
        position = self._finals[each]
        if self.ops[position].kind is Kind.KERNEL:
            return position
        while each not in self._dones:
            self._done(each.stream)
        self._clock_us = max(self._clock_us, self._ends_us[each])
        return self._dones[each]

    def _done(self, stream: str) -> int:
        position, activity = self._open[stream].popleft()
        start = self.ops[position]
        opcode = start.opcode.removesuffix("-start") + "-done"
        done = Op(f"{start.name}.done", Kind.DONE, (position,), work=start.work, opcode=opcode)
        self.ops.append(done._replace(target=start.target, label=start.label))
        if activity:
            self._dones[activity] = len(self.ops) - 1
        return len(self.ops) - 1

    def _launch(self, ready_us: float) -> float:
        """Move the host on to that time. Returns how long it took."""
        host_us = max(ready_us - self._host_us, 0.0)
        self._host_us += host_us
        if host_us:
            self._clock_us = max(self._clock_us, self._host_us)
        return host_us

    def _after(self, *streams: str | None) -> tuple[int, ...]:
        return tuple(sorted({self._last[each] for each in streams if each in self._last}))

    def _unique(self, name: str) -> str:
        self._names[name] += 1
        return f"{name}.{self._names[name]}"

    def _add(self, name: str, kind: Kind, operands: tuple[int, ...], **fields: Any) -> int:
        self.ops.append(Op(self._unique(name), kind, operands, **fields))
        return len(self.ops) - 1


def _deadlines_us(order: list[tuple[Activity | HostSync, bool]]) -> list[float]:
    """For each place, the earliest start of any op from there on."""
    starts_us, first_us = [], float("inf")
    for each, _ in reversed(order):
        if isinstance(each, Activity):
            first_us = min(first_us, each.start_us)
        starts_us.append(first_us)
    return starts_us[::-1]


def _without_rounding(pause_us: float) -> float:
    return pause_us if pause_us > 1e-6 else 0.0


def _ready_us(each: Activity, free_us: float) -> float:
    """When the host had handed an op to the GPU, whose stream was free from `free_us`."""
    waited_us = each.start_us - free_us
    if each.launch_us is None or each.launched_us is None:
        return each.start_us if waited_us > PAUSE_US else 0.0
    if waited_us > TOLERANCE_US and each.start_us - each.launched_us < _LAUNCH_US:
        return each.start_us
    return min(each.launch_us, each.start_us)


def _in_order(
    recording: Recording, main: str | None, joined: bool
) -> Iterator[tuple[Activity | HostSync, bool]]:
    """Launch order, but for ops that are hoisted.

    A start waits for every kernel before it on the compute stream. So an op that ran beside a
    kernel launched earlier is hoisted above that kernel, and an op of a dataflow graph above all
    that it does not need.
    """
    events: list[Activity | HostSync] = [*recording.activities, *recording.syncs]
    if not recording.is_dataflow:
        events.sort(key=lambda e: e.issued_us if isinstance(e, Activity) else e.start_us)
    anchors: dict[Activity, int] = {}
    previous: dict[str, Activity] = {}
    main_places, main_ends_us, keys = [-1], [float("-inf")], []
    collective_anchor = -1
    for place, each in enumerate(events):
        anchor = place
        if isinstance(each, Activity):
            is_ordered = (
                joined and isinstance(each.work, Communication) and not each.work.is_one_way
            )
            if each.stream == main:
                main_places.append(place)
                main_ends_us.append(each.end_us)
            elif recording.is_dataflow or main_ends_us[-1] > each.start_us + TOLERANCE_US:
                own = previous.get(each.stream)
                limits = [anchors[other] for other in [*each.needs, own] if other]
                # Unless it was queued behind its own stream, it may need any kernel that had ended.
                was_queued = own is not None and each.start_us - own.end_us <= PAUSE_US
                if not was_queued and not recording.is_dataflow:
                    ended = bisect_right(main_ends_us, each.start_us + TOLERANCE_US)
                    limits.append(main_places[ended - 1])
                anchor = max([*limits, collective_anchor if is_ordered else -1])
            anchors[each], previous[each.stream] = anchor, each
            collective_anchor = anchor if is_ordered else collective_anchor
        keys.append((anchor, place))
    return ((events[place], anchor != place) for anchor, place in sorted(keys))
