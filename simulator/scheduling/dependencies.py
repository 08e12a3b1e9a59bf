"""What must run before each op when a computation is reordered."""

from collections.abc import Iterable, Iterator
from itertools import chain

from simulator.graph import Computation, Kind
from simulator.graph.buffers import Buffers


def predecessors(
    computation: Computation, buffers: Buffers, edges: Iterable[tuple[int, int]] = ()
) -> list[tuple[int, ...]]:
    """Each op's distinct operands and control predecessors, and the two kinds that XLA adds."""
    before = [op.operands + op.after for op in computation.ops]
    added = _reads_before_overwrites(computation, buffers), _sends_before_loops(computation)
    for earlier, later in chain(edges, *added):
        before[later] += (earlier,)
    return [tuple(sorted(set(each))) if len(each) > 1 else each for each in before]


def _reads_before_overwrites(
    computation: Computation, buffers: Buffers
) -> Iterator[tuple[int, int]]:
    """An async op that works in place waits for the other readers of its buffer."""
    overwrites: dict[int, int] = {}
    for start, done in computation.done_of.items():
        result = buffers.values[done]
        if isinstance(result, int) and buffers.definers[result] < start and buffers.sizes[result]:
            overwrites[start] = result
    readers: dict[int, list[int]] = {buffer: [] for buffer in overwrites.values()}
    for position, needs in enumerate(buffers.needs if overwrites else ()):
        if position in overwrites:
            earlier = readers[overwrites[position]]
            yield from ((reader, position) for reader in earlier)
            earlier.clear()
        if computation.ops[position].does_work:
            for buffer in needs:
                if buffer in readers:
                    readers[buffer].append(position)


def _sends_before_loops(computation: Computation) -> Iterator[tuple[int, int]]:
    """A send that follows a recv ends before the first loop that needs what was received."""
    ops = computation.ops
    if not any(op.kind is Kind.LOOP for op in computation.callers):
        return
    for position, op in enumerate(ops):
        for received in op.after if op.opcode == "send-done" else ():
            if ops[received].opcode != "recv-done":
                continue
            following = {received}
            for later in range(received + 1, len(ops)):
                if following.intersection(ops[later].predecessors):
                    following.add(later)
                    if ops[later].kind is Kind.LOOP and later > position:
                        yield position, later
                        break
