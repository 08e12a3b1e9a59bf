"""XLA's memory fencing: control edges that keep a large buffer's users from running much later.

    input order     use(A)  start.1  done.1  start.2  done.2
    new edge        use(A) ─────────────────► start.2

A's users may still slip behind the next transfer, or as many as the slack says, but no further.
"""

from bisect import bisect_right
from collections.abc import Iterator

from simulator.graph import Computation, Kind
from simulator.graph.buffers import Buffers


def fences(
    computation: Computation, buffers: Buffers, least_bytes: int, slack_windows: int
) -> Iterator[tuple[int, int]]:
    """Pairs of an op and a start that it must precede."""
    ops, starts = computation.ops, sorted(computation.done_of)
    users: dict[int, list[int]] = {}
    escaping = set(buffers.inputs | buffers.results)
    for position, op in enumerate(ops):
        # A buffer that passes into another computation lives on there.
        if op.calls or op.opcode == "async-start":
            escaping.update(buffers.needs[position], buffers.defines[position])
        elif op.kind is not Kind.TUPLE:
            for buffer in buffers.needs[position]:
                users.setdefault(buffer, []).append(position)
    for buffer, positions in users.items():
        if buffers.sizes[buffer] < least_bytes or buffer in escaping:
            continue
        last = positions[-1]
        still_open = (i for i, start in enumerate(starts) if computation.done_of[start] > last)
        target = max(next(still_open, len(starts)) + slack_windows, bisect_right(starts, last))
        if target < len(starts):
            yield from ((user, starts[target]) for user in positions)
