"""What every workload is: settings that turn into a graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from simulator.base.spec import Spec
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster


class Figure(NamedTuple):
    """One more line of a result, such as tokens a second."""

    key: str
    value: Any
    label: str
    text: str


@dataclass(frozen=True)
class Built:
    graph: Graph
    # What a step of so many µs means for this workload.
    figures: Callable[[float], list[Figure]] = lambda step_time_us: []
    notes: tuple[str, ...] = ()


class Workload(Spec):
    def devices(self) -> int | None:
        """The GPUs that it needs, if its settings tell. A cluster's size defaults to this."""
        return None

    def nodes_needed(self, node: Cluster) -> int:
        """Of nodes like this one, where neither it nor the scenario gives a size."""
        return 1

    def build(self, cluster: Cluster) -> Built:
        """Errors carry keys relative to `workload`."""
        raise NotImplementedError
