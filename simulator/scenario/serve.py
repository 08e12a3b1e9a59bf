"""`mode: serve`: a server's throughput and latency, beside the result of its mean step.

output tokens a second     31,870  3,984 a GPU
time to first token      212.4 ms  median; p90 388.0 ms, p99 702.5 ms
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from simulator.base.units import format_bytes, format_us
from simulator.costs.model import CostModel
from simulator.costs.registry import load_cost_model
from simulator.hardware.cluster import Cluster
from simulator.scenario.scenario import Scenario
from simulator.scenario.stages import Job
from simulator.serving.rates import Loads, Outcome
from simulator.serving.steps import StepTimes
from simulator.workloads.inference.modes import Serve, rate_figures, replica_figures
from simulator.workloads.inference.server import Server
from simulator.workloads.workload import Built, Figure

METRICS = {
    "ttft": "time to first token",
    "tpot": "time per output token",
    "latency": "time to the whole answer",
}
_PERCENTILES = (50, 90, 99)
# Shares of the offline rate.
_CURVE_LOADS = (0.05, 0.25, 0.45, 0.6, 0.7, 0.8, 0.9, 0.97)


@dataclass(frozen=True)
class _Found:
    # The run that the figures describe; None if the model does not fit.
    outcome: Outcome | None
    # What the cluster answers, and the most that it can within the limits.
    requests_per_s: float
    max_requests_per_s: float
    within_limits: bool
    notes: tuple[str, ...] = ()
    overloaded: bool = False


def loads_of(server: Server, cluster: Cluster, truth: CostModel, seed: int = 0) -> Loads:
    """Steps are timed on the replicas of one node: further ones add nothing but work."""
    replica, plan = server.replica, server.replica.plan
    if plan.order[0] == "dp":
        in_node = -(-cluster.gpus_per_node * plan.dp // plan.devices)
        fewer = plan.model_copy(update={"dp": min(plan.dp, in_node)})
        server = replace(server, replica=replace(replica, plan=fewer))
    return Loads(StepTimes(server, cluster, truth), plan.data_ranks, seed)


def limits_of(workload: Serve) -> dict[str, float]:
    given = {name: getattr(workload, f"{name}_limit") for name in METRICS}
    return {name: limit_us for name, limit_us in given.items() if limit_us is not None}


def mean_step(scenario: Scenario, job: Job) -> Built:
    """The graph of the server's mean step under the load that is asked, with its figures."""
    settings, graph = scenario.settings, job.graph
    workload, cluster = settings.workload, job.cluster
    assert isinstance(workload, Serve)
    server = workload.server(cluster)
    found = _Found(None, 0.0, 0.0, False, (_no_room(server, cluster),))
    if server.fits:
        with scenario.locating_errors():
            loads = loads_of(
                server, cluster, load_cost_model(settings.truth), settings.execution.seed
            )
            found = _study(workload, loads, server.replica.plan.data_ranks)
        assert found.outcome
        graph = server.graph(loads.mean_batch(found.outcome), job.graph.notes)
    notes = [*found.notes, *_evictions(found.outcome), *_reservations(server)]
    if settings.execution.stragglers or settings.execution.jitter:
        notes.append("Stragglers and jitter slow the step that is shown, but not the server's.")
    figures = list(_figures(workload, server, found))
    return Built(graph, lambda step_time_us: figures, tuple(notes))


def load_curve(scenario: Scenario, cluster: Cluster) -> list[tuple[float, Outcome]]:
    """The server under a range of loads, each in requests a second to the cluster."""
    settings = scenario.settings
    assert isinstance(settings.workload, Serve)
    server = settings.workload.server(cluster)
    if not server.fits:
        return []
    loads = loads_of(server, cluster, load_cost_model(settings.truth), settings.execution.seed)
    outcomes = (loads.at(share * loads.offline.requests_per_s) for share in _CURVE_LOADS)
    return [(each.requests_per_s * server.replica.plan.data_ranks, each) for each in outcomes]


def _study(workload: Serve, loads: Loads, ranks: int) -> _Found:
    limits_us, percentile, rate = limits_of(workload), workload.percentile, workload.requests_per_s
    best = loads.highest_within(limits_us, percentile) if limits_us else loads.offline
    most = best.requests_per_s * ranks if best else 0.0
    notes = []
    if best is None:
        misses = _misses(loads.idle, limits_us, percentile)
        notes.append(f"No rate meets the limits: even on an idle server, {misses}.")
    if rate is None:
        return _Found(best or loads.idle, most, most, best is not None, tuple(notes))
    capacity = loads.offline.requests_per_s * ranks
    if rate >= capacity:
        notes.append(
            f"{_rate(rate)} requests a second are more than the {_rate(capacity)} that the cluster "
            "can answer, so the queue and the time to first token grow without end."
        )
        return _Found(loads.offline, capacity, most, False, tuple(notes), overloaded=True)
    outcome = loads.at(rate / ranks)
    misses = _misses(outcome, limits_us, percentile)
    if misses and best:
        notes.append(
            f"At {_rate(rate)} requests a second, {misses}. The limits hold up to {_rate(most)}."
        )
    return _Found(outcome, rate, most, not misses, tuple(notes))


def _misses(outcome: Outcome, limits_us: Mapping[str, float], percentile: float) -> str:
    return ", and ".join(
        f"the p{percentile:g} {METRICS[name]} is {format_us(value_us)}, over its limit of "
        f"{format_us(limits_us[name])}"
        for name, value_us in outcome.misses(limits_us, percentile).items()
    )


def _no_room(server: Server, cluster: Cluster) -> str:
    replica = server.replica
    weight_bytes = max(map(replica.weight_bytes, range(replica.plan.pp)))
    return (
        f"Nothing can be served on {replica.plan}: a GPU needs {format_bytes(weight_bytes)} for "
        f"weights, {format_bytes(server.activation_bytes)} for activations, "
        f"{format_bytes(server.runtime_bytes)} for the runtime and "
        f"{format_bytes(max(server.kv_bytes))} to cache one request of {server.longest_tokens:,} "
        f"tokens, and has {format_bytes(cluster.gpu.memory_bytes)}. Raise tp or pp, or lower the "
        "precision."
    )


def _evictions(outcome: Outcome | None) -> Iterator[str]:
    if outcome and (share := outcome.record.evictions / max(len(outcome.record.ttft_us), 1)) > 0.05:
        yield (
            f"The KV cache runs full: for every 100 requests, {share * 100:,.0f} are evicted and "
            "prefilled again. A lower micro_batch avoids that, as does kv_policy: reserve."
        )


def _reservations(server: Server) -> Iterator[str]:
    if not (server.fits and server.reserves and server.outputs.cap):
        return
    most, otherwise = server.most_decoding, replace(server, reserves=False).most_decoding
    if most < otherwise / 2:
        yield (
            f"Each request reserves the cache for {server.outputs.cap:,} output tokens, so a full "
            f"step decodes {most:,.0f} requests. With kv_policy: evict, it is {otherwise:,.0f}."
        )


def _figures(workload: Serve, server: Server, found: _Found) -> Iterator[Figure]:
    plan, outcome, limits_us = server.replica.plan, found.outcome, limits_of(workload)
    is_offline = workload.requests_per_s is None and not limits_us
    rate, most = found.requests_per_s, found.max_requests_per_s
    yield from rate_figures(rate * workload.output_len, plan.devices, "output tokens a second")
    remark = "; offline: a request always waits" if is_offline else ""
    yield Figure("requests_per_s", rate, "requests a second", _rate(rate) + remark)
    limits = ", ".join(f"{name} {format_us(limit_us)}" for name, limit_us in limits_us.items())
    remark = f"within p{workload.percentile:g} {limits}" if limits else "offline"
    label = "" if is_offline else "highest rate"
    yield Figure("max_requests_per_s", most, label, f"{_rate(most)}; {remark}")
    yield Figure("max_tokens_per_s_per_gpu", most * workload.output_len / plan.devices, "", "")
    yield Figure("within_limits", found.within_limits, "", "")
    for name, label in METRICS.items():
        is_known = outcome and (name == "tpot" or not found.overloaded)
        values = [
            outcome.percentile_us(name, p) if outcome and is_known else None for p in _PERCENTILES
        ]
        median, p90, p99 = (format_us(value or 0.0) for value in values)
        since = ", from admission" if is_offline and name != "tpot" else ""
        text = f"{median}; median; p90 {p90}, p99 {p99}{since}"
        for percentile, value in zip(_PERCENTILES, values, strict=True):
            shown = label if percentile == 50 and value is not None else ""
            yield Figure(f"{name}_p{percentile}_us", value, shown, text)
    record = outcome.record if outcome else None
    decoding = record.decodes / record.steps / workload.beams if record else 0.0
    prefill = record.prefill_tokens / record.steps if record else 0.0
    text = f"{decoding:,.1f}; requests decoding, beside {prefill:,.0f} prompt tokens"
    yield Figure("mean_batch", decoding, "mean step" if record else "", text)
    yield from replica_figures(server.replica, max(server.kv_bytes))
    yield Figure("kv_cache_tokens", server.kv_tokens, "", "")


def _rate(requests_per_s: float) -> str:
    return f"{requests_per_s:,.1f}" if requests_per_s >= 10 else f"{requests_per_s:.3g}"
