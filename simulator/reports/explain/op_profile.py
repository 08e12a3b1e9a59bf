"""One rank's step, booked op by op. The times of its entries add up to the step."""

from collections import defaultdict
from dataclasses import dataclass, field

from simulator.costs.model import Cost
from simulator.execution.occupancy import Occupancy
from simulator.execution.timeline import Frame, RankTimeline, Span, Timeline
from simulator.graph import COMPUTE_STREAM, Kind, Op
from simulator.graph.recorded import SPINS, Part, part_of

# A computation's name, and a position in it.
OpKey = tuple[str, int]


@dataclass(slots=True)
class Entry:
    """All runs of one op. A wait is booked to the start of the transfer that it waits for."""

    op: Op
    cost: Cost
    runs: int = 0
    compute_us: float = 0.0
    comm_us: float = 0.0
    exposed_us: float = 0.0
    idle_us: float = 0.0
    host_us: float = 0.0
    # Of the exposed time, what it spent behind earlier transfers on its stream.
    queued_us: float = 0.0
    # Of a kernel's time, what ran beside a transfer, by that transfer's stream.
    beside_us: dict[str, float] = field(default_factory=dict)
    # The op that waits for it; None if only the step's end does.
    waiter: OpKey | None = None
    # In a trace: the time in which only this copy ran; of the exposed time, what passed while the
    # host was late; and whether it is a kernel or a copy that a start runs on another stream.
    copy_us: float = 0.0
    host_bound_us: float = 0.0
    is_side_kernel: bool = False

    @property
    def is_transfer(self) -> bool:
        return self.op.kind is Kind.START and not self.is_side_kernel

    @property
    def time_us(self) -> float:
        return self.compute_us + self.exposed_us + self.idle_us + self.host_us + self.copy_us


OpProfile = dict[OpKey, Entry]
_FIELDS = dict(
    zip(Part, ["compute_us", "exposed_us", "copy_us", "host_us", "idle_us"], strict=True)
)


def profile_ops(timeline: Timeline, rank: RankTimeline) -> OpProfile:
    if rank.occupancy:
        return _by_occupancy(rank.frame, rank.occupancy)
    op_profile: OpProfile = {}

    def entry_of(span: Span) -> Entry:
        key = span.computation, span.position
        return op_profile.get(key) or op_profile.setdefault(key, Entry(span.op, span.cost))

    computations = timeline.schedule.graph.computations
    running: list[Span] = []
    unpaired: Span | None = None
    previous: Span | None = None
    for span in rank.distinct_spans():
        if previous and (
            span.computation != previous.computation or span.end_us < previous.ready_us
        ):
            running = []
        previous = span
        if span.stream != COMPUTE_STREAM:
            entry = entry_of(span)
            entry.runs += span.runs
            entry.comm_us += span.duration_us * span.runs
            running.append(span)
            if span.position not in computations[span.computation].done_of:
                unpaired = span if not unpaired or span.end_us > unpaired.end_us else unpaired
        elif span.op.kind is Kind.KERNEL:
            running = running and [each for each in running if each.end_us > span.start_us]
            _book_kernel(entry_of(span), span, running)
        elif span.awaits or span.op.kind is Kind.START:
            _book_wait(entry_of(span.awaits or span), span)
    if unpaired and rank.end_us > rank.frame.duration_us:
        entry = entry_of(unpaired)
        entry.idle_us += rank.tail_idle_us
        entry.exposed_us += max(rank.end_us - rank.frame.duration_us - rank.tail_idle_us, 0.0)
    return op_profile


def _by_occupancy(frame: Frame, occupancy: Occupancy) -> OpProfile:
    """A trace's. Of kernels that run at once, the one that began first is given that time."""
    entries: dict[int, Entry] = {}
    for index, step in enumerate(frame.steps):
        if step.op.does_work:
            entry = entries[index] = Entry(step.op, step.cost, runs=1)
            entry.is_side_kernel = (
                index in frame.transfers and part_of(step.op) is not Part.COMMUNICATION
            )
            if entry.is_transfer:
                transfer = frame.transfers[index]
                start_us = transfer.arrived_us if SPINS in step.op.hints else transfer.start_us
                entry.comm_us = transfer.end_us - start_us
    for start_us, end_us, part, index, host_is_late in occupancy.stretches:
        entry, name = entries[index], _FIELDS[part]
        setattr(entry, name, getattr(entry, name) + end_us - start_us)
        if host_is_late and part is Part.COMMUNICATION:
            entry.host_bound_us += end_us - start_us
    return {(frame.computation, frame.steps[i].position): entry for i, entry in entries.items()}


def _book_kernel(entry: Entry, span: Span, running: list[Span]) -> None:
    entry.runs += span.runs
    entry.compute_us += span.duration_us * span.runs
    entry.host_us += (span.start_us - span.ready_us) * span.runs
    beside_us: dict[str, float] = defaultdict(float)
    for transfer in running:
        shared_us = min(transfer.end_us, span.end_us) - max(transfer.start_us, span.start_us)
        beside_us[transfer.op.stream] += max(shared_us, 0.0)
    for stream, time_us in beside_us.items():
        time_us = min(time_us, span.duration_us) * span.runs
        entry.beside_us[stream] = entry.beside_us.get(stream, 0.0) + time_us


def _book_wait(entry: Entry, span: Span) -> None:
    entry.host_us += (span.start_us - span.ready_us) * span.runs
    if not (transfer := span.awaits) or span.duration_us <= 0:
        return
    exposed_us = max(span.duration_us - span.idle_us, 0.0)
    queued_us = transfer.start_us - transfer.idle_us - transfer.ready_us
    entry.exposed_us += exposed_us * span.runs
    entry.idle_us += span.idle_us * span.runs
    entry.queued_us += min(max(queued_us, 0.0), exposed_us) * span.runs
    if entry.waiter is None or span.computation == transfer.computation:
        entry.waiter = span.computation, span.position
