"""The overheads of a training framework.

`python -m tools.refit.traced` measures some of them in traces, and `python -m tools.refit.training`
fits the others to published steps. Each is a factor on a time or on bytes, or a time.
"""

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.costs.hardware.kernels.chip import chip_of
from simulator.costs.hardware.software.overhead import Overhead
from simulator.graph import Attention, Collective, Launcher, Matmul, Op, Role, Software, dtype_bits
from simulator.graph.software import LAUNCHES, OVERLAP_CHUNKS
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

CONSTANTS_PATH = bundled_path("models/training/constants.yaml")
TRACED_PATH = bundled_path("models/training/traced.yaml")
# Many of its kernels only stream memory, so its matmuls run far above the clock of a busy GPU.
# The power limit then sets its clock, as it does a compiled module's.
POWER_LIMITED_STACK = "hugging-face"
# Its matmuls and its attention are modules of Transformer Engine.
_ENGINE_STACK = "megatron"
# The measured steps of the other stacks are bare, or too long to show a loop.
_STACKS_WITH_A_LOOP = ("megatron", "torch")
_INNER_ROLES = (Role.EDGE_CHUNK, Role.INNER_CHUNKS, Role.BULK_OVERLAP)


class Constants(NamedTuple):
    """Those of one software stack on one cluster."""

    # Slowdowns.
    matmul: float
    fp8_matmul: float
    expert_matmul: float
    attention: float
    nvlink: float
    network: float
    # The bytes that norms, activations and the loss move, over those of fully fused kernels.
    pointwise_traffic: float
    # The same for the casts around FP8 matmuls, an unfused attention's scores, the sorting of
    # tokens by expert, and the optimizer.
    cast_traffic: float
    score_traffic: float
    routing_traffic: float
    optimizer_traffic: float
    # Of a tensor-parallel collective that overlaps its matmul, the part that still stands alone.
    tp_exposed_share: float
    # The host's time for a trainer's own loop, which loads data and logs, and in the Python of a
    # Transformer Engine module.
    host_loop_us: float
    host_module_us: float
    # For each expert of a grouped matmul, and for a layer's routing.
    host_expert_us: float
    host_routing_us: float


class Traced(NamedTuple):
    """What PyTorch's traces show."""

    # The host's time from one launch to the next, by what it launches.
    host_kernel_us: float
    host_matmul_us: float
    host_attention_us: float
    host_collective_us: float
    # The host's time between two steps, and for the optimizer before its first kernel.
    host_step_us: float
    # The GPU's pause between two kernels that are both queued.
    kernel_gap_us: float
    # That one SM spends on each value of a strided kernel.
    strided_cycles: float


def constants_for(
    values: Mapping[str, float], stack: str, attention: str, cluster: Cluster
) -> Constants:
    gpu = cluster.gpu.nearest_generation
    # One chip runs at another speed under another power limit, as B200 and GB200 do.
    powered = f"{gpu}-{cluster.gpu.power_watts or 0:.0f}w"
    is_flash = attention in ("flash1", "flash2") or gpu == "ampere"

    def own(name: str, *keys: str) -> float:
        """The common value, times how this stack or GPU differs."""
        return values[name] * math.prod(values.get(f"{name}.{key}", 1.0) for key in keys)

    # GPUs at their power limit differ in speed, and all wait for the slowest. The expected
    # highest of n normal draws grows as the root of 2 ln n.
    slowest = 1 + values["straggler_spread"] * math.sqrt(2 * math.log(cluster.devices))
    matmul, attending = own("matmul", gpu, powered), own("attention", "flash" if is_flash else gpu)
    return Constants(
        matmul=matmul * slowest,
        fp8_matmul=matmul * slowest * own("fp8_matmul", gpu),
        expert_matmul=values["expert_matmul"],
        attention=attending * slowest,
        nvlink=values["nvlink"],
        network=values["network"],
        pointwise_traffic=own("pointwise_traffic", stack),
        cast_traffic=own("cast_traffic", stack),
        score_traffic=values["score_traffic"],
        routing_traffic=values["routing_traffic"],
        optimizer_traffic=values["optimizer_traffic"],
        tp_exposed_share=min(values["tp_exposed_share"], 0.95),
        host_loop_us=values["host_loop_us"] * (stack in _STACKS_WITH_A_LOOP),
        host_module_us=values["host_module_us"] * (stack == _ENGINE_STACK),
        host_expert_us=values["host_expert_us"],
        host_routing_us=values["host_routing_us"],
    )


@cache
def fitted() -> dict[str, float]:
    values: dict[str, float] = read_document(CONSTANTS_PATH).data["constants"]
    return values


@cache
def traced() -> Traced:
    return Traced(**read_document(TRACED_PATH).data["constants"])


def fitted_overhead(software: Software, op: Op, cluster: Cluster) -> Overhead:
    attention = op.work.backend if isinstance(op.work, Attention) else ""
    return overhead(software, _fitted_for(software.stack, attention, cluster), op, cluster)


@lru_cache(maxsize=64)
def _fitted_for(stack: str, attention: str, cluster: Cluster) -> Constants:
    return constants_for(fitted(), stack, attention, cluster)


def overhead(software: Software, constants: Constants, op: Op, cluster: Cluster) -> Overhead:
    launch_us = None
    if software.launcher is Launcher.PYTHON:
        launch_us = _launch_us(constants, op)
    elif op.role is Role.STEP_START and constants.host_loop_us:
        # A CUDA graph neither loads data nor logs.
        launch_us = constants.host_loop_us
    return Overhead(
        _slowdown(constants, op, cluster),
        _traffic(constants, op.role),
        launch_us,
        traced().strided_cycles * instructions_a_cycle(cluster.gpu)
        if op.role is Role.STRIDED
        else 1.0,
        traced().kernel_gap_us * int(op.hint(LAUNCHES) or 0),
    )


def instructions_a_cycle(gpu: Gpu) -> float:
    """Of one SM's vector units, at whose rate a kernel's FLOPs are priced."""
    return chip_of(gpu).vector_flops_per_us / (2 * gpu.sms * gpu.clock_ghz * 1e3)


def _slowdown(constants: Constants, op: Op, cluster: Cluster) -> float:
    match work := op.work:
        case Matmul():
            slowdown = constants.matmul if dtype_bits(work.lhs_dtype) > 8 else constants.fp8_matmul
            return slowdown * (constants.expert_matmul if work.grouped else 1.0)
        case Attention():
            return constants.attention
        # DeepEP's measured times come from inside real layers already.
        case Collective(backend=""):
            return constants.network if cluster.crosses_domains(work.groups) else constants.nvlink
    return 1.0


def _traffic(constants: Constants, role: Role) -> float:
    exposed = constants.tp_exposed_share
    return {
        Role.POINTWISE: constants.pointwise_traffic,
        Role.TOP_K: constants.pointwise_traffic,
        Role.CAST: constants.cast_traffic,
        Role.SCORES: constants.score_traffic,
        Role.PERMUTE: constants.routing_traffic,
        Role.OPTIMIZER: constants.optimizer_traffic,
        Role.EDGE_CHUNK: exposed * OVERLAP_CHUNKS,
        Role.INNER_CHUNKS: (1 - exposed) * OVERLAP_CHUNKS / (OVERLAP_CHUNKS - 1),
    }.get(role, 1.0)


def _launch_us(constants: Constants, op: Op) -> float:
    host, module_us = traced(), constants.host_module_us
    match work := op.work:
        case Matmul():
            experts_us = work.batch * constants.host_expert_us * work.grouped
            return host.host_matmul_us + module_us + experts_us
        case Attention():
            return host.host_attention_us + module_us
        case Collective() if op.role not in _INNER_ROLES:
            return host.host_collective_us
    return {
        Role.STEP_START: host.host_step_us + constants.host_loop_us,
        Role.TOP_K: constants.host_routing_us,
        # The vectorised kernels' op counts the launches of both.
        Role.UNFUSED: host.host_kernel_us * int(op.hint(LAUNCHES) or 1),
        Role.STRIDED: 0.0,
    }.get(op.role, host.host_kernel_us)
