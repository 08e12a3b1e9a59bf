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
        steps, entered, host, kernel = self.steps, clock, clock - leads, Kind.KERNEL
        is_kernel, is_guessed, times_us = self._columns
        durations = np.outer(times_us, self.slowdowns)
        if jitters:
            count = int(is_kernel.sum())
            durations[is_kernel] *= np.array([each.factors(count) for each in jitters]).T
        starts, ends = np.empty_like(durations), np.empty_like(durations)
        idle, flight, host_is_set = np.zeros_like(clock), None, False
        for step, duration, start, end in zip(steps, durations, starts, ends, strict=True):
            if step.launch_us:
                host_is_set |= step.op.host_waits
                host = (clock if step.op.host_waits else host) + step.launch_us
                np.maximum(clock, host, out=start)
            else:
                start[:] = clock
            if step.kind is kernel:
                if flight and step.demands and (taken := flight[0].demands):
                    stretch = step.demands.stretch(1 - taken.sm_share, 1 - taken.memory_share)
                    duration = _beside(start, duration, flight[1], flight[2], stretch)
                clock = np.add(start, duration, out=end)
                continue
            if step.kind is Kind.START:
                columns = self.parties[id(step)]
                begin = start.max() if columns is None else start[columns].max(axis=1)
                flight = step, begin, begin + step.time_us
            if flight and (step.blocks or step.kind is Kind.DONE):
                idle += np.maximum(flight[1] - start, 0.0)
                clock, flight = np.maximum(start, flight[2], out=end), None
            else:
                end[:] = clock = start
        spans, moved_us = ends - starts, times_us * ~is_kernel
        compute, waited = is_kernel @ spans, ~is_kernel @ spans
        guessed = (is_kernel & is_guessed) @ spans + is_guessed @ moved_us
        stalled = np.maximum(clock - entered - compute - waited, 0.0)
        comm_us, hosts = float(moved_us.sum()), host.tolist()
        columns_of = (each.tolist() for each in (clock, compute, waited, idle, stalled, guessed))
        return [
            Departure(
                clock_us,
                hosts[place] if host_is_set else None,
                Frame(self.name, (), 0.0, known_sums=Sums(compute_us, comm_us, *rest)),
            )
            for place, (clock_us, compute_us, *rest) in enumerate(zip(*columns_of, strict=True))
        ]

    @cached_property
    def _columns(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_], Row]:
        rows = [(s.kind is Kind.KERNEL, s.cost.guessed, s.time_us) for s in self.steps]
        is_kernel, is_guessed, times_us = map(np.array, zip(*rows, strict=True))
        return is_kernel, is_guessed, times_us


def _beside(start: Row, duration: Row, begin: Row, end: Row, stretch: float) -> Row:
    """A kernel's time, if it is stretched while a transfer runs."""
    left = duration - np.maximum(begin - start, 0.0)
    shared = np.minimum(left, (end - np.maximum(begin, start)) / stretch)
    slowed: Row = duration + np.maximum(shared, 0.0) * (stretch - 1)
    return slowed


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
        if step.aside or step.host_awaits or step.channel is not None:
            return False
        in_flight += (step.kind is Kind.START) - (step.kind is Kind.DONE)
        if in_flight > 1:
            return False
    return True
