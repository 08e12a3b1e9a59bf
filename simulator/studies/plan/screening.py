"""What can be said of a plan without simulating it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from simulator.base.errors import InputError
from simulator.costs.registry import load_cost_model
from simulator.hardware.cluster import Cluster
from simulator.scenario.scenario import Scenario
from simulator.scenario.serve import limits_of, loads_of
from simulator.scenario.stages import Stages
from simulator.serving.rates import Loads
from simulator.studies.plan.screen import Screen
from simulator.studies.plan.space import Plan, Plannable, workload_keys
from simulator.studies.workers.task import Failure, Row
from simulator.workloads.inference.modes import Decoder, Serve
from simulator.workloads.inference.server import Server
from simulator.workloads.parse import parse_workload
from simulator.workloads.training.workload import Training

_SERVING_WORK = 400.0


def screen_plans(
    plans: Sequence[Plan], limit_bytes: int, stages: Stages, scenario: Scenario
) -> Row:
    """On a worker: for each plan a Screen, or why it cannot work."""
    workload = scenario.settings.workload
    assert isinstance(workload, Plannable)
    cluster = scenario.cluster_for(None)
    screen: Callable[[Plan, Plannable], Screen]
    if isinstance(workload, Training):
        from simulator.studies.plan.training import TrainingScreens

        screen = TrainingScreens(stages, scenario, cluster, limit_bytes).of
    else:

        def screen(plan: Plan, planned: Plannable) -> Screen:
            return _inference_screen(planned, scenario, cluster)

    def screens() -> Iterator[Screen | Failure]:
        given = workload.model_dump(by_alias=True, exclude_unset=True) | {"model": workload.model}
        sections: dict[str, Any] = {}
        for plan in plans:
            try:
                keys = workload_keys(plan, workload)
                # Checking takes longer than screening, and a section comes again in many plans.
                texts = {key: f"{key} {value}" for key, value in keys.items()}
                if not all(map(sections.__contains__, texts.values())):
                    parsed = parse_workload(given | keys)
                    sections |= {text: getattr(parsed, key) for key, text in texts.items()}
                update = {key: sections[text] for key, text in texts.items()}
                yield screen(plan, workload.model_copy(update=update))
            except InputError as error:
                yield Failure(error.problem, ("workload", *error.key), error.file, error.line)

    return {"screens": list(screens())}


def _inference_screen(workload: Plannable, scenario: Scenario, cluster: Cluster) -> Screen:
    if not isinstance(workload, Decoder):
        return Screen(0)
    replica = workload.replica(cluster)
    weight_bytes = max(map(replica.weight_bytes, range(replica.plan.pp)))
    if not isinstance(workload, Serve):
        return Screen(weight_bytes)
    server = workload.server(cluster)
    if not server.fits:
        needed = weight_bytes + server.activation_bytes + round(max(server.kv_bytes))
        return Screen(max(needed, cluster.gpu.memory_bytes + 1))
    # No latency limit allows more than the rate at which a request always waits.
    loads = _loads(server, scenario, cluster)
    tokens_per_s = loads.offline.requests_per_s * replica.plan.data_ranks * workload.output_len
    cost = cluster.devices / tokens_per_s * (1 - 1e-9)
    return Screen(weight_bytes, cost, work=_SERVING_WORK)


def serves_at(tokens_per_s_per_gpu: float, workload: Serve, scenario: Scenario) -> bool:
    """Whether the limits hold at that rate: one run, where finding the highest takes several."""
    cluster, limits_us = scenario.cluster_for(None), limits_of(workload)
    if not limits_us:
        return True
    server = workload.server(cluster)
    tokens_per_s = tokens_per_s_per_gpu * cluster.devices / server.replica.plan.data_ranks
    outcome = _loads(server, scenario, cluster).at(tokens_per_s / workload.output_len)
    return not outcome.misses(limits_us, workload.percentile)


def _loads(server: Server, scenario: Scenario, cluster: Cluster) -> Loads:
    settings = scenario.settings
    return loads_of(server, cluster, load_cost_model(settings.truth), settings.execution.seed)
