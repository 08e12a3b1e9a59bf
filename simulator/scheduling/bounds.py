"""A step time that no valid order can beat, whatever its overlap and memory limits.

Each stream is relaxed to a preemptive single machine (relaxation.py). A loop or call is one
job that takes its callees' bounds. A pipeline's programs make one DAG, joined where their
transfers meet, so that its fill and drain count.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from typing import NamedTuple

from simulator.costs.machine import CLOCK_TOLERANCE, Load, Power
from simulator.costs.prices import Prices
from simulator.graph import (
    COLLECTIVE_STREAM,
    COMPUTE_STREAM,
    Collective,
    CollectiveKind,
    Graph,
    Kind,
    Op,
    calls_made,
)
from simulator.graph.ops import SYNC_STREAM
from simulator.graph.recorded import BUFFERED, GAP
from simulator.scheduling.relaxation import Jobs, by_paths_us, least_time_us
from simulator.scheduling.stages import Stages, pinned_computations

# A pipeline is bounded stage by stage if its loops unroll to more ops than this.
_MOST_UNROLLED = 500_000
# Sums in another order differ in their last digits, and the bound must not come out above them.
_ROUNDING = 1e-12


class Least(NamedTuple):
    """What one run of a computation takes at least."""

    time_us: float
    # Each stream's work that must end inside it, and all that it gives each stream.
    inside_us: Mapping[str, float]
    all_us: Mapping[str, float]
    # Of all its work, one op after another.
    serial_us: float


def lower_bound_us(graph: Graph, prices: Prices, comm_streams: int = 1) -> float:
    least = computation_bounds(graph, prices, comm_streams)
    entries = [least[program.entry] for program in graph.programs]
    bound_us = max(max(each.time_us, *each.all_us.values(), 0.0) for each in entries)
    if pinned := pinned_computations(graph):
        bound_us = max(bound_us, _pipeline_us(graph, prices, comm_streams, least, pinned))
    power, dispatch_us = prices.machine.power, prices.machine.dispatch_us if bound_us else 0.0
    if power and prices.load:
        streams_us = [us for name, us in entries[0].all_us.items() if name != COMPUTE_STREAM]
        bound_us = _at_any_clock(
            bound_us, max(streams_us, default=0.0), power, prices.load, dispatch_us
        )
    return (bound_us + dispatch_us) * (1 - _ROUNDING)


def _at_any_clock(
    usual_us: float, stream_us: float, power: Power, load: Load, dispatch_us: float
) -> float:
    """Below some clock the kernels take longer than this, and above it their energy does."""

    def least_us(clock: float) -> float:
        kernels_us = load.kernels_us_at(clock)
        return max(usual_us - max(load.kernels_us - kernels_us, 0.0), kernels_us, stream_us)

    clock = power.clock_for(load, lambda each: least_us(each) + power.wait_credit * dispatch_us)
    return least_us(min(clock * (1 + 2 * CLOCK_TOLERANCE), power.top_clock))


def computation_bounds(graph: Graph, prices: Prices, comm_streams: int = 1) -> dict[str, Least]:
    least: dict[str, Least] = {}
    for name in graph.computations:
        builder = _Builder(graph, prices, comm_streams, least)
        builder.add_computation(name, [])
        inside_us = {
            str(machine): sum(loads.values()) for machine, loads in builder.jobs.loads_us.items()
        }
        all_us = inside_us | {
            stream: inside_us.get(stream, 0.0) + work_us
            for stream, work_us in builder.left_running_us.items()
        }
        only_compute = inside_us.keys() <= {COMPUTE_STREAM}
        time_us = sum(inside_us.values()) if only_compute else least_time_us(builder.jobs)
        least[name] = Least(time_us, inside_us, all_us, builder.serial_us)
    return least


class _Builder:
    """Turns ops into jobs. An op that takes no time and joins nothing needs no job."""

    def __init__(
        self, graph: Graph, prices: Prices, comm_streams: int, least: Mapping[str, Least]
    ) -> None:
        self.jobs = Jobs()
        self.serial_us = 0.0
        self.left_running_us: defaultdict[str, float] = defaultdict(float)
        self._graph, self._prices = graph, prices
        self._comm_streams, self._least = comm_streams, least

    def add_computation(self, name: str, after: list[int]) -> list[list[int]]:
        """Returns, for each op, the job that it ends with, if any."""
        computation, costs = self._graph.computations[name], self._prices.costs[name]
        ends: list[list[int]] = []
        transfers: dict[int, int] = {}
        # In a trace, the transfer of each start, which the starts that read it wait for.
        followed: dict[int, int] = {}
        is_trace = self._graph.is_trace
        compute, kernel, start = self.machine(COMPUTE_STREAM), Kind.KERNEL, Kind.START
        for position, op in enumerate(computation.ops):
            earlier = op.operands + op.after
            if len(earlier) == 1:
                before = ends[earlier[0]]
            else:
                before = list({job for p in earlier for job in ends[p]}) if earlier else after
            if position in transfers:
                before = [transfers[position], *(before if len(earlier) > 1 else ())]
            elif op.kind is Kind.DONE and (started := self.started_elsewhere(op)) is not None:
                before = [started, *before]
            time_us = 0.0 if is_trace and op.opcode == GAP else costs[position].time_us
            if op.kind is kernel:
                self.serial_us += time_us
                before = [self.jobs.add(before, time_us, compute)]
            elif op.calls:
                before = [self.add_call(op, before)]
            elif len(before) > 1:
                before = [self.jobs.add(before)]
            if op.kind is start:
                self.serial_us += time_us
                done, needs = computation.done_of.get(position), before
                if is_trace:
                    needs = [*before, *(followed[p] for p in op.operands if p in followed)]
                transfer = followed[position] = self.add_transfer(
                    op, time_us, needs, done is not None
                )
                if done is not None:
                    transfers[done] = transfer
            ends.append(before)
        return ends

    def machine(self, stream: str) -> Hashable:
        return stream

    def started_elsewhere(self, done: Op) -> int | None:
        """The transfer of a done whose start lies in another computation, if that is known."""
        return None

    def add_transfer(self, op: Op, time_us: float, before: list[int], ends_inside: bool) -> int:
        work_us = time_us / self._comm_streams if op.stream == COLLECTIVE_STREAM else time_us
        # A stream of its own, even under the compute stream's name.
        stream = f"{op.stream} transfers"
        if op.sync and op.stream == COLLECTIVE_STREAM and self._graph.fingerprint:
            # XLA runs it on the compute stream, where an async one may overlap it.
            stream = SYNC_STREAM
        if not ends_inside:
            self.left_running_us[stream] += work_us
            return self.jobs.add(list(before))
        job = self.jobs.add(list(before), time_us)
        self.jobs.loads_us.setdefault(self.machine(stream), {})[job] = work_us
        return job

    def add_call(self, op: Op, before: list[int]) -> int:
        calls = [(self._least[callee], times) for callee, times in calls_made(op)]
        if op.kind is Kind.CONDITIONAL:
            calls = [(_costliest([callee for callee, _ in calls]), 1)]
        time_us = sum(callee.time_us * times for callee, times in calls)
        job = self.jobs.add(before, time_us, self.machine(COMPUTE_STREAM))
        for callee, times in calls:
            self.serial_us += callee.serial_us * times
            for stream in callee.all_us.keys() - {COMPUTE_STREAM}:
                inside_us = callee.inside_us.get(stream, 0.0) * times
                loads_us = self.jobs.loads_us.setdefault(self.machine(stream), {})
                loads_us[job] = loads_us.get(job, 0.0) + inside_us
                self.left_running_us[stream] += callee.all_us[stream] * times - inside_us
        return job


def _costliest(branches: list[Least]) -> Least:
    """The branch that the engine takes or, if rounding decides that, what any of them takes."""
    most_us = max(branch.serial_us for branch in branches)
    tied = [branch for branch in branches if branch.serial_us >= most_us * (1 - 1e-9)]
    if len(tied) == 1:
        return tied[0]
    return Least(min(branch.time_us for branch in tied), {}, {}, most_us)


class _PipelineBuilder(_Builder):
    """All programs in one DAG. Callees that hold transfers between programs are unrolled."""

    def __init__(
        self,
        graph: Graph,
        prices: Prices,
        comm_streams: int,
        least: Mapping[str, Least],
        pinned: set[str],
    ) -> None:
        super().__init__(graph, prices, comm_streams, least)
        self.program = 0
        # By line and program, its transfers. Each program's n-th begins with the others' n-th.
        self.lines: defaultdict[Hashable, dict[int, list[int]]] = defaultdict(dict)
        # The jobs of buffered sends and of their recvs, with the kind of each.
        self.buffered: dict[int, CollectiveKind] = {}
        self._pinned, self._stages = pinned, Stages(graph)
        self._roles: dict[Hashable, tuple[list[int] | None, deque[int] | None]] = {}
        self._receiving: defaultdict[Hashable, deque[int]] = defaultdict(deque)

    def machine(self, stream: str) -> Hashable:
        return self.program, stream

    def started_elsewhere(self, done: Op) -> int | None:
        work = done.work
        if not isinstance(work, Collective) or work.kind is not CollectiveKind.RECV:
            return None
        oldest_first = self._receiving[self.program, work.channel]
        return oldest_first.popleft() if oldest_first else None

    def add_transfer(self, op: Op, time_us: float, before: list[int], ends_inside: bool) -> int:
        job = super().add_transfer(op, time_us, before, ends_inside)
        key = id(op), self.program
        line, receiving = self._roles.get(key) or self._roles.setdefault(key, self._role(op))
        if receiving is not None and not ends_inside:
            self.jobs.times_us[job] = time_us
            receiving.append(job)
        if line is not None:
            line.append(job)
            if BUFFERED in op.hints and isinstance(op.work, Collective):
                self.buffered[job] = op.work.kind
        return job

    def _role(self, op: Op) -> tuple[list[int] | None, deque[int] | None]:
        """The transfers on its line, if it meets other programs; and the open ones, if a recv."""
        if not isinstance(work := op.work, Collective):
            return None, None
        spans = self._stages.joined_by(work.groups)
        meets = len(spans) == 1 and all(self.program in span for span in spans)
        line = work.groups, work.channel, None if work.kind.is_pairwise else work.kind
        return (
            self.lines[line].setdefault(self.program, []) if meets else None,
            self._receiving[self.program, work.channel] if work.kind == "recv" else None,
        )

    def add_call(self, op: Op, before: list[int]) -> int:
        if self._pinned.isdisjoint(op.calls):
            return super().add_call(op, before)
        end = before[0] if len(before) == 1 else self.jobs.add(before)
        for callee, times in calls_made(op):
            for _ in range(times):
                ends = self.add_computation(callee, [end])
                end = self.jobs.add(list({end}.union(*ends)))
        return end


def _pipeline_us(
    graph: Graph, prices: Prices, comm_streams: int, least: Mapping[str, Least], pinned: set[str]
) -> float:
    unrolled = sum(
        runs * len(graph.computations[name].ops)
        for program in graph.programs
        for name, runs in graph.executions(program).items()
        if name in pinned
    )
    branches = (op for name in pinned for op in graph.computations[name].callers)
    if unrolled > _MOST_UNROLLED or any(
        op.kind is Kind.CONDITIONAL and pinned.intersection(op.calls) for op in branches
    ):
        return 0.0
    builder = _PipelineBuilder(graph, prices, comm_streams, least, pinned)
    for builder.program, program in enumerate(graph.programs):
        builder.add_computation(program.entry, [])
    before = builder.jobs.before
    for line in builder.lines.values():
        for transfers in zip(*line.values(), strict=False):
            if kinds := {
                builder.buffered[job]: job for job in transfers if job in builder.buffered
            }:
                if (recv := kinds.get(CollectiveKind.RECV)) is not None:
                    before[recv] = [*before[recv], *(job for job in transfers if job != recv)]
                continue
            arrivals = [job for transfer in transfers for job in before[transfer]]
            for transfer in transfers:
                before[transfer] = arrivals
    return by_paths_us(builder.jobs)
