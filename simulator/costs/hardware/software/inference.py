"""The overheads of inference. The values are in models/serving/constants.yaml."""

from functools import cache
from typing import Any, NamedTuple

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.costs.hardware.software.overhead import Overhead
from simulator.graph import Collective, Launcher, Op, Role, Software
from simulator.graph.software import SEQUENCES
from simulator.hardware.cluster import Cluster

CONSTANTS_PATH = bundled_path("models/serving/constants.yaml")
STACKS = ("serving", "encoder")


class Pytorch(NamedTuple):
    # The host's time for each kernel, from Python with autograd on, and from one C++ call.
    eager_op_us: float
    fused_op_us: float


@cache
def constants() -> dict[str, Any]:
    data: dict[str, Any] = read_document(CONSTANTS_PATH).data
    return data


def fitted_pytorch() -> Pytorch:
    return Pytorch(*(constants()["pytorch"][name] for name in Pytorch._fields))


def overhead(software: Software, pytorch: Pytorch, op: Op, cluster: Cluster) -> Overhead:
    assumed = constants()["assumed"]
    launch_us = {
        Launcher.CUDA_GRAPH: 0.0,
        Launcher.TORCH_CPP: pytorch.fused_op_us,
        Launcher.PYTHON: pytorch.fused_op_us
        if op.role is Role.FUSED_LAYER
        else pytorch.eager_op_us,
    }.get(software.launcher)
    if op.role is Role.STEP_START:
        return Overhead(launch_us=assumed["step_us"] + (launch_us or 0.0))
    if op.role is Role.BATCHING:
        # It is fitted for each round of MLPerf, and this is the newest round's.
        *_, sequence_us = constants()["serving"]["sequence_us"].values()
        count = op.hint(SEQUENCES) or ""
        return Overhead(launch_us=sequence_us * (int(count[:12]) if count.isdecimal() else 1))
    is_slowed = software.stack == "serving" and not isinstance(op.work, Collective)
    return Overhead(assumed["kernel_slowdown"] if is_slowed else 1.0, launch_us=launch_us)
