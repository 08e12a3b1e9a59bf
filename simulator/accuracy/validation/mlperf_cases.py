"""An MLPerf submission as a serving scenario, and that scenario's throughput."""

import re
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any, NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError
from simulator.base.spec import parse_spec
from simulator.costs.hardware import Hardware
from simulator.costs.hardware.software.inference import constants
from simulator.formats.mlperf import Submission
from simulator.graph import dtype_bits
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu
from simulator.scenario.serve import limits_of, loads_of
from simulator.serving.rates import Loads
from simulator.workloads.inference.modes import Serve
from simulator.workloads.inference.server import Server

_TRUTH = Hardware()
_SCENARIOS = ("Offline", "Server")


class Case(NamedTuple):
    """What decides a submission's throughput for each GPU."""

    benchmark: str
    gpu: str
    round: str
    scenario: str
    # A cap below the data sheet's power; 0 for none.
    watts: int = 0

    def __str__(self) -> str:
        cap = f" at {self.watts} W" if self.watts else ""
        return f"{self.benchmark}, {self.gpu}{cap}, v{self.round}, {self.scenario}"


@cache
def settings() -> dict[str, Any]:
    data: dict[str, Any] = read_document(bundled_path("models/serving/mlperf.yaml")).data
    return data


def case_of(row: Submission) -> Case | str:
    """Or the reason why it cannot be predicted."""
    benchmark = re.sub(r"-99(\.9)?$", "", row.benchmark.lower()).replace("3_1", "3.1")
    gpu, scenario = _gpu_name(row.accelerator), row.scenario.capitalize()
    if scenario == "Interactive":
        benchmark, scenario = benchmark.removesuffix("-interactive") + "-interactive", "Server"
    if gpu is None:
        return f"no hardware file for {row.accelerator or 'an unnamed accelerator'}"
    if row.division.lower() == "open":
        return "open division, which may change the model and states no settings"
    if benchmark not in settings()["benchmarks"]:
        return f"no settings for the benchmark {benchmark}"
    if scenario not in _SCENARIOS:
        return f"the {row.scenario} scenario is not modelled"
    if row.units.lower() not in ("tokens/s", ""):
        return f"a result in {row.units}, not tokens/s"
    if not row.accelerators:
        return "no count of accelerators"
    version = row.round.lower().removeprefix("v") or known_rounds()[-1]
    watts = settings()["maxq_watts"].get(gpu, 0) if "maxq" in row.system.lower() else 0
    return Case(benchmark, gpu, f"{version}.0" if version.isdecimal() else version, scenario, watts)


@lru_cache(maxsize=256)
def _gpu_name(accelerator: str) -> str | None:
    for pattern, name in settings()["gpus"].items():
        if re.search(rf"\b{pattern}", accelerator, re.IGNORECASE):
            return str(name)
    try:
        # Only a bundled name: a file's text must not make us open other files.
        is_name = re.fullmatch(r"[\w -]+", accelerator)
        return Gpu.model_validate(accelerator).name if is_name else None
    except ValueError:
        return None


def known_rounds() -> list[str]:
    return list(constants()["serving"]["sequence_us"])


def nearest_round(version: str) -> str:
    """The newest known round that is no newer, or else the oldest."""

    def order(text: str) -> list[int]:
        return [int(part[:9]) for part in re.findall(r"\d+", text)]

    rounds = known_rounds()
    return max((each for each in rounds if order(each) <= order(version)), default=rounds[0])


def workload_of(case: Case) -> Serve:
    benchmarks = settings()["benchmarks"]
    own = benchmarks[case.benchmark]
    base = own.get("like", case.benchmark)
    keys = benchmarks[base]["workload"] | (own["limits"] if case.scenario == "Server" else {})
    for rule in settings()["rules"]:
        if (
            rule.get("benchmark", base) in (base, case.benchmark)
            and case.gpu in rule.get("gpu", [case.gpu])
            and rule.get("scenario", case.scenario) == case.scenario
            and rule.get("round") in (None, nearest_round(case.round))
        ):
            keys = keys | rule["set"]
    return parse_spec(Serve, Document(keys))


def cluster_of(case: Case, workload: Serve) -> Cluster:
    """One node of the GPU's usual system, or as many as a replica needs."""
    gpu = {"name": case.gpu} | ({"power_watts": case.watts} if case.watts else {})
    node = Cluster(gpu=gpu)
    return Cluster(gpu=gpu, nodes=-(-(workload.devices() or 1) // node.devices))


def held_out_sequence_us(case: Case) -> float:
    """The host's time for a sequence in that round, as fitted without that GPU's results."""
    serving = constants()["serving"]
    return float(
        serving["without"].get(case.gpu, serving)["sequence_us"][nearest_round(case.round)]
    )


class Predictor:
    """Cases that differ only in their limits share their step times."""

    def __init__(self) -> None:
        self._loads: dict[tuple[Server, Cluster], Loads] = {}

    def tokens_per_s_per_gpu(self, case: Case, sequence_us: float) -> float:
        workload = workload_of(case)
        cluster = cluster_of(case, workload)
        server = replace(workload.server(cluster), host_us_per_sequence=sequence_us)
        if not server.fits:
            raise InputError(f"{workload.model.name} does not fit on {case.gpu}")
        key = server, cluster
        if key not in self._loads:
            self._loads[key] = loads_of(server, cluster, _TRUTH)
        loads, limits_us = self._loads[key], limits_of(workload)
        best = loads.highest_within(limits_us, workload.percentile) if limits_us else loads.offline
        rate = best.requests_per_s if best else 0.0
        return rate * workload.output_len / server.replica.plan.size("tp", "pp")


def roofline_tokens_per_s_per_gpu(case: Case) -> float:
    """The fullest steady step, at the data sheet's FLOPs or its bandwidth, whichever is slower."""
    workload = workload_of(case)
    cluster = cluster_of(case, workload)
    server = workload.server(cluster)
    replica, gpu, model = server.replica, cluster.gpu, workload.model
    batch = server.steady_batch(server.most_decoding)
    flops = 2 * model.active_parameters * batch.tokens
    cached = sum(block.cached_values(1, 1) * n for block, n in model.block_counts.items())
    kv_bytes = batch.keys * cached * dtype_bits(replica.types.kv) / 8
    moved_bytes = model.parameters * replica.types.weight_bytes + kv_bytes
    step_s = max(
        flops / gpu.matmul_flops_per_s(replica.types.inputs), moved_bytes / gpu.memory_bytes_per_s
    )
    return batch.decodes / replica.beams / step_s
