"""The overheads of a training framework.

The values are in models/training/constants.yaml, which `python -m tools.refit.training` writes.
Each is a factor on a time or on bytes, or a time.
"""

import math
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.costs.hardware.software.overhead import Overhead
from simulator.graph import Attention, Collective, Launcher, Matmul, Op, Role, Software, dtype_bits
from simulator.graph.software import OVERLAP_CHUNKS
from simulator.hardware.cluster import Cluster

CONSTANTS_PATH = bundled_path("models/training/constants.yaml")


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
    # The host's time for each op, and between two steps.
    host_op_us: float
    host_step_us: float
    # For a kernel that another op's call launches on its way: a cast, or a piece of an overlap.
    host_inner_us: float
    # For each expert of a grouped matmul, and for a layer's routing.
    host_expert_us: float
    host_routing_us: float


def constants_for(
    values: Mapping[str, float], stack: str, attention: str, cluster: Cluster
) -> Constants:
    gpu = cluster.gpu.nearest_generation
    # One chip runs at another speed under another power limit, as B200 and GB200 do.
    powered = f"{gpu}-{cluster.gpu.power_watts or 0:.0f}w"
    # FlashAttention 3 is priced as cuDNN's kernels are, and on Ampere both as FlashAttention 2.
    kernel = (
        attention if attention in ("flash1", "flash2") else "flash2" if gpu == "ampere" else "cudnn"
    )

    def own(name: str, *keys: str) -> float:
        """The common value, times how this stack or GPU differs."""
        return values[name] * math.prod(values.get(f"{name}.{key}", 1.0) for key in keys)

    # GPUs at their power limit differ in speed, and all wait for the slowest. The expected
    # highest of n normal draws grows as the root of 2 ln n.
    slowest = 1 + values["straggler_spread"] * math.sqrt(2 * math.log(cluster.devices))
    matmul = own("matmul", gpu, powered, stack) * slowest
    return Constants(
        matmul=matmul,
        fp8_matmul=matmul * own("fp8_matmul", gpu, powered),
        expert_matmul=values["expert_matmul"],
        attention=own("attention", f"{kernel}.{gpu}") * slowest,
        nvlink=own("nvlink", stack),
        network=own("network", stack),
        pointwise_traffic=own("pointwise_traffic", stack),
        cast_traffic=own("cast_traffic", stack),
        score_traffic=values["score_traffic"],
        routing_traffic=values["routing_traffic"],
        optimizer_traffic=own("optimizer_traffic", stack),
        tp_exposed_share=min(values["tp_exposed_share"], 0.95),
        host_op_us=own("host_op_us", stack),
        host_step_us=own("host_step_us", stack),
        host_inner_us=values["host_inner_us"],
        host_expert_us=values["host_expert_us"],
        host_routing_us=values["host_routing_us"],
    )


@cache
def fitted() -> dict[str, float]:
    values: dict[str, float] = read_document(CONSTANTS_PATH).data["constants"]
    return values


def fitted_overhead(software: Software, op: Op, cluster: Cluster) -> Overhead:
    attention = op.work.backend if isinstance(op.work, Attention) else ""
    return overhead(software, _fitted_for(software.stack, attention, cluster), op, cluster)


@lru_cache(maxsize=64)
def _fitted_for(stack: str, attention: str, cluster: Cluster) -> Constants:
    return constants_for(fitted(), stack, attention, cluster)


def overhead(software: Software, constants: Constants, op: Op, cluster: Cluster) -> Overhead:
    launch_us = _launch_us(constants, op) if software.launcher is Launcher.PYTHON else None
    return Overhead(_slowdown(constants, op, cluster), _traffic(constants, op.role), launch_us)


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
    if isinstance(op.work, Matmul) and op.work.grouped:
        return constants.host_op_us + op.work.batch * constants.host_expert_us
    if op.role in (Role.CAST, Role.EDGE_CHUNK, Role.INNER_CHUNKS, Role.BULK_OVERLAP):
        return constants.host_inner_us
    return {
        Role.STEP_START: constants.host_step_us,
        Role.TOP_K: constants.host_routing_us,
        # The time for each op was fitted with these counted in it.
        Role.UNFUSED: 0.0,
    }.get(op.role, constants.host_op_us)
