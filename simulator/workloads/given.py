"""A workload that is a graph already, with what the user knows and the graph does not."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

from pydantic import Field, PlainSerializer, PlainValidator, ValidationError, WrapValidator

from simulator.base import limits
from simulator.base.errors import InputError, unknown
from simulator.base.spec import Microseconds, resolve_path
from simulator.formats.load import find_graph, load_graph
from simulator.formats.traces import is_trace
from simulator.graph import Graph, Kind, Op
from simulator.hardware.cluster import Cluster
from simulator.workloads.workload import Built, Workload


def _graph_or_name(value: Any) -> Graph | str:
    if isinstance(value, Graph):
        return value
    name = resolve_path(value, or_existing=True)
    if not isinstance(name, str):
        raise InputError(f"a graph is a bundled name or a path, not {value!r:.60}.")
    if not find_graph(name).exists():
        raise InputError(f'there is no file "{name}". Check the path.')
    return name


def _step(value: Any, validate: Callable[[Any], Any]) -> Any:
    """One message, where pydantic would give that of the union's first member."""
    try:
        return validate(value)
    except ValidationError:
        raise InputError(f"give a step's number or `all`, not {value!r:.40}.") from None


GraphRef = Annotated[
    Any,
    PlainValidator(_graph_or_name),
    PlainSerializer(lambda graph: getattr(graph, "name", graph), when_used="json"),
]


class GivenGraph(Workload):
    graph: GraphRef
    # By the name of a loop or of its body; * matches anything.
    trip_counts: dict[str, Annotated[int, Field(ge=0, le=limits.MAX_TRIPS)]] = Field(
        default_factory=dict
    )
    # By a custom call's target. These times hold under every cost model.
    custom_calls: dict[str, Microseconds] = Field(default_factory=dict)
    # For a trace: which of its steps to take, and keys of the cluster that it was measured on.
    step: Annotated[Annotated[int, Field(ge=0)] | Literal["all"] | None, WrapValidator(_step)] = (
        None
    )
    measured_on: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def expand(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"graph": data}

    def build(self, cluster: Cluster) -> Built:
        return Built(self.load(cluster.devices))

    def load(self, devices: int | None, size: Mapping[str, Any] | None = None) -> Graph:
        """`size` holds the scenario's own `nodes` and `gpus_per_node`, which a trace follows."""
        graph = self._read(devices)
        if graph.measured_on is not None and size and "nodes" in size:
            from simulator.formats.traces.resize import resized

            graph = resized(graph, Cluster(**{**graph.measured_on, **size}).devices)
        if not self.trip_counts and not self.custom_calls:
            return graph
        self._check_patterns(graph)
        computations = {
            name: replace(each, ops=tuple(map(self._completed, each.ops)))
            for name, each in graph.computations.items()
        }
        return replace(graph, computations=computations)

    @staticmethod
    def cluster_defaults(graph: Graph, given: Mapping[str, Any]) -> dict[str, Any]:
        """A trace's own cluster, for the keys that the scenario leaves open."""
        keys = dict(graph.measured_on or {})
        if given.keys() & {"nodes", "gpus_per_node"}:
            keys.pop("nodes", None)
        return keys

    def _read(self, devices: int | None) -> Graph:
        if self.step is None and not self.measured_on:
            return self.graph if isinstance(self.graph, Graph) else load_graph(self.graph, devices)
        if isinstance(self.graph, Graph) or not is_trace(path := find_graph(self.graph)):
            key = "measured_on" if self.step is None else "step"
            raise InputError("this key is for a trace's file or folder. Remove it.", key=(key,))
        from simulator.formats.traces.reader import read_trace

        return read_trace(path, self.step, self.measured_on)

    def _check_patterns(self, graph: Graph) -> None:
        loops = {name for op in graph.ops() if op.kind is Kind.LOOP for name in _loop_names(op)}
        targets = {op.custom_call for op in graph.ops() if op.custom_call}
        for key, what, names in (
            ("trip_counts", "loop", loops),
            ("custom_calls", "custom call", targets),
        ):
            for pattern in getattr(self, key):
                if not any(fnmatchcase(name, pattern) for name in names):
                    advice = "`lhsim inspect` lists them."
                    raise InputError(unknown(what, pattern, names, advice), key=(key, pattern))

    def _completed(self, op: Op) -> Op:
        if op.kind is Kind.LOOP:
            for pattern, trips in self.trip_counts.items():
                if any(fnmatchcase(name, pattern) for name in _loop_names(op)):
                    return op._replace(trips=trips)
        elif target := op.custom_call:
            for pattern, time_us in self.custom_calls.items():
                if fnmatchcase(target, pattern):
                    return op._replace(given_us=time_us)
        return op


def _loop_names(loop: Op) -> tuple[str, str]:
    return loop.name, loop.calls[0]
