"""A block's ops as the parts that training runs."""

from simulator.workloads.blocks.experts import Routed
from simulator.workloads.blocks.ops import (
    Activation,
    Attend,
    Custom,
    Elementwise,
    InputNorm,
    LayerOp,
    Linear,
    Norm,
    Residual,
    Rotary,
)
from simulator.workloads.training.attention import attend, custom
from simulator.workloads.training.experts import routed
from simulator.workloads.training.job import Job
from simulator.workloads.training.linear import linear
from simulator.workloads.training.parts import Part
from simulator.workloads.training.pointwise import (
    activation,
    before_linear,
    norm,
    pointwise,
    residual,
    rotary,
)


def lower(job: Job, op: LayerOp) -> list[Part]:
    match op:
        case Linear():
            return [*before_linear(job, op), linear(job, op)]
        case InputNorm():
            return [norm(job, op.name)]
        case Norm():
            rows = job.tokens if op.per_head else job.own_tokens
            return [norm(job, op.name, rows * op.width, op.per_head)]
        case Residual():
            return [residual(job, op.name)]
        case Activation():
            return [activation(job, op, job.tokens)]
        case Rotary():
            return [rotary(job, op)]
        case Elementwise():
            read, written = 2 * job.tokens * op.inputs, 2 * job.tokens * op.outputs
            return [pointwise(op.name, (read, written), (read + written, read), read)]
        case Custom():
            return [custom(job, op)]
        case Attend():
            return attend(job, op)
        case Routed():
            return routed(job, op)
    raise TypeError(f"training has no kernels for {op}")
