"""What the ops of a trace say of themselves. In a trace, any stream may run any kind of work."""

from enum import StrEnum

from simulator.graph.ops import Op
from simulator.graph.work import Collective, CollectiveKind, HostCopy

# The opcodes of communication that keeps its time: a collective that met no other rank's, a kernel
# that only signals to other ranks, and what is left of a collective once another rank's has ended.
UNMATCHED, SIGNAL, TAIL = UNPRICED = "unmatched", "signal", "collective-tail"
# The opcode of a pause, in graphs that were stored before ops had `pause_us`.
GAP = "gap"
# Hints for pricing: a kernel that matmul units bound, and a collective of unrecorded size.
MATH_BOUND = ("bound", "math")
SIZE_UNKNOWN = ("size", "unknown")
# A collective whose kernel already runs while it waits for the other ranks.
SPINS = ("waits", "in kernel")
# A send that needs no recv to end, or the recv that ends once that send has.
BUFFERED = ("send", "buffered")
PART = "part"


class Part(StrEnum):
    """What a GPU's time goes to. Where several ops run at once, the first of these counts."""

    COMPUTE = "compute"
    COMMUNICATION = "communication"
    COPY = "copy"
    HOST = "host"
    IDLE = "idle"


_BY_HINT = {part.value: part for part in Part}


def part_of(op: Op) -> Part:
    if isinstance(op.work, Collective) or op.opcode in UNPRICED:
        return Part.COMMUNICATION
    if isinstance(op.work, HostCopy):
        return Part.COPY
    if op.opcode == GAP:
        return Part.IDLE
    return _BY_HINT.get(op.hint(PART) or "", Part.COMPUTE)


def is_buffered_recv(op: Op) -> bool:
    return BUFFERED in op.hints and getattr(op.work, "kind", None) is CollectiveKind.RECV
