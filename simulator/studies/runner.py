"""Scenario → graph → schedule → timeline, with each stage remembered for the next scenario.

Scenarios that differ only in their truth share a schedule, and so on up the chain. That is what
makes a comparison or a sweep cheaper than its runs one by one.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from simulator.base.collector import collector_paused
from simulator.base.errors import InputError
from simulator.base.spec import Spec
from simulator.base.text import counted
from simulator.costs.prices import Prices, price_graph
from simulator.costs.registry import CostModelLike, is_bundled, load_cost_model
from simulator.execution.engine import execute
from simulator.execution.settings import ExecutionSettings
from simulator.execution.timeline import Timeline
from simulator.graph import Graph, Stage
from simulator.graph.checks import check_runs
from simulator.hardware.cluster import Cluster
from simulator.scheduling.bounds import lower_bound_us
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.problem import Opinion, Problem
from simulator.scheduling.registry import DEFAULT_SCHEDULER, make_schedule
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.studies.measured_step import Adjustment, adjust, carried_share, timed_scenario
from simulator.studies.result import Result
from simulator.studies.scenario import Scenario
from simulator.workloads.given import GivenGraph
from simulator.workloads.workload import Built

T = TypeVar("T")
_REMEMBERED = 16
_HOST_BOUND_SHARE = 0.2


@dataclass(frozen=True)
class Job:
    built: Built
    cluster: Cluster

    @property
    def graph(self) -> Graph:
        return self.built.graph


class Runner:
    def __init__(self) -> None:
        self._stages: dict[str, OrderedDict[Hashable, tuple[Any, Any]]] = {}

    def result(self, scenario: Scenario) -> Result:
        scenario, adjustment = self.adjusted(scenario)
        if getattr(scenario.settings.workload, "mode", "") == "serve":
            from simulator.studies.serve import serve

            result = serve(self, scenario)
        else:
            result = self.step_result(scenario, self.job(scenario))
        if adjustment is None:
            return result
        figures, notes = (
            (*result.figures, *adjustment.figures()),
            (*result.notes, *adjustment.notes()),
        )
        return replace(result, figures=figures, notes=notes)

    def adjusted(self, scenario: Scenario) -> tuple[Scenario, Adjustment | None]:
        """The scenario with its truth adjusted to its measured step, if it has one."""
        measured = scenario.settings.measured
        if measured is None:
            return scenario, None
        with scenario.locating_errors():
            timed, time_us = timed_scenario(scenario, measured), measured.step_time_us
            found = self._once(
                "measured", (timed.settings, time_us), lambda: adjust(self, timed, time_us)
            )
            found = found.carried(
                carried_share(timed.settings.workload, scenario.settings.workload)
            )
            return found.apply(scenario), found

    def step_result(self, scenario: Scenario, job: Job) -> Result:
        scenario = scenario.for_graph(job.graph)
        settings = scenario.settings
        graph, cluster, execution = job.graph, job.cluster, settings.execution
        streams, estimator = execution.comm_streams, settings.estimator
        if graph.measured_on is not None and "estimator" not in settings.model_fields_set:
            estimator = settings.truth  # XLA had no part in a trace.
        with scenario.locating_errors():
            schedule = self.schedule(graph, cluster, settings.scheduler, estimator, streams)
            timeline = self.timeline(schedule, cluster, settings.truth, execution)
            # A compiler knows nothing of stragglers and jitter.
            calm = ExecutionSettings(comm_streams=streams)
            estimate = self.timeline(schedule, cluster, estimator, calm, as_estimator=True)
        truth = timeline.prices
        bound_us = self._once(
            "bound", (truth, streams), lambda: lower_bound_us(graph, truth, streams)
        )
        memory = self._once("memory", (schedule,), lambda: peak_memory(schedule))
        figures = tuple(job.built.figures(timeline.step_time_us))
        notes = _unheeded(scenario, schedule) + _host_bound(scenario, timeline)
        return Result(scenario, timeline, estimate, memory, bound_us, figures, notes)

    def job(self, scenario: Scenario) -> Job:
        """The scenario's graph and its cluster, each sized by the other where need be."""
        what_if = scenario.settings.what_if
        with scenario.locating_errors():
            cluster = scenario.cluster_for(scenario.settings.workload.devices())
            try:
                built, cluster = self._build(scenario, cluster)
            except InputError as error:
                raise error.under("workload") from None
            check_size(built.graph, cluster)
            graph = self._once("what if", (built, what_if), lambda: what_if.apply(built.graph))
        if release := scenario.settings.xla_release:
            graph = self._once(
                "release", (graph, release), lambda: replace(graph, chosen_release=release)
            )
        return Job(replace(built, graph=graph), cluster)

    def _build(self, scenario: Scenario, cluster: Cluster) -> tuple[Built, Cluster]:
        workload, keys = scenario.settings.workload, scenario.settings.cluster
        if not isinstance(workload, GivenGraph):
            return self._once(
                "graph", (workload, cluster), lambda: workload.build(cluster)
            ), cluster
        size = {key: value for key, value in keys.items() if key in ("nodes", "gpus_per_node")}
        devices = cluster.devices if size else None
        built = self._once(
            "graph", (workload, devices, size), lambda: Built(workload.load(devices, size))
        )
        defaults = workload.cluster_defaults(built.graph, keys)
        return built, scenario.cluster_for(built.graph.devices, defaults)

    def prices(
        self, graph: Graph, cluster: Cluster, model: CostModelLike, as_estimator: bool = False
    ) -> Prices:
        # Only a plugin's prices depend on its role.
        as_estimator = as_estimator and not is_bundled(model)
        return self._once(
            "prices",
            (graph, cluster, model, as_estimator),
            lambda: price_graph(graph, cluster, load_cost_model(model, as_estimator)),
        )

    def schedule(
        self,
        graph: Graph,
        cluster: Cluster,
        settings: SchedulerSettings,
        estimator: CostModelLike,
        comm_streams: int = 1,
    ) -> Schedule:
        if settings.name is None:
            name = "as-given" if graph.stage is Stage.FINAL else DEFAULT_SCHEDULER
            settings = settings.model_copy(update={"name": name})
        if comm_streams > 1 and "overlap_limit" not in settings.model_fields_set:
            # Further streams would stand idle under a limit of one collective in flight.
            settings = settings.model_copy(update={"overlap_limit": comm_streams})
        calm = ExecutionSettings(comm_streams=comm_streams)

        def opinion(model: CostModelLike) -> Opinion:
            prices = self.prices(graph, cluster, model, as_estimator=True)
            return Opinion(prices, lambda each: execute(each, cluster, prices, calm).step_time_us)

        def solve() -> Schedule:
            prices, judge = opinion(estimator)
            robust = tuple(map(opinion, settings.robust))
            return make_schedule(
                Problem(graph, cluster, prices, settings, comm_streams, judge, robust)
            )

        return self._once("schedule", (graph, cluster, settings, estimator, comm_streams), solve)

    def timeline(
        self,
        schedule: Schedule,
        cluster: Cluster,
        truth: CostModelLike,
        settings: ExecutionSettings,
        as_estimator: bool = False,
    ) -> Timeline:
        prices = self.prices(schedule.graph, cluster, truth, as_estimator)
        return self._once(
            "timeline",
            (schedule, prices, settings),
            lambda: execute(schedule, cluster, prices, settings),
        )

    def _once(self, stage: str, inputs: tuple[Any, ...], compute: Callable[[], T]) -> T:
        known = self._stages.setdefault(stage, OrderedDict())
        key = _key(inputs)
        if key not in known:
            # The inputs are kept alive with the value, as the key holds their ids.
            with collector_paused():
                known[key] = compute(), inputs
            if len(known) > _REMEMBERED:
                known.popitem(last=False)
        known.move_to_end(key)
        value: T = known[key][0]
        return value


def _unheeded(scenario: Scenario, schedule: Schedule) -> tuple[str, ...]:
    """Say so if the user steered a scheduler, and by default none ran."""
    settings = scenario.settings
    keys = settings.scheduler.model_fields_set - {"name", "synchronous"}
    is_steered = keys or settings.estimator != "xla"
    if not is_steered or settings.scheduler.name or schedule.scheduler != "as-given":
        return ()
    return (
        "This graph is in its final order and ran as given, so the estimator and the scheduler's "
        "limits did not change it. Add `--set scheduler.name=lhs` to schedule it anew.",
    )


def _host_bound(scenario: Scenario, timeline: Timeline) -> tuple[str, ...]:
    share = timeline.totals.host_us / (timeline.step_time_us or 1.0)
    if share < _HOST_BOUND_SHARE or getattr(scenario.settings.workload, "mode", "") != "train":
        return ()
    return (
        f"{share:.0%} of the step waits for Python to launch ops. Few measured runs check that "
        "time, and it differs between hosts. CUDA graphs remove most of it: to see their effect, "
        "add `--set truth.host_efficiency=10`.",
    )


def _key(value: Any) -> Hashable:
    """Settings are alike if they are equal; graphs, schedules and plugins, if they are the same."""
    if value is None or isinstance(value, str | int | float | Cluster):
        return value
    if isinstance(value, Spec):
        return type(value), _key(dict(value))
    if isinstance(value, dict):
        return dict, _key(list(value.items()))
    if isinstance(value, tuple | list):
        return tuple(map(_key, value))
    return object, id(value)


def check_size(graph: Graph, cluster: Cluster, advice: str = "") -> None:
    check_runs(graph)
    if graph.devices != cluster.devices:
        raise InputError(
            f"{graph.source or graph.name} is made for {counted(graph.devices, 'GPU')}, but the "
            f"cluster has {cluster.devices:,} ({cluster.nodes} × {cluster.gpus_per_node}). Match "
            f"the two, or use `workload.model`, which builds a graph for any size.{advice}",
            key=("cluster", "nodes"),
        )
