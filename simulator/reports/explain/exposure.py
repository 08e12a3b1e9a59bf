"""Why each exposed transfer is exposed. Its exposed time is split among reasons, and adds up.

    all-to-all.7   2.10 ms exposed   no independent compute: it takes 2.40 ms, and 300.0 µs of
                                     compute is independent of it

A kernel can hide only one transfer of a stream, so exposed transfers claim the independent kernels
nearest to them, and each is left with what the others have not claimed:

    it could claim a kernel that runs alone            the order
    ... one that runs beside another transfer          the stream was busy
    ... one that only a control edge keeps away        a control edge
    it could claim nothing                             no independent compute

The first two are laid to the memory limit or to the estimator as far as a schedule made without
that limit, or with the true costs, really hides more.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from simulator.base.units import format_bytes, format_us
from simulator.costs.prices import Prices
from simulator.execution.timeline import Timeline
from simulator.graph import Kind
from simulator.reports.explain.independence import Independence, Mask
from simulator.reports.explain.op_profile import Entry, OpKey, OpProfile

# Less than this is the rounding of two long sums.
_NOTHING_US = 1e-6
_NEAR_ENOUGH = 0.05
Column = NDArray[np.float64]


class Reason(StrEnum):
    NO_INDEPENDENT_COMPUTE = "no independent compute"
    CONTROL_EDGE = "control edge"
    SYNCHRONOUS = "marked synchronous"
    STREAM_BUSY = "stream busy"
    MEMORY_LIMIT = "memory limit"
    ESTIMATOR_ERROR = "estimator error"
    ORDER = "the order"
    # A trace shows when ops ran, but not which others could have.
    HOST = "the host is late"
    RECORDED = "as recorded"


@dataclass
class Exposure:
    entry: Entry
    # Over all of its runs.
    reasons_us: dict[Reason, float] = field(default_factory=dict)
    # Of one run: the compute outside its start and done that needs neither, by data alone, with
    # control edges too, and of that, what runs beside no transfer.
    by_data_us: float = 0.0
    independent_us: float = 0.0
    alone_us: float = 0.0
    why: str = ""

    @property
    def reason(self) -> Reason:
        return max(self.reasons_us, key=self.reasons_us.__getitem__)

    def blame(self, reason: Reason, time_us: float) -> None:
        self.reasons_us[reason] = self.reasons_us.get(reason, 0.0) + time_us
        if self.reasons_us[reason] < _NOTHING_US / 100:
            del self.reasons_us[reason]


def find_exposures(
    timeline: Timeline, op_profile: OpProfile, beliefs: Prices, without: Mapping[Reason, OpProfile]
) -> dict[OpKey, Exposure]:
    """`beliefs` are the estimator's. `without` has the same rank's step with a cause removed."""
    found = {key: Exposure(e) for key, e in op_profile.items() if e.exposed_us > _NOTHING_US}
    if timeline.busiest.occupancy:
        return {key: _in_a_trace(each) for key, each in found.items()}
    by_home: dict[str, list[OpKey]] = defaultdict(list)
    for key, exposure in found.items():
        by_home[(exposure.entry.waiter or key)[0]].append(key)
    for name, keys in by_home.items():
        claims = _Claims(timeline, op_profile, name)
        for key in keys:
            claims.settle(key, found[key])
    for reason, other in without.items():
        _attribute_to(reason, found, other)
    for key, exposure in found.items():
        exposure.why = _why(key, exposure, timeline, beliefs, without)
    return found


def _in_a_trace(exposure: Exposure) -> Exposure:
    entry = exposure.entry
    exposure.blame(Reason.HOST, entry.host_bound_us)
    exposure.blame(Reason.RECORDED, entry.exposed_us - entry.host_bound_us)
    time = format_us(exposure.reasons_us[exposure.reason])
    what = (
        "the next kernel is not yet launched"
        if exposure.reason is Reason.HOST
        else "no kernel runs"
    )
    exposure.why = f"it takes {format_us(entry.comm_us)}, and for {time} of that {what}"
    return exposure


class _Claims:
    """The compute of one computation that exposed transfers have not yet claimed."""

    def __init__(self, timeline: Timeline, op_profile: OpProfile, name: str) -> None:
        self._schedule, self._name = timeline.schedule, name
        graph, order = timeline.schedule.graph, timeline.schedule.orders[name]
        computation = graph.computations[name]
        self._by_data = self._by_all = Independence(computation, order, control=False)
        if any(op.after for op in computation.ops):
            self._by_all = Independence(computation, order, control=True)
        self._entries = [op_profile.get((name, position)) for position in order]
        self._compute_us = np.array(
            [e.compute_us / (e.runs or 1) if e else 0.0 for e in self._entries]
        )
        # A loop's kernels are not told apart, and count as running beside its own transfers.
        self._calls_us = np.zeros(len(order))
        for place, position in enumerate(order):
            op = computation.ops[position]
            if op.kind is Kind.LOOP or op.kind is Kind.CALL:
                trips = 1 if op.trips is None else op.trips
                self._calls_us[place] = trips * _compute_of_one_run(
                    timeline, op_profile, op.calls[0]
                )
        self._pools: dict[str, tuple[Column, Column, Column]] = {}

    def _pools_of(self, stream: str) -> tuple[Column, Column, Column]:
        """What runs alone; and unclaimed, what runs alone and what runs beside that stream."""
        if stream not in self._pools:
            beside = [
                e.beside_us.get(stream, 0.0) / (e.runs or 1) if e else 0.0 for e in self._entries
            ]
            alone = np.maximum(self._compute_us - beside, 0.0)
            self._pools[stream] = alone, alone.copy(), beside + self._calls_us
        return self._pools[stream]

    def settle(self, key: OpKey, exposure: Exposure) -> None:
        entry, place_of = exposure.entry, self._by_data.place_of
        done = place_of[entry.waiter[1]] if entry.waiter else len(place_of)
        start = place_of[key[1]] if key[0] == self._name else -1
        if entry.waiter == key:
            computation = self._schedule.graph.computations[self._name]
            done = place_of[computation.done_of.get(key[1], key[1])]
        start = start if start < done else -1
        near, by_data = self._by_data.around(start, done)
        by_all = by_data if self._by_all is self._by_data else self._by_all.around(start, done)[1]
        alone, free, beside = (column[near] for column in self._pools_of(entry.op.stream))
        work_us = self._compute_us[near] + self._calls_us[near]
        exposure.by_data_us = float(work_us[by_data].sum())
        exposure.independent_us = float(work_us[by_all].sum())
        exposure.alone_us = float(alone[by_all].sum())
        if self._schedule.is_sync(entry.op) or self._schedule.scheduler == "sync":
            exposure.blame(Reason.SYNCHRONOUS, entry.exposed_us)
            return
        exposure.blame(Reason.STREAM_BUSY, entry.queued_us)
        left_us = (entry.exposed_us - entry.queued_us) / entry.runs
        for reason, pool, mask in (
            (Reason.ORDER, free, by_all),
            (Reason.STREAM_BUSY, beside, by_all),
            (Reason.CONTROL_EDGE, free, by_data & ~by_all),
            (Reason.CONTROL_EDGE, beside, by_data & ~by_all),
        ):
            claimed_us = _claim(pool, mask, done - near.start, left_us)
            exposure.blame(reason, claimed_us * entry.runs)
            left_us -= claimed_us
        exposure.blame(Reason.NO_INDEPENDENT_COMPUTE, left_us * entry.runs)


def _compute_of_one_run(timeline: Timeline, op_profile: OpProfile, name: str) -> float:
    entries = (op_profile.get((name, position)) for position in timeline.schedule.orders[name])
    return sum(entry.compute_us / entry.runs for entry in entries if entry and entry.runs)


def _claim(pool: Column, mask: Mask, centre: int, wanted_us: float) -> float:
    """Take up to `wanted_us` out of the pool, from the places nearest the centre."""
    places = np.flatnonzero(mask & (pool > 0)) if wanted_us > 0 else ()
    if not len(places):
        return 0.0
    nearest = np.asarray(places)[np.argsort(np.abs(np.asarray(places) - centre), kind="stable")]
    offered = pool[nearest]
    taken = np.clip(wanted_us - (np.cumsum(offered) - offered), 0.0, offered)
    pool[nearest] -= taken
    return float(taken.sum())


def _attribute_to(reason: Reason, found: Mapping[OpKey, Exposure], other: OpProfile) -> None:
    """Another order also exposes what this one hides, so only its net gain is shared out."""
    gain_us = sum(each.entry.exposed_us for each in found.values())
    gain_us -= sum(entry.exposed_us for entry in other.values())
    gains_us = {key: each.entry.exposed_us - _exposed_in(other, key) for key, each in found.items()}
    for key in sorted(gains_us, key=lambda key: -gains_us[key]):
        exposure, due_us = found[key], gains_us[key]
        for cause in (Reason.ORDER, Reason.STREAM_BUSY):
            moved_us = max(min(exposure.reasons_us.get(cause, 0.0), due_us, gain_us), 0.0)
            exposure.blame(reason, moved_us)
            exposure.blame(cause, -moved_us)
            due_us, gain_us = due_us - moved_us, gain_us - moved_us


def _exposed_in(op_profile: OpProfile, key: OpKey) -> float:
    return op_profile[key].exposed_us if key in op_profile else 0.0


def _why(
    key: OpKey,
    exposure: Exposure,
    timeline: Timeline,
    beliefs: Prices,
    without: Mapping[Reason, OpProfile],
) -> str:
    """The figures behind its main reason, for one run."""
    entry, schedule, reason = exposure.entry, timeline.schedule, exposure.reason
    takes, spare = format_us(entry.comm_us / entry.runs), format_us(exposure.independent_us)
    otherwise = format_us(_exposed_in(without.get(reason, {}), key) / entry.runs)
    exposed_us = entry.exposed_us / entry.runs
    match reason:
        case Reason.SYNCHRONOUS:
            some = f"{spare} of" if exposure.independent_us else "no"
            return f"nothing may run in its {takes}, and {some} compute is independent of it"
        case Reason.CONTROL_EDGE:
            held = format_us(exposure.by_data_us - exposure.independent_us)
            return f"it takes {takes}, and control edges keep {held} of compute away from it"
        case Reason.MEMORY_LIMIT:
            limit = format_bytes(schedule.memory_limit_bytes or 0)
            return f"without the limit of {limit}, {otherwise} of its {takes} is exposed"
        case Reason.ESTIMATOR_ERROR:
            believed_us = beliefs.costs[key[0]][key[1]].time_us
            error = f"expects {format_us(believed_us)}, and it takes {takes}"
            if abs(believed_us * entry.runs - entry.comm_us) <= _NEAR_ENOUGH * entry.comm_us:
                error = f"is right about its {takes}, but not about the ops around it"
            return f"{beliefs.model} {error}; with true costs, {otherwise} is exposed"
        case Reason.STREAM_BUSY if 2 * entry.queued_us >= exposure.reasons_us[reason]:
            queued = format_us(entry.queued_us / entry.runs)
            return f"{queued} of the wait is for earlier transfers, and it takes {takes}"
        case Reason.STREAM_BUSY:
            beside = format_us(exposure.independent_us - exposure.alone_us)
            return (
                f"it takes {takes}, and other transfers run beside the {beside} that could hide it"
            )
        case Reason.ORDER:
            alone = format_us(exposure.alone_us)
            return f"it takes {takes}, and {alone} of independent compute hides nothing"
    if exposure.by_data_us >= exposed_us:
        return f"it takes {takes}, and other transfers need the {spare} that is independent of it"
    hidden_us = max(entry.comm_us / entry.runs - exposed_us, 0.0) + exposure.by_data_us
    if hidden_us < 0.05:
        return f"it takes {takes}, and every kernel either feeds it or needs it"
    return f"it takes {takes}, and only {format_us(hidden_us)} of compute can run beside it"
