"""One simulation: whole, or stage by stage."""

import os
from collections.abc import Mapping
from typing import Any

from simulator.base.bundled import bundled_files
from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.spec import parse_spec
from simulator.costs.registry import CostModelLike
from simulator.execution.settings import ExecutionSettings
from simulator.execution.timeline import Timeline
from simulator.formats import load
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides
from simulator.scenario.result import Result
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages, check_size
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.scheduling.validity import check_schedule


def run(target: Target, overrides: Overrides | None = None) -> Result:
    """Simulate a scenario or a graph. `overrides` are dotted keys, as `--set` takes them."""
    return result_of(load_scenario(target, overrides), Stages())


def load_graph(name: Target, devices: int | None = None) -> Graph:
    """HLO text, an XLA dump folder, a graph file, a trace, a bundled name, or a scenario's graph.

    `devices` is the number of GPUs for a graph that does not state its own.
    """
    if isinstance(name, str | os.PathLike):
        is_named = str(name) in bundled_files("configs").keys() - bundled_files("graphs").keys()
        if not is_named and load.holds_graph(load.find_graph(name)):
            return load.load_graph(name, devices)
    is_workload = isinstance(name, Mapping) and "model" in name
    return Stages().job(load_scenario({"workload": name} if is_workload else name)).graph


def schedule(
    graph: Graph,
    cluster: Cluster,
    estimator: CostModelLike = "xla",
    scheduler: str | Mapping[str, Any] = "lhs",
    comm_streams: int = 1,
) -> Schedule:
    """Order a graph's ops by what `estimator` believes that they cost."""
    _check_types(graph=(graph, Graph), cluster=(cluster, Cluster))
    check_size(graph, cluster, " A file that states no size takes `load_graph(path, devices=N)`.")
    settings = parse_spec(SchedulerSettings, Document(scheduler))
    streams = parse_spec(ExecutionSettings, Document({"comm_streams": comm_streams})).comm_streams
    return Stages().schedule(graph, cluster, settings, estimator, streams)


def simulate(
    schedule: Schedule, cluster: Cluster, truth: CostModelLike = "hardware", **execution: Any
) -> Timeline:
    """Run a schedule at what `truth` says that ops cost. Further keys are those of `execution`."""
    _check_types(schedule=(schedule, Schedule), cluster=(cluster, Cluster))
    check_size(schedule.graph, cluster)
    check_schedule(schedule)
    settings = parse_spec(ExecutionSettings, Document(execution))
    return Stages().timeline(schedule, cluster, truth, settings)


def _check_types(**arguments: tuple[object, type]) -> None:
    for name, (value, wanted) in arguments.items():
        if not isinstance(value, wanted):
            raise InputError(f"`{name}` must be a sim.{wanted.__name__}, not {value!r:.60}.")
