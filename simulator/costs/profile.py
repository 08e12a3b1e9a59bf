"""Times by op name, from a user's profile."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from simulator.base.errors import InputError
from simulator.base.spec import Spec
from simulator.costs.approximate import collective_end
from simulator.costs.model import Cost, CostModel
from simulator.formats.pgle import read_pgle, without_remat
from simulator.formats.traces import is_jax_profile
from simulator.graph import Graph, Op
from simulator.graph.ops import WRAPPED_NAME
from simulator.hardware.cluster import Cluster


class Profile(Spec):
    """It prices nothing until it has a graph, whose fingerprint says which times apply."""

    # A JAX profile or its folder; one of XLA's, or a folder of them named by fingerprint.
    file: str | None = None

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        return None

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[CostModel, tuple[str, ...]]:
        if self.file is None:
            raise InputError("`profile` needs a file, as in {name: profile, file: step.pbtxt}.")
        name = Path(self.file).name
        times_us, notes = read_op_times(self.file, graph)
        times = OpTimes(times_us, f"as in {name}")
        if any(op.does_work and times.price(op, cluster) for op in graph.ops()):
            return times, tuple(f"{name}: {note}" for note in notes)
        return times, (f"{name} names no op of this graph. Was it made for another compile?",)


def read_op_times(file: str, graph: Graph) -> tuple[Mapping[str, float], Sequence[str]]:
    """One run's µs by op name, from a profile of JAX's or one of XLA's, and the reader's notes."""
    if is_jax_profile(Path(file)):
        from simulator.formats.traces.jax_profile import read_jax_profile

        profile = read_jax_profile(file)
        return profile.op_times(graph), profile.notes
    return read_pgle(file, graph.fingerprint), ()


@dataclass(frozen=True)
class OpTimes:
    takes_groups: ClassVar[bool] = True

    times_us: Mapping[str, float]
    why: str

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        if end := collective_end(op):
            return end
        # A profiler sees the op that an async-start wraps, not the start.
        for name in (op.name, without_remat(op.scheduling_name), op.hint(WRAPPED_NAME) or ""):
            if name in self.times_us:
                return Cost(self.times_us[name], self.why)
        return None
