"""One kernel or copy in a profile of JAX's."""

import re
from typing import NamedTuple

from simulator.formats.traces.names import collective_kind, communication_in
from simulator.formats.traces.recording import Communication

# Before XLA splits it in two, a collective has JAX's name, with underscores.
COLLECTIVE_NAME = re.compile(
    r"(ragged.)?(all[-_]|reduce.scatter|collective-)"
    r"|(send|recv|psum(_invariant|_scatter)?|pmax|pmin|ppermute)([.-]|$)"
)


class Event(NamedTuple):
    # Empty for a copy or a kernel that XLA did not label.
    hlo_op: str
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
        return Communication(kind) if kind else communication_in(self.kernel)
