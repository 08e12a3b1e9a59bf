"""What happened in a step, and when.

The engine records frames: one for each run of a computation that it really simulated. A loop's
like trips share one frame. Reports read them flattened, as spans:

    compute      |matmul.1      |matmul.2      |wait: all-gather.done|matmul.3  |
    collectives                 |all-gather.start                    |
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from simulator.costs.machine import load_of
from simulator.costs.model import Cost
from simulator.costs.prices import Prices
from simulator.execution.occupancy import Occupancy, Stretch, occupancy_of
from simulator.execution.steps import Step
from simulator.graph import COMPUTE_STREAM, Kind, Op, Program
from simulator.graph.recorded import SPINS, Part, part_of
from simulator.hardware.cluster import Cluster
from simulator.scheduling.schedule import Schedule


@dataclass(eq=False, slots=True)
class Transfer:
    computation: str
    step: Step
    # It is handed to its stream, reaches that stream's head, begins and ends.
    issued_us: float
    arrived_us: float = 0.0
    start_us: float = 0.0
    end_us: float = 0.0
    # In a trace: when its pause began, what it waited for on other streams, and a recv's send.
    unblocked_us: float = 0.0
    follows: Sequence["Transfer"] = ()
    sent_by: "Transfer | None" = None


@dataclass(slots=True)
class Wait:
    transfer: Transfer
    # The part of the wait in which none of this rank's transfers ran. A background transfer
    # counts only in a wait for such a one.
    idle_us: float


class Sums(NamedTuple):
    """Of one run of a computation, with its callees."""

    compute_us: float
    comm_us: float
    waited_us: float
    idle_us: float
    host_us: float
    guessed_us: float


class Visit(NamedTuple):
    """A frame, moved by `shift_us` and run `repeats` times in a row."""

    frame: "Frame"
    shift_us: float = 0.0
    repeats: int = 1


@dataclass(eq=False, slots=True)
class Frame:
    """One run of a computation. Its lists and dicts go by the index of a step."""

    computation: str
    steps: Sequence[Step]
    start_us: float
    starts_us: list[float] = field(default_factory=list)
    ends_us: list[float] = field(default_factory=list)
    transfers: dict[int, Transfer] = field(default_factory=dict)
    waits: dict[int, Wait] = field(default_factory=dict)
    visits: dict[int, list[Visit]] = field(default_factory=dict)
    known_sums: Sums | None = None

    @property
    def duration_us(self) -> float:
        return self.ends_us[-1] - self.start_us if self.ends_us else 0.0

    def sums(self) -> Sums:
        if self.known_sums:
            return self.known_sums
        compute_us = comm_us = waited_us = idle_us = host_us = guessed_us = 0.0
        ready_us, kernel = self.start_us, Kind.KERNEL
        for step, start, end in zip(self.steps, self.starts_us, self.ends_us, strict=True):
            host_us += start - ready_us
            ready_us = end
            if step.kind is kernel:
                compute_us += end - start
                guessed_us += (end - start) * step.cost.guessed
        for index, wait in self.waits.items():
            waited_us += self.ends_us[index] - self.starts_us[index]
            idle_us += wait.idle_us
        for transfer in self.transfers.values():
            comm_us += transfer.end_us - transfer.start_us
            guessed_us += (transfer.end_us - transfer.start_us) * transfer.step.cost.guessed
        for visits in self.visits.values():
            for frame, _, repeats in visits:
                inner = frame.sums()
                compute_us += inner.compute_us * repeats
                comm_us += inner.comm_us * repeats
                waited_us += inner.waited_us * repeats
                idle_us += inner.idle_us * repeats
                host_us += inner.host_us * repeats
                guessed_us += inner.guessed_us * repeats
        self.known_sums = Sums(compute_us, comm_us, waited_us, idle_us, host_us, guessed_us)
        return self.known_sums


class Span(NamedTuple):
    """An op's time on a stream.

    On the compute stream it is a kernel, or a start or done that `awaits` a transfer or not.
    Those spans follow each other without gaps from `ready_us` to `end_us`; before `start_us`
    the stream waits for the host. On other streams it is a transfer, issued at `ready_us`.
    """

    op: Op
    computation: str
    position: int
    stream: str
    cost: Cost
    ready_us: float
    start_us: float
    end_us: float
    # The part of a wait, or of the time before a transfer's start, spent on other ranks.
    idle_us: float = 0.0
    awaits: "Span | None" = None
    # The runs of the op that this span stands for.
    runs: int = 1

    @property
    def duration_us(self) -> float:
        return self.end_us - self.start_us


class Totals(NamedTuple):
    """One rank's step. Compute, exposed communication, idle, host and copy time add up to it."""

    compute_us: float
    comm_us: float
    exposed_comm_us: float
    # Waiting for other ranks: pipeline bubbles and stragglers. In a trace, pauses too.
    idle_us: float
    # Waiting for the host to launch the next op.
    host_us: float
    # Of compute and communication together, what rests on a guessed price.
    guessed_us: float
    # In a trace, the time in which only copies and memsets ran.
    copy_us: float = 0.0

    @property
    def work_us(self) -> float:
        return self.compute_us + self.comm_us + self.copy_us

    @property
    def guessed_share(self) -> float:
        return self.guessed_us / max(self.work_us, self.guessed_us) if self.guessed_us else 0.0


@dataclass(frozen=True)
class RankTimeline:
    """The step of `rank`, and of the `count` ranks like it, itself included."""

    rank: int
    count: int
    program: Program
    # Its run, in which a callee that ran in lockstep has only its sums.
    outline: Frame = field(repr=False)
    # When its last stream fell idle. After `frame`, that is a wait for transfers without a done.
    end_us: float
    tail_idle_us: float
    # If any callee did, this simulates the step again, op by op.
    detail: Callable[[int], Frame] | None = field(default=None, repr=False, compare=False)
    is_trace: bool = False

    @cached_property
    def occupancy(self) -> Occupancy | None:
        """None unless it replays a trace, which has no loops."""
        is_flat = self.is_trace and not self.outline.visits
        return occupancy_of(_intervals(self.outline)) if is_flat else None

    @cached_property
    def frame(self) -> Frame:
        return self.detail(self.rank) if self.detail else self.outline

    def spans(self) -> Iterator[Span]:
        """Every run of every op that takes or waits for time, in the compute stream's order."""
        return _spans(self.frame, 0.0, None)

    def distinct_spans(self) -> Iterator[Span]:
        """The same for sums: like runs come once, at one of their times, with `runs` set."""
        for frame, runs in self._frame_runs.items():
            yield from _spans(frame, 0.0, runs)

    def time_in(self, computation: str) -> float:
        """The µs that all runs of a computation take together."""
        frames = self._frame_runs.items()
        return sum(f.duration_us * runs for f, runs in frames if f.computation == computation)

    @cached_property
    def _frame_runs(self) -> dict[Frame, int]:
        callees_first: dict[Frame, None] = {}

        def collect(frame: Frame) -> None:
            for visits in frame.visits.values():
                for visit in visits:
                    if visit.frame not in callees_first:
                        collect(visit.frame)
            callees_first[frame] = None

        collect(self.frame)
        runs = dict.fromkeys(reversed(callees_first), 0) | {self.frame: 1}
        for frame in runs:
            for visits in frame.visits.values():
                for visit in visits:
                    runs[visit.frame] += runs[frame] * visit.repeats
        return runs

    def totals(self, step_time_us: float) -> Totals:
        compute_us, comm_us, waited_us, idle_us, host_us, guessed_us = self.outline.sums()
        if self.occupancy:
            compute_us, exposed_us, copy_us, host_us, idle_us = self.occupancy.parts_us.values()
            comm_us, idle_us = self.occupancy.comm_us, idle_us + (step_time_us - self.end_us)
            return Totals(compute_us, comm_us, exposed_us, idle_us, host_us, guessed_us, copy_us)
        waited_us += self.end_us - self.outline.duration_us
        idle_us += self.tail_idle_us
        exposed_us = min(max(waited_us - idle_us, 0.0), comm_us)
        idle_us += step_time_us - self.end_us
        return Totals(compute_us, comm_us, exposed_us, idle_us, host_us, guessed_us)


@dataclass(frozen=True)
class Timeline:
    """Its totals are those of the `busiest` rank."""

    schedule: Schedule
    cluster: Cluster = field(repr=False)
    prices: Prices = field(repr=False)
    ranks: tuple[RankTimeline, ...] = field(repr=False)
    notes: tuple[str, ...] = ()
    # Over the usual one, at which `prices` are.
    clock: float = 1.0

    @cached_property
    def step_time_us(self) -> float:
        return max(rank.end_us for rank in self.ranks)

    @property
    def is_trace(self) -> bool:
        return self.schedule.graph.is_trace

    @cached_property
    def _busiest(self) -> tuple[RankTimeline, Totals]:
        each = ((rank, rank.totals(self.step_time_us)) for rank in self.ranks)
        return max(each, key=lambda pair: round(pair[1].compute_us, 3))

    @property
    def busiest(self) -> RankTimeline:
        """The rank that computes for longest."""
        return self._busiest[0]

    @cached_property
    def exposed_by_stage_us(self) -> list[float]:
        """For each program, on the rank of it that has most."""
        found = dict.fromkeys((each.entry for each in self.schedule.graph.programs), 0.0)
        for rank in self.ranks:
            exposed_us = rank.totals(self.step_time_us).exposed_comm_us
            found[rank.program.entry] = max(found[rank.program.entry], exposed_us)
        return list(found.values())

    @property
    def totals(self) -> Totals:
        return self._busiest[1]

    @cached_property
    def mean_watts(self) -> float | None:
        """Of the busiest rank's GPU. None if the prices hold no energies."""
        power, prices = self.prices.machine.power, self.prices
        if not power or not self.step_time_us:
            return None
        load = prices.load or load_of(self.schedule.graph, prices.costs, self.busiest.program)
        watts = power.idle_watts + power.joules(load, self.clock) / self.step_time_us * 1e6
        return min(watts, power.limit_watts)

    @property
    def compute_us(self) -> float:
        return self.totals.compute_us

    @property
    def comm_us(self) -> float:
        return self.totals.comm_us

    @property
    def exposed_comm_us(self) -> float:
        return self.totals.exposed_comm_us


def _intervals(frame: Frame) -> Iterator[Stretch]:
    """When each op of a trace ran, and when a stream waited for the host or paused."""
    ready_us = frame.start_us
    for index, step in enumerate(frame.steps):
        start_us, end_us, part = frame.starts_us[index], frame.ends_us[index], part_of(step.op)
        paused_us = start_us if step.kind is Kind.START else start_us - step.pause_us
        if step.launch_us:
            yield Stretch(ready_us, paused_us, Part.HOST, index)
        ready_us = end_us
        if transfer := frame.transfers.get(index):
            paused_us, end_us = transfer.unblocked_us, transfer.end_us
            start_us = transfer.arrived_us
        if step.pause_us:
            yield Stretch(paused_us, start_us, part if part is Part.HOST else Part.IDLE, index)
        if transfer and SPINS not in step.op.hints:
            yield Stretch(start_us, transfer.start_us, Part.IDLE, index)
            start_us = transfer.start_us
        if step.op.does_work:
            yield Stretch(start_us, end_us, part, index)


def _spans(frame: Frame, shift_us: float, runs: int | None) -> Iterator[Span]:
    """A frame's spans: with those of its callees, or else alone and counted `runs` times."""
    end_us = frame.start_us + shift_us
    for index, step in enumerate(frame.steps):
        ready_us, end_us = end_us, frame.ends_us[index] + shift_us
        if step.calls:
            for callee, moved_us, repeats in frame.visits[index] if runs is None else ():
                for repeat in range(repeats if callee.steps else 0):
                    yield from _spans(
                        callee, shift_us + moved_us + repeat * callee.duration_us, None
                    )
            continue
        if index in frame.transfers:
            yield _transfer_span(frame.transfers[index], shift_us, runs or 1)
        wait = frame.waits.get(index)
        yield Span(
            step.op,
            frame.computation,
            step.position,
            COMPUTE_STREAM,
            step.cost,
            ready_us,
            frame.starts_us[index] + shift_us,
            end_us,
            wait.idle_us if wait else 0.0,
            _transfer_span(wait.transfer, shift_us, runs or 1) if wait else None,
            runs or 1,
        )


def _transfer_span(transfer: Transfer, shift_us: float, runs: int) -> Span:
    step = transfer.step
    return Span(
        step.op,
        transfer.computation,
        step.position,
        step.stream,
        step.cost,
        transfer.issued_us + shift_us,
        transfer.start_us + shift_us,
        transfer.end_us + shift_us,
        transfer.start_us - transfer.arrived_us,
        runs=runs,
    )
