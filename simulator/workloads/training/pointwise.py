"""Norms, residuals and activations in training."""

from simulator.workloads.blocks.ops import Activation, Tag
from simulator.workloads.training.job import Job
from simulator.workloads.training.parts import Part, Pointwise

# The bytes that each moves as the separate PyTorch ops of its usual definition, over those of one
# fused kernel. LayerNorm and GELU, which models with a plain MLP use, are single ops anyway.
_UNFUSED_TRAFFIC = {"rotary": 5.0, "swiglu": 1.8, "rms-norm": 8.0}


def pointwise(
    job: Job,
    name: str,
    forward: tuple[float, float],
    backward: tuple[float, float],
    saved_bytes: float = 0,
    fusion: str = "",
) -> Pointwise:
    """`forward` and `backward` are the bytes read and written."""
    read, written = forward
    is_unfused = job.model.gated_mlp and fusion in job.framework.unfused
    passes = _UNFUSED_TRAFFIC[fusion] if is_unfused else 1.0
    return Pointwise(name, Tag.POINTWISE, saved_bytes, written, read, *backward, passes=passes)


def norm(job: Job, name: str, size_bytes: float | None = None) -> Part:
    """On the residual stream, its backward pass also adds the gradient that bypassed the block."""
    size = size_bytes or job.hidden_bytes
    backward = (2 if size_bytes else 4) * size, size
    return pointwise(job, name, (size, size), backward, size, "rms-norm")


def residual(job: Job, name: str) -> Part:
    size = job.hidden_bytes
    if not job.model.dropout:
        return pointwise(job, name, (2 * size, size), (0, 0))
    mask = size / 2
    return pointwise(job, name, (2 * size, size + mask), (2 * size + mask, size), mask)


def activation(job: Job, op: Activation, rows: int) -> Part:
    result = 2 * rows * op.width
    operand = result * (1 + op.gated)
    backward = operand + result, operand
    return pointwise(job, op.name, (operand, result), backward, operand, "swiglu")
