"""One kernel or copy in a profile of JAX's."""

import re
from typing import NamedTuple

from simulator.formats.traces.names import collective_kind, communication_in, part_by_name
from simulator.formats.traces.recording import Communication
from simulator.graph.recorded import Part

# Before XLA splits it in two, a collective has JAX's name, with underscores.
COLLECTIVE_NAME = re.compile(
    r"(ragged.)?(all[-_]|reduce.scatter|collective-)"
    r"|(send|recv|psum(_invariant|_scatter)?|pmax|pmin|ppermute)([.-]|$)"
)
_ASYNC_COPY = re.compile(r"copy-(start|done)([.-]|$)")


class Event(NamedTuple):
    # Empty for a copy or a kernel that XLA did not label.
    hlo_op: str
    # Empty in a table, whose one name may be an op's or a kernel's.
    kernel: str
    stream: str
    start_us: float | None
    time_us: float
    module: str = ""
    step: int | None = None
    # What ties it to its launch on the host.
    correlation: int | None = None

    @property
    def communication(self) -> Communication | None:
        kind = collective_kind(self.hlo_op) if COLLECTIVE_NAME.match(self.hlo_op) else None
        return Communication(kind) if kind else communication_in(self.kernel or self.hlo_op)

    @property
    def part(self) -> Part:
        if self.communication:
            return Part.COMMUNICATION
        if not self.kernel and _ASYNC_COPY.match(self.hlo_op):
            return Part.COPY
        return part_by_name(self.kernel or self.hlo_op)
