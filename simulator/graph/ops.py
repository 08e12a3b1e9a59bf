"""One op of a computation."""

from enum import StrEnum
from typing import NamedTuple

from simulator.graph.shapes import NOTHING, Shape, ShapePath
from simulator.graph.software import Role
from simulator.graph.work import Collective, Work

COMPUTE_STREAM = "compute"
COLLECTIVE_STREAM = "collectives"
# XLA's runtime gives these their own: collectives marked as staying in one NVLink domain, and
# slices that it copies within the GPU's memory.
SCALE_UP_STREAM = "scale-up"
COPY_STREAM = "copies"
# Where a timeline shows a synchronous collective that runs beside an async one.
SYNC_STREAM = "sync collectives"
# The opcode of a kernel at which the host waits for the work of its operands.
HOST_SYNC = "host-sync"
# The hints that hold the name of the op that a start runs, and its target if it is a custom call.
WRAPPED_NAME = "wrapped_name"
WRAPPED_TARGET = "wrapped_target"
# The hint that holds the name by which XLA's scheduler knew an op, if a later pass renamed it.
SCHEDULING_NAME = "scheduling_name"


class Kind(StrEnum):
    # These launch nothing and take no time.
    PARAMETER = "parameter"
    CONSTANT = "constant"  # also whatever appears without a kernel: a token, a rank's own id
    TUPLE = "tuple"
    ELEMENT = "element"  # part `number` of its operand
    VIEW = "view"  # its first operand under another name: a bitcast, a barrier
    # This runs its work on the compute stream.
    KERNEL = "kernel"
    # A start hands its work to another stream, and its done waits for that work.
    START = "start"
    DONE = "done"
    # These run other computations.
    LOOP = "loop"  # calls (body,) or (body, condition)
    CALL = "call"
    CONDITIONAL = "conditional"


class Alias(NamedTuple):
    """The result at `output` is the buffer at `within` of the op's operand number `operand`."""

    output: ShapePath
    operand: int
    within: ShapePath = ()


class Op(NamedTuple):
    """Operands and control predecessors are positions in the op's own computation.

    A done's first operand is its start. Where a pair is split across computations, as in a
    pipelined loop, both ends carry a `Collective` with the same channel. In a trace, a start whose
    operand is another start begins when that one's work has ended.
    """

    name: str
    kind: Kind
    operands: tuple[int, ...] = ()
    shape: Shape = NOTHING
    work: Work | None = None
    # The HLO opcode, and with it a fusion's kind, a custom call's target, or the
    # opcode that an async-start wraps. A built op has those that XLA would give it.
    opcode: str = ""
    target: str = ""
    # The name that the user's program gave it: HLO's op_name.
    label: str = ""
    after: tuple[int, ...] = ()
    aliases: tuple[Alias, ...] = ()
    # A parameter's number, or an element's index.
    number: int = 0
    calls: tuple[str, ...] = ()
    # A loop's trip count; None if unknown.
    trips: int | None = None
    # The stream that a start hands its work to.
    stream: str = COLLECTIVE_STREAM
    # A start that holds the compute stream until its work ends.
    sync: bool = False
    # A time that the graph itself states. It overrides every cost model.
    given_us: float | None = None
    # The host's time to launch it, if the graph itself states that.
    host_us: float | None = None
    # Frontend attributes and scheduling marks, under XLA's names.
    hints: tuple[tuple[str, str], ...] = ()
    # These three, like `host_us`, count only under a cost model that states demands.
    # A factor on its time that the graph itself states.
    slowdown: float = 1.0
    # A transfer too light to take SMs, memory bandwidth or a share of a link from others.
    background: bool = False
    # The host waits for the GPU before it launches this, as to read a count of tokens.
    host_waits: bool = False
    role: Role = Role.PLAIN
    # In a trace, how long its stream stood idle once nothing known held the op back.
    pause_us: float = 0.0

    @property
    def predecessors(self) -> tuple[int, ...]:
        return self.operands + self.after

    @property
    def does_work(self) -> bool:
        return self.kind is Kind.KERNEL or self.kind is Kind.START

    @property
    def custom_call(self) -> str | None:
        """The target of the custom call that it runs, on whichever stream."""
        if self.opcode == "custom-call":
            return self.target if self.does_work else None
        return self.hint(WRAPPED_TARGET) if self.hints and self.does_work else None

    @property
    def is_collective_fusion(self) -> bool:
        """An end of XLA's own kernel for a collective, which runs in NCCL's place."""
        return self.target == "fusion" and isinstance(self.work, Collective)

    @property
    def scheduling_name(self) -> str:
        return (self.hints and self.hint(SCHEDULING_NAME)) or self.name

    def hint(self, key: str) -> str | None:
        return next((value for name, value in self.hints if name == key), None)
