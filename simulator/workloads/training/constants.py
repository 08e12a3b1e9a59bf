"""How a real job differs from its kernels and collectives timed alone.

The values are in models/training/constants.yaml, which `python -m tools.refit.training`
writes. Each is a factor on a time or on bytes, or a time.
"""

import math
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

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


def generation(gpu: Gpu) -> str:
    if gpu.arch:
        return gpu.generation or "ampere"
    return "blackwell" if gpu.fp4_tflops else "hopper" if gpu.fp8_tflops else "ampere"


def constants_for(
    values: Mapping[str, float], stack: str, attention: str, cluster: Cluster
) -> Constants:
    gpu = generation(cluster.gpu)
    # One chip keeps another pace under another power limit, as B200 and GB200 do.
    powered = f"{gpu}-{cluster.gpu.power_watts or 0:.0f}w"
    # FlashAttention 3 is priced as cuDNN's kernels are, and on Ampere both as FlashAttention 2.
    kernel = (
        attention if attention in ("flash1", "flash2") else "flash2" if gpu == "ampere" else "cudnn"
    )

    def own(name: str, *keys: str) -> float:
        """The common value, times how this stack or GPU differs."""
        return values[name] * math.prod(values.get(f"{name}.{key}", 1.0) for key in keys)

    # GPUs at their power limit differ in pace, and all wait for the slowest. The expected
    # highest of n normal draws grows as the root of 2 ln n.
    slowest = 1 + values["pace_spread"] * math.sqrt(2 * math.log(cluster.devices))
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
def stored() -> dict[str, Any]:
    """`constants` by name, and `validated`: the errors and the range that they were found on."""
    data: dict[str, Any] = read_document(CONSTANTS_PATH).data
    return data
