"""When each buffer of a computation is live, under any order of it."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, chain

from simulator.graph import Computation
from simulator.graph.buffers import Buffers


class Lifetimes:
    def __init__(self, computation: Computation, buffers: Buffers, order: Sequence[int]) -> None:
        self.computation, self.buffers = computation, buffers
        self.sizes = list(buffers.sizes)
        for buffer in buffers.borrowed:
            self.sizes[buffer] = 0
        # Each op's place in the order, and the first and last place of each buffer's life.
        self.places = sorted(range(len(order)), key=order.__getitem__)
        self.first = list(map(self.places.__getitem__, buffers.definers))
        self.last = last = list(self.first)
        for place, position in enumerate(order):
            for buffer in buffers.needs[position]:
                if place > last[buffer]:
                    last[buffer] = place
        for buffer in buffers.results:
            last[buffer] = len(order) - 1
        self.callers = [(p, op.calls) for p, op in enumerate(computation.ops) if op.calls]

    def live_bytes(self, callee_peaks: Mapping[str, int], without: Iterable[int] = ()) -> list[int]:
        """The bytes in use while each op of the order runs, its callees' included."""
        sizes, changes = list(self.sizes), [0] * (len(self.places) + 1)
        for buffer in without:
            sizes[buffer] = 0
        for size_bytes, first, last in zip(sizes, self.first, self.last, strict=True):
            changes[first] += size_bytes
            changes[last + 1] -= size_bytes
        live = list(accumulate(changes[:-1]))
        for position, callees in self.callers:
            live[self.places[position]] += max(callee_peaks[callee] for callee in callees)
        return live

    def temporary_bytes(self, callee_peaks: Mapping[str, int]) -> list[int]:
        """As XLA's scheduler counts them, without the workspaces that nothing reads."""
        buffers = self.buffers
        counted = chain(buffers.results, buffers.unread, *buffers.needs)
        return self.live_bytes(callee_peaks, set(range(len(self.sizes))).difference(counted))
