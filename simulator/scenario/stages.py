"""The stages of a run: graph → prices → schedule → timeline. Each is remembered for the next run.

Scenarios that differ only in their truth share a schedule, and so on up the chain. That is what
makes a comparison or a sweep cheaper than its runs one by one. What follows from a large module
and bundled models alone is kept on disk too.
"""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, is_dataclass, replace
from typing import Any, TypeVar
from weakref import ref

from simulator.base.collector import collector_paused
from simulator.base.errors import InputError
from simulator.base.spec import Spec
from simulator.base.text import counted
from simulator.costs.prices import Prices, price_graph
from simulator.costs.registry import CostModelLike, is_bundled, load_cost_model, name_of
from simulator.execution.engine import execute
from simulator.execution.settings import ExecutionSettings
from simulator.execution.timeline import Timeline
from simulator.formats import cache
from simulator.graph import Graph, Stage
from simulator.graph.checks import check_runs
from simulator.hardware.cluster import Cluster
from simulator.scenario.scenario import Scenario
from simulator.scheduling.memory import MemoryUse, peak_memory
from simulator.scheduling.problem import CostEstimate, Problem
from simulator.scheduling.registry import (
    BLIND_SCHEDULERS,
    DEFAULT_SCHEDULER,
    make_schedule,
)
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import BUILT_IN, SchedulerSettings
from simulator.workloads.given import GivenGraph
from simulator.workloads.workload import Built

T = TypeVar("T")
_REMEMBERED = 16


@dataclass(frozen=True)
class Job:
    built: Built
    cluster: Cluster

    @property
    def graph(self) -> Graph:
        return self.built.graph


class Stages:
    def __init__(self) -> None:
        self._known: dict[str, OrderedDict[Hashable, tuple[Any, Any]]] = {}
        # By id: a value that has a key in the cache, and that key.
        self._keys: dict[int, tuple[ref[Any], str]] = {}

    def step(self, scenario: Scenario, job: Job | None = None) -> Timeline:
        """The job, scheduled by the scenario's estimator and run under its truth."""
        job = job or self.job(scenario)
        scenario = scenario.for_graph(job.graph)
        settings, execution = scenario.settings, scenario.settings.execution
        estimator, streams = settings.estimator_for(job.graph), execution.comm_streams
        with scenario.locating_errors():
            schedule = self.schedule(job.graph, job.cluster, settings.scheduler, estimator, streams)
            return self.timeline(schedule, job.cluster, settings.truth, execution)

    def lower_bound_us(self, graph: Graph, prices: Prices, comm_streams: int) -> float:
        def compute() -> float:
            from simulator.scheduling.bounds import lower_bound_us

            return lower_bound_us(graph, prices, comm_streams)

        return self.once("bound", (prices, comm_streams), compute, prices)

    def memory(self, schedule: Schedule) -> MemoryUse:
        held = {"_schedule": schedule}
        return self.once("memory", (schedule,), lambda: peak_memory(schedule), schedule, held)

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
            graph = self.once("what if", (built, what_if), lambda: what_if.apply(built.graph))
        if release := scenario.settings.xla_release:
            graph = self.once(
                "release", (graph, release), lambda: replace(graph, chosen_release=release)
            )
        workload = scenario.settings.workload
        if graph.cache_key and isinstance(workload, GivenGraph) and isinstance(workload.graph, str):
            inputs = graph.cache_key, workload, what_if, release
            self._keys[id(graph)] = ref(graph), cache.digest(*inputs, graph.notes)
        return Job(replace(built, graph=graph), cluster)

    def _build(self, scenario: Scenario, cluster: Cluster) -> tuple[Built, Cluster]:
        workload, keys = scenario.settings.workload, scenario.settings.cluster
        if not isinstance(workload, GivenGraph):
            return self.once("graph", (workload, cluster), lambda: workload.build(cluster)), cluster
        size = {key: value for key, value in keys.items() if key in ("nodes", "gpus_per_node")}
        devices = cluster.devices if size else None
        built = self.once(
            "graph", (workload, devices, size), lambda: Built(workload.load(devices, size))
        )
        defaults = workload.cluster_defaults(built.graph, keys)
        return built, scenario.cluster_for(built.graph.devices, defaults)

    def prices(
        self, graph: Graph, cluster: Cluster, model: CostModelLike, as_estimator: bool = False
    ) -> Prices:
        # Only a plugin's prices depend on its role.
        as_estimator = as_estimator and not is_bundled(model)
        return self.once(
            "prices",
            (graph, cluster, model, as_estimator),
            lambda: price_graph(graph, cluster, load_cost_model(model, as_estimator)),
            graph if is_bundled(model) else None,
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

        def estimate(model: CostModelLike) -> CostEstimate:
            prices = self.prices(graph, cluster, model, as_estimator=True)
            return CostEstimate(
                prices.at_busy_clock(),
                lambda each: execute(each, cluster, prices, calm).step_time_us,
            )

        def solve() -> Schedule:
            if settings.name in BLIND_SCHEDULERS:
                unasked = Prices(name_of(estimator, as_estimator=True), {})
                return make_schedule(Problem(graph, cluster, unasked, settings, comm_streams))
            prices, judge = estimate(estimator)
            robust = tuple(map(estimate, settings.robust))
            return make_schedule(
                Problem(graph, cluster, prices, settings, comm_streams, judge, robust)
            )

        inputs = graph, cluster, settings, estimator, comm_streams
        repeats = settings.name in BUILT_IN and settings.time_limit_us is None
        is_kept = repeats and all(map(is_bundled, [estimator, *settings.robust]))
        return self.once("schedule", inputs, solve, graph if is_kept else None, {"graph": graph})

    def timeline(
        self,
        schedule: Schedule,
        cluster: Cluster,
        truth: CostModelLike,
        settings: ExecutionSettings,
        as_estimator: bool = False,
    ) -> Timeline:
        prices = self.prices(schedule.graph, cluster, truth, as_estimator)
        return self.once(
            "timeline",
            (schedule, prices, settings),
            lambda: execute(schedule, cluster, prices, settings),
        )

    def once(
        self,
        stage: str,
        inputs: tuple[Any, ...],
        compute: Callable[[], T],
        source: object = None,
        held: Mapping[str, object] | None = None,
    ) -> T:
        """If the first input is `source` and has a key on disk, so has the value. The value's
        fields in `held` are at hand, and are not stored."""
        known = self._known.setdefault(stage, OrderedDict())
        key = _key(inputs)
        if key not in known:
            alive, source_key = self._keys.get(id(source), (None, ""))
            # The inputs are kept alive with the value, as the key holds their ids.
            with collector_paused():
                if alive and alive() is source:
                    on_disk = cache.digest(stage, source_key, inputs[1:])
                    known[key] = self._stored(on_disk, compute, held or {}), inputs
                else:
                    known[key] = compute(), inputs
            if len(known) > _REMEMBERED:
                known.popitem(last=False)
        known.move_to_end(key)
        value: T = known[key][0]
        return value

    def _stored(self, key: str, compute: Callable[[], Any], held: Mapping[str, object]) -> Any:
        without = dict.fromkeys(held)
        value = cache.cached(key, lambda: replace(compute(), **without) if held else compute())
        value = replace(value, **held) if held else value
        if is_dataclass(value):
            self._keys[id(value)] = ref(value), key
        return value

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A result that is pickled leaves behind what was only remembered."""
        return Stages, ()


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
