"""A scheduled computation, cut down to the ops that take time or wait for it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby

from simulator.costs.machine import Machine
from simulator.costs.model import Cost, Demands
from simulator.costs.prices import Prices
from simulator.graph import COLLECTIVE_STREAM, HOST_SYNC, Collective, Kind, Op, calls_made
from simulator.graph.ops import SYNC_STREAM
from simulator.scheduling.schedule import Schedule

_LAUNCH_NOTHING = frozenset({Kind.PARAMETER, Kind.CONSTANT, Kind.TUPLE, Kind.ELEMENT, Kind.VIEW})


@dataclass(slots=True)
class Step:
    kind: Kind
    time_us: float
    launch_us: float
    demands: Demands | None
    op: Op
    position: int
    cost: Cost
    # A start's stream.
    stream: str = ""
    # A start that the compute stream waits for at once.
    blocks: bool = False
    # How long a start waits for SMs.
    delay_us: float = 0.0
    # A start that no other transfer or kernel can notice.
    aside: bool = False
    # For a start or a done, the start's position; None if the pair is split across computations.
    pair: int | None = None
    # What joins the ends of a split pair.
    channel: Hashable = None
    # For a host synchronisation, the indices of the steps that the host waits for.
    host_awaits: Sequence[int] = ()
    # For a start in a trace, the indices of the starts whose transfers it waits for.
    follows: Sequence[int] = ()
    # In a trace, how long its stream stands idle before it.
    pause_us: float = 0.0
    # A kernel with a pause or with `host_awaits`. The engine's inner loop asks only this.
    is_held: bool = False
    # What a loop, call or conditional runs, and how often.
    calls: Sequence[tuple[str, int]] = ()


def plan_steps(schedule: Schedule, prices: Prices, comm_streams: int) -> dict[str, list[Step]]:
    plans: dict[str, list[Step]] = {}
    starts: list[Step] = []
    for name, computation in schedule.graph.computations.items():
        ops, costs = computation.ops, prices.costs[name]
        done_of, steps, kernel, start = computation.done_of, [], Kind.KERNEL, Kind.START
        syncs: list[Step] = []
        for position in schedule.orders[name]:
            op = ops[position]
            kind = op.kind
            if kind in _LAUNCH_NOTHING:
                continue
            cost = costs[position]
            if kind is kernel or kind is start:
                demands, launch_us = cost.demands, 0.0
                if demands:
                    launch_us = demands.launch_us if op.host_us is None else op.host_us
                    launch_us *= demands.host_slowdown
                elif op.given_us is not None:
                    launch_us = op.host_us or 0.0
                step = Step(kind, cost.time_us, launch_us, demands, op, position, cost)
                if kind is start:
                    step.stream, step.blocks = op.stream, schedule.is_sync(op)
                    step.pair = position if position in done_of else None
                    starts.append(step)
                elif op.opcode == HOST_SYNC:
                    syncs.append(step)
            else:
                step = Step(kind, 0.0, 0.0, None, op, position, cost)
                if op.calls:
                    step.calls = _calls_taken(op, plans)
                elif op.operands and op.operands[0] in done_of:
                    step.pair = op.operands[0]
            if step.pair is None and (kind is start or kind is Kind.DONE):
                work = op.work
                step.channel = (
                    (work.kind.value, work.channel) if isinstance(work, Collective) else work
                )
            steps.append(step)
        _assign_streams_and_launches(steps, schedule, prices, comm_streams)
        if syncs:
            _find_what_the_host_awaits(syncs, steps)
        if schedule.graph.is_trace:
            _add_recorded_waits(steps)
        plans[name] = steps
    _set_aside(starts, len(schedule.graph.programs) > 1)
    return plans


def _assign_streams_and_launches(
    steps: Sequence[Step], schedule: Schedule, prices: Prices, comm_streams: int
) -> None:
    if schedule.keeps_sync_marks and schedule.graph.fingerprint:
        _keep_sync_ones_apart(steps)
    if prices.machine.command_buffer_kernels:
        _launch_in_command_buffers(steps, prices.machine)
    if comm_streams > 1:
        _spread_over_streams(steps, comm_streams)


def _keep_sync_ones_apart(steps: Sequence[Step]) -> None:
    """XLA runs a synchronous collective on the compute stream, so it queues behind an async one
    only if they share a communicator."""
    in_flight: dict[int | None, object] = {}
    for step in steps:
        if step.kind is Kind.DONE:
            in_flight.pop(step.pair, None)
        elif step.stream == COLLECTIVE_STREAM and isinstance(work := step.op.work, Collective):
            if not step.blocks:
                in_flight[step.pair] = work.groups
            elif step.op.sync and in_flight and work.groups not in in_flight.values():
                step.stream = SYNC_STREAM


def _launch_in_command_buffers(steps: Sequence[Step], machine: Machine) -> None:
    """The host launches a run of kernels as one CUDA graph. Collectives and loops end a run."""
    with_gap: dict[int, Cost] = {}
    for is_buffered, run in groupby(
        steps, lambda step: not step.calls and not isinstance(step.op.work, Collective)
    ):
        launched = [step for step in run if step.launch_us and step.op.host_us is None]
        if is_buffered and len(launched) >= machine.command_buffer_kernels:
            for step in launched[1:]:
                step.launch_us = 0.0
            del launched[1:]
        for step in launched:
            step.time_us += machine.launch_gap_us
            if (key := id(step.cost)) not in with_gap:
                with_gap[key] = replace(step.cost, time_us=step.time_us)
            step.cost = with_gap[key]


def _set_aside(starts: Sequence[Step], is_pipeline: bool) -> None:
    """A background transfer is still noticed by one that queues behind it or meets it."""

    def ties(step: Step) -> set[object]:
        work = step.op.work
        if is_pipeline and isinstance(work, Collective) and work.kind.is_pairwise:
            return {step.op.stream, (work.groups, work.channel)}
        return {step.op.stream}

    aside = [step for step in starts if step.op.background]
    noticed = {tie for step in starts if aside and not step.op.background for tie in ties(step)}
    while found := [step for step in aside if not noticed.isdisjoint(ties(step))]:
        aside = [step for step in aside if noticed.isdisjoint(ties(step))]
        noticed.update(*map(ties, found))
    for step in aside:
        step.aside = True


def _find_what_the_host_awaits(syncs: Sequence[Step], steps: Sequence[Step]) -> None:
    indices = {step.position: index for index, step in enumerate(steps)}
    for step in syncs:
        step.host_awaits = [indices[each] for each in step.op.operands if each in indices]
        step.is_held = True


def _add_recorded_waits(steps: Sequence[Step]) -> None:
    starts: dict[int, int] = {}
    for index, step in enumerate(steps):
        step.pause_us = step.op.pause_us
        if step.kind is Kind.START:
            step.follows = [starts[each] for each in step.op.operands if each in starts]
            starts[step.position] = index
        elif step.pause_us:
            step.is_held = True


def _calls_taken(op: Op, plans: Mapping[str, Sequence[Step]]) -> list[tuple[str, int]]:
    """A conditional takes its costliest branch."""
    if op.kind is not Kind.CONDITIONAL:
        return calls_made(op)

    @cache
    def serial_us(name: str) -> float:
        calls = (call for step in plans[name] for call in step.calls)
        own_us = sum(step.time_us for step in plans[name])
        return own_us + sum(serial_us(callee) * times for callee, times in calls)

    return [(max(op.calls, key=serial_us), 1)]


def _spread_over_streams(steps: Sequence[Step], count: int) -> None:
    """A collective takes the first stream that no open pair holds, else the one held longest."""
    holders: dict[int, int] = {}
    for step in steps:
        if step.stream == COLLECTIVE_STREAM:
            free = (number for number in range(count) if number not in holders)
            number = next(free, next(iter(holders), 0))
            holders.pop(number, None)
            holders[number] = step.position
            step.stream += f" {number + 1}"
        elif step.kind is Kind.DONE:
            holders = {number: start for number, start in holders.items() if start != step.pair}
