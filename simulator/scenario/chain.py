"""From a scenario to its result, in one pass over the stages."""

from collections.abc import Iterator

from simulator.costs.registry import is_bundled, load_cost_model
from simulator.execution.timeline import Timeline
from simulator.scenario.measured_step import adjusted
from simulator.scenario.network import nccl_notes, network_figures
from simulator.scenario.peak import check_peak
from simulator.scenario.result import Result
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Job, Stages

_HOST_BOUND_SHARE = 0.2


def result_of(scenario: Scenario, stages: Stages) -> Result:
    scenario, adjustment = adjusted(scenario, stages)
    job = stages.job(scenario)
    scenario = scenario.for_graph(job.graph)
    settings, streams = scenario.settings, scenario.settings.execution.comm_streams
    if getattr(settings.workload, "mode", "") == "serve":
        from simulator.scenario.serve import mean_step

        job = Job(mean_step(scenario, job), job.cluster)
    timeline = stages.step(scenario, job)
    limits = check_peak(scenario, timeline)
    figures = job.built.figures(timeline.step_time_us)
    notes = [*limits, *job.built.notes, *_remarks(scenario, timeline)]
    if adjustment:
        figures, notes = [*figures, *adjustment.figures()], [*notes, *adjustment.notes()]
    if job.cluster.nodes > 1 or job.cluster.nccl.model_fields_set:
        truth = stages.once("truth", (settings.truth,), lambda: load_cost_model(settings.truth))
        stated = {*settings.cluster, *getattr(settings.workload, "measured_on", ())}
        figures = [*figures, *network_figures(job.cluster, stated, truth)]
        notes += nccl_notes(job.graph, job.cluster, truth)
    bound_us = stages.lower_bound_us(job.graph, timeline.prices, streams)
    memory = stages.memory(timeline.schedule)
    result = Result(scenario, timeline, memory, bound_us, tuple(figures), tuple(notes), stages)
    if not is_bundled(settings.estimator):
        # A user's own model may refuse an op or change, so it is asked now.
        _ = result.estimate
    return result


def _remarks(scenario: Scenario, timeline: Timeline) -> Iterator[str]:
    settings = scenario.settings
    keys = settings.scheduler.model_fields_set - {"name", "synchronous"}
    is_steered = keys or settings.estimator != "xla"
    if is_steered and not settings.scheduler.name and timeline.schedule.scheduler == "as-given":
        yield (
            "This graph is in its final order and ran as given, so the estimator and the "
            "scheduler's limits did not change it. Add `--set scheduler.name=lhs` to schedule it "
            "anew."
        )
    share = timeline.totals.host_us / (timeline.step_time_us or 1.0)
    if share >= _HOST_BOUND_SHARE and getattr(settings.workload, "mode", "") == "train":
        yield (
            f"{share:.0%} of the step waits for Python, in the trainer's loop and to launch ops. "
            "Few measured runs check that time, and it differs between hosts. To see the step "
            "without the launches, add `--set workload.cuda_graphs=true`."
        )
