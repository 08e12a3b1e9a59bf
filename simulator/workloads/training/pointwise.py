"""Norms, residuals and activations in training, fused or as separate PyTorch ops."""

from dataclasses import replace

from simulator.graph import Role
from simulator.workloads.blocks.ops import Activation, Linear, Rotary, Tag
from simulator.workloads.training import eager
from simulator.workloads.training.job import Job
from simulator.workloads.training.parts import Part, Pointwise, Unfused


def pointwise(
    name: str, forward: tuple[float, float], backward: tuple[float, float], saved_bytes: float = 0
) -> Pointwise:
    """`forward` and `backward` are the bytes read and written."""
    read, written = forward
    return Pointwise(name, Tag.POINTWISE, saved_bytes, written, read, *backward)


def _is_unfused(job: Job, op: str) -> bool:
    """LayerNorm and GELU, which models with a plain MLP use, are single ops anyway."""
    return job.model.gated_mlp and op in job.unfused


def norm(job: Job, name: str, values: int = 0, per_head: bool = False) -> Part:
    """On the residual stream, its backward pass also adds the gradient that bypassed the block."""
    takes, gives = 2 if values else job.stream_value_bytes, job.stream_value_bytes
    reads, values = 2 if values else 4, values or job.own_tokens * job.model.hidden
    size = takes * values
    if not _is_unfused(job, "rms-norm"):
        return pointwise(name, (size, size), (reads * size, size), size)
    kernels = eager.rms_norm(values, takes, gives, 1 + per_head)
    # It keeps its input in FP32, and the scaled values for the gradient of its weights.
    return Unfused(name, Tag.POINTWISE, 4 * values + size, gives * values, kernels, size)


def residual(job: Job, name: str) -> Part:
    size = job.hidden_bytes
    if job.dropout:
        mask = size / job.stream_value_bytes
        return pointwise(name, (2 * size, size + mask), (2 * size + mask, size), mask)
    if job.autocasts and not job.is_fused_by_compiler:
        return Unfused(name, Tag.POINTWISE, 0, size, eager.residual(size / 4), size / 2)
    return pointwise(name, (2 * size, size), (0, 0))


def activation(job: Job, op: Activation, rows: int) -> Part:
    result = 2 * rows * op.width
    operand = result * (1 + op.gated)
    if op.gated and _is_unfused(job, "swiglu"):
        kernels = eager.swiglu(rows * op.width)
        return Unfused(op.name, Tag.POINTWISE, operand + result, result, kernels, operand)
    part = pointwise(op.name, (operand, result), (operand + result, operand), operand)
    # Every framework has one kernel for it, which has no row to reduce and keeps up with memory.
    return replace(part, role=Role.PLAIN)


def rotary(job: Job, op: Rotary) -> Part:
    size = 2 * job.tokens * op.width
    # Latent attention rotates only a small part of what this pass lays out.
    if _is_unfused(job, "rotary") and not job.model.is_mla:
        kernels = eager.rotary(size / 2, job.stream_value_bytes)
        return Unfused(op.name, Tag.POINTWISE, 0, size, kernels, size)
    return pointwise(op.name, (size, size), (size, size))


def before_linear(job: Job, op: Linear) -> list[Part]:
    """What a framework of plain `nn.Linear` modules runs around their matmuls."""
    is_plain = job.framework.separate_matrices and not job.is_fused_by_compiler
    if not is_plain or (op.matrices == 1 and not job.autocasts):
        return []
    values = job.tokens * op.batch * op.inputs
    # A row-parallel layer takes the 16-bit result of attention or of an activation.
    inputs = 0 if op.split == "row" else values
    kernels = eager.around_linear(inputs, op.parameters, op.matrices, job.autocasts)
    copies = 2 * inputs * (op.matrices - 1) * job.autocasts
    return [Unfused(f"{op.name}.input", Tag.POINTWISE, copies, 2 * values, kernels, 2 * values)]
