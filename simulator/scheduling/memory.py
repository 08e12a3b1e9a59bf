"""The memory that a schedule needs, where its peak lies, and what is live there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from simulator.graph import Op, Program
from simulator.graph.buffers import Buffers, buffers_of, is_compiled
from simulator.scheduling.lifetimes import Lifetimes
from simulator.scheduling.schedule import Schedule


class LiveBuffer(NamedTuple):
    """A buffer under the name and label of the op that defines it."""

    name: str
    label: str
    size_bytes: int


@dataclass(frozen=True)
class MemoryUse:
    """One GPU's memory under a schedule."""

    # All that it must hold: parameters, results, temporaries and workspaces. In a compiled
    # module the last two take the room that XLA's allocator would give them.
    total_bytes: int
    # The peak of what the step defines, which a scheduler's memory limit is compared with.
    temporary_bytes: int
    parameter_bytes: int
    # The results that reuse no parameter's buffer.
    result_bytes: int
    program: Program = field(repr=False)
    # By computation and place in its order: its own live bytes, and its callees' at their peak.
    # An entry's include parameters and results.
    live_bytes: Mapping[str, Sequence[int]] = field(repr=False, compare=False)
    _schedule: Schedule = field(repr=False, compare=False)

    @property
    def peak_op(self) -> Op:
        """The op that runs at the peak, inside whatever loops and calls."""
        *_, (name, place) = self._path_to_peak()
        return self._schedule.graph.computations[name].ops[self._schedule.orders[name][place]]

    @cached_property
    def live_at_peak(self) -> tuple[LiveBuffer, ...]:
        """The buffers live at the peak, largest first, and what the allocator adds to them."""
        gaps_bytes = self.total_bytes - max(self.live_bytes[self.program.entry])
        found = [LiveBuffer("gaps between buffers", "", max(gaps_bytes, 0))]
        for name, place in self._path_to_peak():
            graph, order = self._schedule.graph, self._schedule.orders[name]
            buffers = buffers_of(graph)[name]
            lifetimes = Lifetimes(graph.computations[name], buffers, order)
            spans = enumerate(zip(lifetimes.first, lifetimes.last, strict=True))
            live = {buffer for buffer, (first, last) in spans if first <= place <= last}
            live -= buffers.borrowed
            if name == self.program.entry:
                live |= buffers.inputs | buffers.results.difference(buffers.written_into)
            for buffer in sorted(live):
                op = lifetimes.computation.ops[buffers.definers[buffer]]
                found.append(LiveBuffer(op.name, op.label, buffers.sizes[buffer]))
        return tuple(sorted((b for b in found if b.size_bytes), key=lambda b: -b.size_bytes))

    def _path_to_peak(self) -> Iterator[tuple[str, int]]:
        callees: Sequence[str] = (self.program.entry,)
        while callees:
            name = max(callees, key=lambda callee: max(self.live_bytes[callee]))
            place = self.live_bytes[name].index(max(self.live_bytes[name]))
            yield name, place
            ops = self._schedule.graph.computations[name].ops
            callees = ops[self._schedule.orders[name][place]].calls


def peak_memory(schedule: Schedule, program: Program | None = None) -> MemoryUse:
    """The memory of a GPU that runs `program`, by default the program that needs the most."""
    graph, buffers = schedule.graph, buffers_of(schedule.graph)
    lifetimes = lifetimes_of(schedule)
    entries = {each.entry for each in graph.programs}
    live: dict[str, list[int]] = {}
    peaks: dict[str, int] = {}
    temporaries: dict[str, int] = {}
    for name, each in lifetimes.items():
        temporaries[name] = max(each.temporary_bytes(temporaries))
        if name in entries:
            # The runtime allocates a step's results before it begins.
            held = sum(io_bytes(buffers[name]))
            live[name] = [held + size for size in each.live_bytes(peaks, buffers[name].results)]
        else:
            live[name] = each.live_bytes(peaks)
        peaks[name] = max(live[name])
    program = program or max(graph.programs, key=lambda each: peaks[each.entry])
    parameter_bytes, result_bytes = io_bytes(buffers[program.entry])
    total_bytes = peaks[program.entry]
    if is_compiled(graph):
        from simulator.scheduling.allocation import heap_bytes

        total_bytes = parameter_bytes + result_bytes + heap_bytes(graph, lifetimes)
    sizes = total_bytes, temporaries[program.entry], parameter_bytes, result_bytes
    return MemoryUse(*sizes, program, live, schedule)


def lifetimes_of(schedule: Schedule) -> dict[str, Lifetimes]:
    buffers, computations = buffers_of(schedule.graph), schedule.graph.computations.items()
    return {name: Lifetimes(c, buffers[name], schedule.orders[name]) for name, c in computations}


def io_bytes(entry: Buffers) -> tuple[int, int]:
    """The bytes of an entry's parameters, and of the results that reuse none of them."""
    fresh = entry.results - entry.inputs - entry.written_into.keys()
    return sum(entry.sizes[b] for b in entry.inputs), sum(entry.sizes[b] for b in fresh)
