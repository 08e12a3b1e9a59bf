"""One computation as XLA's scheduler sees it: a column for each fact that a rule reads."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from simulator.costs.model import Cost
from simulator.formats.xla_release import Release
from simulator.graph import Computation, HostCopy, Kind, Op
from simulator.scheduling.resources import COPIES, Slots, resource_of, slots_needed

# The latency of every edge but that from a start to its done.
EDGE_LATENCY = 1.0
_TRIVIAL_KINDS = frozenset({Kind.PARAMETER, Kind.CONSTANT, Kind.ELEMENT, Kind.VIEW})
# The reader files these under trivial kinds, but XLA lets them compete.
_COMPETING = frozenset(
    {"opt-barrier", "after-all", "add-dependency", "partition-id", "replica-id", "custom-call"}
)
_TRIVIAL_KERNELS = frozenset({"broadcast", "iota"})
_SLOW_EDGE_STARTS = frozenset({"all-reduce-start", "all-gather-start", "collective-permute-start"})


class Role(NamedTuple):
    """All that sets an op apart from a plain kernel. The walk runs backwards, so a done takes a
    slot and its start gives it back.
    """

    takes: tuple[str, ...] = ()
    gives_back: tuple[str, ...] = ()
    # The slots that must be free for it to be placed.
    needs: tuple[tuple[str, int], ...] = ()
    forced_early: bool = False
    forced_to_wait: bool = False
    delay_priority: int = 0
    writes_to_host: bool = False
    # For a done: its opcode, if any start in the computation is forced to wait, and if its own is.
    opcode: str = ""
    start_waits: bool = False
    follows_data: bool = False


PLAIN = Role()


class Nodes:
    def __init__(
        self,
        computation: Computation,
        predecessors: Sequence[tuple[int, ...]],
        costs: Sequence[Cost],
        is_sync: Callable[[Op], bool],
        callees: Mapping[str, Slots],
        limits: Slots,
        slow_control_edges: bool,
        release: Release,
    ) -> None:
        ops = self.ops = computation.ops
        self.predecessors = predecessors
        self.done_of = computation.done_of
        # Of the pairs that XLA takes for asynchronous.
        self.start_of = {
            done: start
            for start, done in self.done_of.items()
            if not is_sync(ops[start])
            if release.collective_fusions or not ops[start].is_collective_fusion
        }
        self.costs = [cost.time_us for cost in costs]
        self.transfers = {start: costs[start].time_us for start in self.done_of}
        for start, done in self.done_of.items():
            self.costs[start] = self.costs[done]
        # The starts whose control edges carry the transfer time too.
        self.slow_starts = {
            start
            for start in (self.done_of if slow_control_edges else ())
            if ops[start].opcode in _SLOW_EDGE_STARTS and not costs[start].guessed
        }
        self.roles = _roles(computation, callees, limits, release)
        self.trivial = _trivial(computation)
        self.depths = self._async_depths()
        start_of = self.start_of.keys()
        self.unlocks_done = [not start_of.isdisjoint(op.operands) for op in ops]

    def latency(self, earlier: int, later: int) -> float:
        if self.done_of.get(earlier) == later or earlier in self.slow_starts:
            return self.transfers[earlier]
        return EDGE_LATENCY

    def _async_depths(self) -> list[float]:
        """The greatest total transfer time on any path down to each op."""
        depths = [0.0] * len(self.ops)
        for node, before in enumerate(self.predecessors):
            if node in self.start_of:
                depths[node] = max(depths[p] + self.latency(p, node) for p in before)
            elif len(before) == 1:
                depths[node] = depths[before[0]]
            elif before:
                depths[node] = max([depths[p] for p in before])
        return depths

    def feeds(self, done: int, other: int) -> bool:
        """Whether what the other done's start reads is computed from what this one's reads."""
        ops = self.ops
        waiting = list(ops[ops[other].operands[0]].operands)
        sources = set(ops[ops[done].operands[0]].operands).difference(waiting)
        first, seen = min(sources, default=len(ops)), set[int]()
        while waiting:
            for operand in ops[waiting.pop()].operands:
                if operand in sources:
                    return True
                if operand > first and operand not in seen:
                    seen.add(operand)
                    waiting.append(operand)
        return False

    @cached_property
    def path_lengths(self) -> list[float]:
        """The longest path down to each op, with costs and all latencies."""
        lengths: list[float] = []
        for node, before in enumerate(self.predecessors):
            paths = (lengths[p] + self.costs[p] + self.latency(p, node) for p in before)
            lengths.append(max(paths, default=0.0))
        return lengths


def _trivial(computation: Computation) -> list[bool]:
    ops = computation.ops
    trivial = [
        op.opcode not in _COMPETING if op.kind in _TRIVIAL_KINDS else op.opcode in _TRIVIAL_KERNELS
        for op in ops
    ]
    states = {
        op.operands[0]: set[int]()
        for op in computation.callers
        if op.kind is Kind.LOOP and op.operands and ops[op.operands[0]].kind is Kind.TUPLE
    }
    for position, op in enumerate(ops if states else ()):
        for operand in op.operands:
            if operand in states:
                states[operand].add(position)
    for state, users in states.items():
        trivial[state] = len(users) == 1
    return trivial


def _roles(
    computation: Computation, callees: Mapping[str, Slots], limits: Slots, release: Release
) -> list[Role]:
    ops, done_of = computation.ops, computation.done_of
    roles = [PLAIN] * len(ops)
    least_fill_bytes = release.delays_fills_from_bytes or math.inf
    for node, op in enumerate(ops):
        if op.kind is Kind.START:
            roles[node] = _start_role(op, is_paired=node in done_of)
        elif op.kind is Kind.DONE and not (op.operands and op.operands[0] in done_of):
            roles[node] = Role(forced_early=True)
        elif op.calls:
            # A callee that had to exceed a limit must still be able to run.
            needed = slots_needed(op, callees)
            needs = tuple((name, min(count, limits[name])) for name, count in needed.items())
            held = tuple(needed) if op.kind is Kind.LOOP else ()
            roles[node] = Role(held, held, needs)
        elif not op.operands and op.target == "kLoop" and op.shape.size_bytes >= least_fill_bytes:
            # It then runs just before its user, and holds no memory for longer.
            roles[node] = Role(forced_early=True)
        if op.hints:
            roles[node] = _hinted(roles[node], op)
    any_waits = any(roles[start].forced_to_wait for start in done_of)
    for start, done in done_of.items():
        resource = resource_of(ops[start])
        roles[done] = roles[done]._replace(
            takes=(resource,),
            needs=((resource, 1),),
            opcode=ops[done].opcode if any_waits else "",
            start_waits=roles[start].forced_to_wait,
            follows_data=release.orders_dones_by_data and resource == COPIES,
        )
    return roles


def _start_role(op: Op, is_paired: bool) -> Role:
    if not is_paired:
        return Role(forced_to_wait=True)
    to_host = isinstance(op.work, HostCopy) and op.work.to_host
    # Such a fusion updates a slice of a host buffer, and so works in place.
    in_place = any(alias.output[:1] == (1,) for alias in op.aliases)
    fused = op.opcode == "async-start"
    return Role(gives_back=(resource_of(op),), writes_to_host=to_host and fused and in_place)


def _hinted(role: Role, op: Op) -> Role:
    hint, is_custom_call = op.hint("scheduler_hint"), op.opcode == "custom-call"
    if hint == "force_early" and is_custom_call:
        return role._replace(forced_early=True)
    if hint == "force_delay_async" and op.kind is Kind.DONE:
        return role._replace(forced_early=True)
    waits = role.forced_to_wait or (hint == "force_delay_async" and op.kind is Kind.START)
    if hint == "force_delay" and is_custom_call:
        priority = op.hint("scheduler_delay_priority") or ""
        waits = True
        if priority.removeprefix("-").isdecimal() and len(priority) < 20:
            role = role._replace(delay_priority=int(priority))
    if (configured := op.hint("force_earliest_schedule")) is not None:
        waits = configured == "true"
    return role._replace(forced_to_wait=waits)
