"""Roles of one program that run a computation together, as columns of arrays.

A straggler or jitter makes the ranks of a tensor-parallel group differ, and then they meet at every
collective. If a computation has one transfer in flight at a time and meets only its own program's
ranks, no event is needed: a transfer begins at the latest of their clocks. Only its sums are kept.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, repeat
from operator import sub
from typing import NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from simulator.execution.folding import Role
from simulator.execution.jitter import Jitter
from simulator.execution.steps import Step
from simulator.execution.timeline import Frame, Sums
from simulator.execution.transfers import Fabric
from simulator.graph import Kind

Row = NDArray[np.float64]
# A longer computation is entered, and its callees run in lockstep.
_MOST_STEPS = 20_000
_DIGITS = 6


# A role's clock and its host's, in µs, and its jitter.
Arrival = tuple[float, float, Jitter | None]


class Departure(NamedTuple):
    """Times count from the first role's arrival."""

    clock_us: float
    # How far the host has got; None if it only added its launches.
    host_us: float | None
    frame: Frame


class _Plan(NamedTuple):
    # The first step of each run: kernels with nothing beside them, or any other step by itself.
    firsts: list[int]
    # By step. The host's time up to a step's launch is minus infinity if it needs none.
    is_kernel: NDArray[np.bool_]
    is_guessed: NDArray[np.bool_]
    kernels_us: Row
    launched_us: Row
    # Of all transfers.
    comm_us: float
    guessed_us: float


@dataclass
class Cohort:
    """The roles that a computation ties together, and its steps with all callees unrolled."""

    name: str
    roles: list[int]
    slowdowns: Row
    steps: list[Step]
    # By a start's id: for each role, the columns of those that it meets. None for all.
    parties: dict[int, NDArray[np.int64] | None]
    launch_us: float
    arrivals: dict[int, Arrival] = field(default_factory=dict)
    gathered: simpy.Event | None = None
    _known: dict[tuple[float, ...], list[Departure]] = field(default_factory=dict)

    def run(self) -> dict[int, tuple[float, float, Frame]]:
        """Once all have arrived: each role's clock, its host's, and its sums."""
        clocks, hosts, jitters = zip(*map(self.arrivals.pop, self.roles), strict=True)
        base_us, first = clocks[0], self.steps[0]
        offsets = [clock_us - base_us for clock_us in clocks]
        # A host that is further ahead than all its launches take cannot hold anything up.
        most_us = 0.0 if first.op.host_waits and first.launch_us else self.launch_us
        leads = [min(lead_us, most_us) for lead_us in map(sub, clocks, hosts)]
        key = () if jitters[0] else tuple([round(each, _DIGITS) for each in offsets + leads])
        if not key or key not in self._known:
            noisy = list(filter(None, jitters))
            self._known[key] = self._walk(np.array(offsets), np.array(leads), noisy)
        return {
            role: (
                base_us + clock,
                host_us + self.launch_us if host is None else base_us + host,
                frame,
            )
            for role, host_us, (clock, host, frame) in zip(
                self.roles, hosts, self._known[key], strict=True
            )
        }

    def _walk(self, clock: Row, leads: Row, jitters: Sequence[Jitter]) -> list[Departure]:
        plan = self._plan
        durations = np.outer(plan.kernels_us, self.slowdowns)
        if jitters:
            count = int(plan.is_kernel.sum())
            durations[plan.is_kernel] *= np.array([each.factors(count) for each in jitters]).T
        # A run's kernels follow each other without a gap from the earliest time at which none of
        # them would wait for its launch. That time is `needs` after the host's own start.
        before = durations.cumsum(axis=0) - durations
        needs = np.maximum.reduceat(plan.launched_us[:, None] - before, plan.firsts)
        needs += before[plan.firsts]
        entered, host, flight, host_is_set = clock, clock - leads, None, False
        compute, guessed = durations.sum(axis=0), plan.is_guessed @ durations
        waited, idle = np.zeros_like(clock), np.zeros_like(clock)
        runs = zip(plan.firsts, needs, np.add.reduceat(durations, plan.firsts), strict=True)
        for first, need, duration in runs:
            step = self.steps[first]
            if step.launch_us and step.op.host_waits:
                host, host_is_set = clock + (step.launch_us - plan.launched_us[first]), True
            start = clock = np.maximum(clock, host + need) if step.kind is not Kind.DONE else clock
            if step.kind is Kind.KERNEL:
                clock = start + duration
                if flight and step.demands and (taken := flight[0].demands):
                    stretch = step.demands.stretch(1 - taken.sm_share, 1 - taken.memory_share)
                    extra = _extra(start, duration, flight[1], flight[2], stretch)
                    clock, compute = clock + extra, compute + extra
                    guessed = guessed + extra if step.cost.guessed else guessed
                continue
            if step.kind is Kind.START:
                columns = self.parties[id(step)]
                begin = max(start.tolist()) if columns is None else start[columns].max(axis=1)
                flight = step, begin + step.delay_us, begin + step.delay_us + step.time_us
            if flight and (step.blocks or step.kind is Kind.DONE):
                idle += np.maximum(flight[1] - start, 0.0)
                clock, flight = np.maximum(start, flight[2]), None
                waited += clock - start
        stalled = np.maximum(clock - entered - compute - waited, 0.0)
        sums = (
            clock,
            host + self.launch_us,
            compute,
            waited,
            idle,
            stalled,
            guessed + plan.guessed_us,
        )
        return [
            Departure(
                clock_us,
                host_us if host_is_set else None,
                Frame(self.name, (), 0.0, known_sums=Sums(compute_us, plan.comm_us, *rest)),
            )
            for clock_us, host_us, compute_us, *rest in np.array(sums).T.tolist()
        ]

    @cached_property
    def _plan(self) -> _Plan:
        steps, firsts, in_flight = self.steps, [], False
        for place, step in enumerate(steps):
            follows_kernel = place and steps[place - 1].kind is step.kind is Kind.KERNEL
            if in_flight or step.op.host_waits or not follows_kernel:
                firsts.append(place)
            if step.kind is not Kind.KERNEL:
                in_flight = step.kind is Kind.START and not step.blocks
        rows = [(s.kind is Kind.KERNEL, s.cost.guessed, s.time_us, s.launch_us) for s in steps]
        is_kernel, is_guessed, times_us, launches_us = map(np.array, zip(*rows, strict=True))
        launched_us = np.where(launches_us > 0, launches_us.cumsum(), -np.inf)
        moved_us = times_us * ~is_kernel
        sums = float(moved_us.sum()), float(is_guessed @ moved_us)
        return _Plan(firsts, is_kernel, is_guessed, times_us * is_kernel, launched_us, *sums)


def _extra(start: Row, duration: Row, begin: Row | float, end: Row | float, stretch: float) -> Row:
    """What a kernel loses by being stretched while a transfer runs."""
    beside = np.maximum(begin, start)
    shared = np.minimum(duration - (beside - start), (end - beside) / stretch)
    extra: Row = np.maximum(shared, 0.0) * (stretch - 1)
    return extra


def find_cohort(
    name: str, role: int, plans: Mapping[str, Sequence[Step]], fabric: Fabric, roles: Sequence[Role]
) -> Cohort | None:
    steps = list(islice(_unrolled(name, plans), _MOST_STEPS + 1))
    if len(steps) > _MOST_STEPS or not _one_at_a_time(steps):
        return None
    starts = [step for step in steps if step.kind is Kind.START]
    distinct = {id(step): step for step in starts}
    met: dict[int, dict[int, frozenset[int]]] = {}
    members = [role]
    for member in members:
        keys = {key: fabric.line_key(member, step) for key, step in distinct.items()}
        met[member] = {
            key: found[0] if found else frozenset([member]) for key, found in keys.items()
        }
        members += {other for party in met[member].values() for other in party} - set(members)
    if len(members) == 1 or any(roles[each].program is not roles[role].program for each in members):
        return None
    # None may leave before the last has come, or its next transfers would lie in the past.
    heard = {member: frozenset([member]) for member in members}
    for step in starts:
        if all(len(each) == len(members) for each in heard.values()):
            break
        heard = {m: frozenset().union(*map(heard.__getitem__, met[m][id(step)])) for m in members}
    if any(len(each) < len(members) for each in heard.values()):
        return None
    members.sort()

    def columns(key: int) -> NDArray[np.int64] | None:
        rows = [list(map(members.index, met[member][key])) for member in members]
        width = max(map(len, rows))
        return None if width == len(members) else np.array([np.resize(r, width) for r in rows])

    slowdowns = np.array([roles[member].slowdown for member in members])
    launch_us = sum(step.launch_us for step in steps)
    return Cohort(
        name, members, slowdowns, steps, {key: columns(key) for key in distinct}, launch_us
    )


def _unrolled(name: str, plans: Mapping[str, Sequence[Step]]) -> Iterator[Step]:
    for step in plans[name]:
        if step.calls:
            for callee, times in step.calls:
                once = list(islice(_unrolled(callee, plans), _MOST_STEPS + 1)) if times else []
                yield from chain.from_iterable(repeat(once, times)) if once else ()
        else:
            yield step


def _one_at_a_time(steps: Sequence[Step]) -> bool:
    in_flight = 0
    for step in steps:
        if step.aside or step.is_held or step.pause_us or step.channel is not None:
            return False
        in_flight += (step.kind is Kind.START) - (step.kind is Kind.DONE)
        if in_flight > 1:
            return False
    return True
