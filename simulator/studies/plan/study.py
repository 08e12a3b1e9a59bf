"""From a scenario to its best plans."""

from collections import Counter
from contextlib import closing
from dataclasses import replace
from typing import Any

from simulator.base.documents import Document
from simulator.base.errors import InputError
from simulator.base.spec import parse_spec
from simulator.hardware.cluster import Cluster
from simulator.scenario.measured_step import adjusted
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Scenario, Target, load_scenario
from simulator.scenario.stages import Stages
from simulator.studies.metric import metric_of
from simulator.studies.plan.result import PlanSearch
from simulator.studies.plan.search import Search
from simulator.studies.plan.settings import PlanSettings
from simulator.studies.plan.space import Plan, Plannable, label_of, plans_of, workload_keys
from simulator.studies.plan.verdicts import beside_best, conclude
from simulator.studies.workers.fingerprint import Fingerprints
from simulator.studies.workers.pool import Pool, worker_count
from simulator.studies.workers.progress import progress_of
from simulator.studies.workers.task import Failure, Point, Row, Task, whole_run
from simulator.workloads.inference.modes import Serve
from simulator.workloads.parallel import AXES
from simulator.workloads.training.workload import Training

# For the CUDA context, NCCL's buffers and fragmentation, which no graph shows.
USUAL_HEADROOM = 0.05
# Fewer plans than this are done before a worker has started.
_FEWEST_FOR_WORKERS = 8


def plan(
    target: Target,
    overrides: Overrides | None = None,
    *,
    workers: int | None = None,
    progress: bool = False,
) -> PlanSearch:
    """The best parallel plans for a scenario's model, batch and cluster that fit in memory."""
    workers, scenario = worker_count(workers), load_scenario(target, overrides)
    with scenario.locating_errors():
        settings, workload = _checked(scenario)
        cluster = scenario.cluster_for(workload.devices())
        plans = plans_of(workload, cluster, settings.pinned)
    # Once, and before any bound is taken: every plan runs under the same adjusted truth.
    scenario, adjustment = adjusted(scenario, Stages())
    headroom = settings.headroom
    if headroom is None:
        headroom = 0.0 if isinstance(workload, Serve) else USUAL_HEADROOM
    limit_bytes = int(cluster.gpu.memory_bytes * (1 - headroom))
    metric = metric_of(getattr(workload, "mode", None))

    def overrides_of(each: Plan) -> Overrides:
        return {f"workload.{key}": value for key, value in workload_keys(each, workload).items()}

    workers = workers if len(plans) >= _FEWEST_FOR_WORKERS else 1
    with (
        closing(Pool(_task(scenario, cluster), workers)) as pool,
        progress_of("plans settled", progress) as report,
    ):
        search = Search(plans, overrides_of, metric, limit_bytes, pool, report)
        search.run(settings.top, settings.exhaustive)
        baseline, own, notes = _baseline(workload, cluster, pool)
        search.include(own)
        best = search.ranked()[: settings.top]
        search.simulate([n for n in best if "warnings" not in search.rows[n]], whole_run)
    if len(search.failures) == len(plans):
        ((failure, _),) = Counter(search.failures.values()).most_common(1)
        with scenario.locating_errors():
            raise failure._replace(problem=f"{failure.problem} No plan could run.").as_error()
    result = conclude(search, workload, cluster, settings, headroom)
    if baseline and result.best:
        baseline |= beside_best(metric, baseline, result.best)
    notes = [*result.notes, *notes, *pool.notes, *(adjustment.notes() if adjustment else ())]
    return replace(result, baseline=baseline, adjustment=adjustment, notes=tuple(notes))


def _checked(scenario: Scenario) -> tuple[PlanSettings, Plannable]:
    workload = scenario.settings.workload
    if not isinstance(workload, Plannable):
        problem = "a graph has its plan built in. Give `workload.model` and `global_batch` instead."
        raise InputError(problem, key=("workload",))
    if workload.global_batch is None and not isinstance(workload, Serve):
        problem = "plans are compared at one batch size. Give it, in sequences."
        raise InputError(problem, key=("workload", "global_batch"))
    try:
        settings = parse_spec(PlanSettings, Document(scenario.settings.plan))
    except InputError as error:
        raise error.under("plan") from None
    if settings.headroom and isinstance(workload, Serve):
        problem = "a server's cache takes what memory is left. Set `workload.kv_memory_share`."
        raise InputError(problem, key=("plan", "headroom"))
    for name in settings.recompute or ():
        try:
            Scenario(workload={"model": workload.model, "recompute": name})
        except InputError as error:
            raise InputError(error.problem, key=("plan", "recompute")) from None
    return settings, workload


def _task(scenario: Scenario, cluster: Cluster) -> Task:
    """With the cluster's size stated, since each plan would otherwise imply its own."""
    size = {"cluster.nodes": cluster.nodes, "cluster.gpus_per_node": cluster.gpus_per_node}
    task = Task.of(scenario.with_overrides(size))
    # A plan's keys replace whole sections, so what was set inside those must not come after them.
    task = replace(task, document=replace(task.document, data=task.data({})), overrides={})
    fingerprints = Fingerprints(task)
    fingerprints.of({})
    return task.needing(fingerprints.plugins)


def _baseline(
    workload: Plannable, cluster: Cluster, pool: Pool
) -> tuple[Row | None, Plan, list[str]]:
    """The run of the scenario's own plan, if it has one, and that plan."""
    if "parallel" not in workload.model_fields_set:
        return None, {}, []
    ((_, result),) = pool.run(iter([[Point(-1, {})]]))
    if isinstance(result, Failure):
        return None, {}, [f"The scenario's own plan does not run: {result.as_error()}"]
    own: dict[str, Any] = {axis: result.get("parallel", {}).get(axis, 1) for axis in AXES}
    if isinstance(workload, Training):
        job = workload.job(cluster)
        own |= {"micro_batch": job.micro_batch, "schedule": workload.pipeline.schedule}
        own |= {"interleave": 1 if job.scheme.chunks else job.interleave}
        own |= {"recompute": workload.recompute, "zero_stage": job.zero_stage}
        own |= {"overlap_ep": job.overlap_ep}
    else:
        keys = ("micro_batch", "max_step_tokens", "two_batch_overlap")
        own |= {key: value for key in keys if (value := getattr(workload, key, None)) is not None}
    return {"label": label_of(own), "plan": workload_keys(own, workload)} | result, own, []
