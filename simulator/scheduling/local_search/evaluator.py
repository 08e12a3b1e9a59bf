"""The time of an order, in one flat loop.

A property test holds it equal to the engine for one program whose pairs each lie in one
computation. It follows the engine in late starts, and in slowing kernels beside transfers. It
leaves out the host, the clock and the sharing of links, so the engine has the last word.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from simulator.costs.model import Cost, Demands
from simulator.graph import COLLECTIVE_STREAM, Kind, calls_made
from simulator.scheduling.local_search.tasks import Sort, Tasks

_NO_DEMANDS = Demands()
_TYPICAL_KERNELS = 16


@dataclass(slots=True)
class _Machine:
    clock_us: float = 0.0
    # When each stream will have ended all that it was given.
    free_us: dict[object, float] = field(default_factory=dict)
    # Begin, end, and shares of the SMs and of memory bandwidth, of transfers that slow kernels.
    transfers: list[tuple[float, float, float, float]] = field(default_factory=list)


class Evaluator:
    """One computation under one cost model. `settle` must be called before its callers use it."""

    def __init__(
        self,
        tasks: Tasks,
        costs: Sequence[Cost],
        callees: Mapping[str, "Evaluator"],
        comm_streams: int,
    ) -> None:
        self._tasks, self._comm_streams = tasks, comm_streams
        own = [costs[members[0]] for members in tasks.members]
        self.times_us = [
            c.time_us if op.does_work else 0.0 for op, c in zip(tasks.ops, own, strict=True)
        ]
        self.demands = [
            c.demands if op.does_work else None for op, c in zip(tasks.ops, own, strict=True)
        ]
        # The starts that may lose a race for SMs, and the kernels that they may lose it to.
        self.racers = {t for t, d in enumerate(self.demands) if d and d.race_odds} - tasks.blocking
        self.rivals = {t for t, d in enumerate(self.demands) if d and d.waves}
        self.serial_us: float = sum(self.times_us)
        self.settled_us: float = 0.0
        self._calls: dict[int, list[tuple[Evaluator, int]]] = {}
        for task, op in enumerate(tasks.ops):
            if op.calls:
                calls = [(callees[name], times) for name, times in calls_made(op)]
                if op.kind is Kind.CONDITIONAL:
                    calls = [max(calls, key=lambda call: call[0].serial_us)]
                self._calls[task] = calls
                self.serial_us += sum(callee.serial_us * times for callee, times in calls)
                self.times_us[task] = sum(callee.settled_us * times for callee, times in calls)
        self._order: Sequence[int] = ()

    def settle(self, order: Sequence[int]) -> None:
        """Fix the order that callers run."""
        self._order, self.settled_us = order, self.time_us(order)

    def time_us(self, order: Sequence[int]) -> float:
        """Of a run of tasks that begins and ends with nothing in flight."""
        machine = _Machine()
        self._run(order, machine)
        return machine.clock_us

    def _run(self, order: Sequence[int], machine: _Machine) -> None:
        sorts, times_us, demands = self._tasks.sorts, self.times_us, self.demands
        clock_us, transfers = machine.clock_us, machine.transfers
        ends_us: dict[int, float] = {}
        holders: dict[int, int] = {}
        for place, task in enumerate(order):
            sort = sorts[task]
            if not sort:
                if transfers and (needs := demands[task]):
                    clock_us = _end_beside(transfers, clock_us, times_us[task], needs)
                else:
                    clock_us += times_us[task]
            elif sort is Sort.DONE:
                start = self._tasks.mate[task]
                clock_us = max(clock_us, ends_us[start])
                if holders:
                    holders = {number: each for number, each in holders.items() if each != start}
            elif sort is Sort.START:
                stream = self._stream(task, holders)
                delay_us = self._delay_us(order, place) if task in self.racers else 0.0
                begin_us = max(clock_us + delay_us, machine.free_us.get(stream, 0.0))
                end_us = ends_us[task] = machine.free_us[stream] = begin_us + times_us[task]
                if (takes := demands[task]) and (takes.sm_share or takes.memory_share):
                    transfers.append((begin_us, end_us, takes.sm_share, takes.memory_share))
                if task in self._tasks.blocking:
                    clock_us = end_us
            else:
                machine.clock_us = clock_us
                for callee, times in self._calls[task]:
                    callee._repeat(times, machine)
                clock_us = machine.clock_us
        machine.clock_us = clock_us

    def _delay_us(self, order: Sequence[int], place: int) -> float:
        tasks, times_us, start = self._tasks, self.times_us, order[place]
        rival, cover_us, done = None, 0.0, tasks.mate[start]
        for later in map(order.__getitem__, range(place + 1, len(order))):
            if not (sort := tasks.sorts[later]):
                if rival is None and tasks.ops[later].does_work:
                    if later not in self.rivals:
                        return 0.0
                    rival = later
                cover_us += times_us[later]
                if rival is not None and cover_us > times_us[start] + times_us[rival]:
                    break
            elif (
                sort is Sort.CALL
                or later == done
                or (sort is Sort.START and later in tasks.blocking)
            ):
                break
        if (
            rival is None
            or not (takes := self.demands[start])
            or not (needs := self.demands[rival])
        ):
            return 0.0
        return takes.late_start_us(times_us[start], needs, times_us[rival], cover_us)

    def _stream(self, start: int, holders: dict[int, int]) -> object:
        """A collective takes the first stream that is free, else the one held longest."""
        stream = self._tasks.ops[start].stream
        if self._comm_streams == 1 or stream != COLLECTIVE_STREAM:
            return stream
        free = (number for number in range(self._comm_streams) if number not in holders)
        number = next(free, next(iter(holders), 0))
        holders.pop(number, None)
        holders[number] = start
        return number

    def _repeat(self, times: int, machine: _Machine) -> None:
        """Runs beside a caller's transfer are followed one by one, and the rest multiplied."""
        while (
            times
            and self.settled_us
            and max(machine.free_us.values(), default=0.0) > machine.clock_us
        ):
            self._run(self._order, machine)
            times -= 1
        if times and not self.settled_us:
            self._run(self._order, machine)
        machine.clock_us += times * self.settled_us

    def packing_times_us(self) -> list[float]:
        """Each task's time, and for both ends of a pair, the kernel time that its transfer hides.

        That is less than the transfer's own time where it slows the kernels beside it.
        """
        kernels: defaultdict[Demands, float] = defaultdict(float)
        for sort, time_us, needs in zip(
            self._tasks.sorts, self.times_us, self.demands, strict=True
        ):
            if sort is Sort.KERNEL and time_us:
                kernels[needs or _NO_DEMANDS] += time_us
        longest = sorted(kernels.items(), key=lambda item: -item[1])[:_TYPICAL_KERNELS]
        times_us = list(self.times_us)
        for start, done in self._tasks.mate.items():
            if start > done:
                continue
            if longest and (takes := self.demands[start]):
                left = 1 - takes.sm_share, 1 - takes.memory_share
                slowed_us = sum(time_us * needs.stretch(*left) for needs, time_us in longest)
                times_us[start] *= sum(time_us for _, time_us in longest) / slowed_us
            times_us[done] = times_us[start]
        return times_us


def _end_beside(
    transfers: list[tuple[float, float, float, float]],
    now_us: float,
    left_us: float,
    needs: Demands,
) -> float:
    """When a kernel ends that shares the GPU with these transfers. Drops those that have ended."""
    while True:
        sms_left = memory_left = 1.0
        change_us, any_ended = inf, False
        for begin_us, end_us, sm_share, memory_share in transfers:
            if end_us <= now_us:
                any_ended = True
            elif begin_us > now_us:
                change_us = min(change_us, begin_us)
            else:
                change_us = min(change_us, end_us)
                sms_left, memory_left = sms_left - sm_share, memory_left - memory_share
        if any_ended:
            transfers[:] = [each for each in transfers if each[1] > now_us]
        stretch = needs.stretch(sms_left, memory_left)
        if now_us + left_us * stretch <= change_us:
            return now_us + left_us * stretch
        left_us -= (change_us - now_us) / stretch
        now_us = change_us
