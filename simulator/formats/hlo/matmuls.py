"""Dots, convolutions and their cuBLAS and cuDNN calls, as matmuls."""

import math
from collections.abc import Sequence
from dataclasses import replace

from simulator.base.errors import InputError
from simulator.formats.hlo.instructions import Instruction
from simulator.formats.hlo.scanning import config_value, integers
from simulator.formats.hlo.shapes import first_array
from simulator.graph import Matmul, Shape

MATMUL_OPCODES = frozenset({"dot", "scaled-dot", "ragged-dot", "convolution"})


def matmul_of(op: Instruction) -> Matmul | None:
    """None if the op is something else."""
    if op.opcode in ("dot", "scaled-dot"):
        work = _product(op, op.numbers("lhs_contracting_dims"), op.numbers("lhs_batch_dims"))
        return replace(work, block_scaled=True) if op.opcode == "scaled-dot" else work
    if op.opcode == "ragged-dot":
        return _ragged(
            op,
            op.numbers("lhs_contracting_dims"),
            op.numbers("lhs_batch_dims"),
            op.numbers("lhs_ragged_dims"),
        )
    target = op.target
    if op.opcode == "convolution" or target.startswith("__cudnn$conv"):
        return _convolution(op)
    if target.startswith(("__cublas$gemm", "__cublas$lt$")):
        return _cublas(op)
    if target.startswith("te_gemm"):
        return _transformer_engine(op)
    if target.startswith("te_grouped_gemm"):
        return _transformer_engine_grouped(op)
    if target in ("__op$block_scaled_dot", "__cudnn$blockScaledDot"):
        rank = len(op.operands[0].shape.dims)
        return replace(_product(op, [rank - 1], range(rank - 2)), block_scaled=True)
    return None


def _extent(shape: Shape, dimensions: Sequence[int]) -> int:
    if not all(0 <= each < len(shape.dims) for each in dimensions):
        rank = len(shape.dims)
        raise InputError(f"it names the dimensions {list(dimensions)} of an array that has {rank}.")
    return math.prod(shape.dims[each] for each in set(dimensions))


def _product(op: Instruction, contracted: Sequence[int], batched: Sequence[int]) -> Matmul:
    lhs, rhs, out = op.operands[0].shape, op.operands[1].shape, first_array(op.shape)
    k, batch = _extent(lhs, contracted), _extent(lhs, batched)
    m = _extent(lhs, [i for i in range(len(lhs.dims)) if i not in (*contracted, *batched)])
    n = out.elements // max(batch * m, 1)
    return Matmul(m, n, k, batch, lhs.dtype, rhs.dtype, out.dtype)


def _ragged(
    op: Instruction, contracted: Sequence[int], batched: Sequence[int], ragged: Sequence[int]
) -> Matmul:
    """One product for each group, with the ragged dimension shared out evenly."""
    work = _product(op, contracted, batched)
    groups = max(op.operands[2].shape.dims[-1], 1)
    if set(ragged) & set(batched):
        return work
    work = replace(work, batch=work.batch * groups, grouped=True)
    if set(ragged) & set(contracted):
        return replace(work, n=work.n // groups, k=-(-work.k // groups))
    return replace(work, m=-(-work.m // groups))


def _cublas(op: Instruction) -> Matmul:
    config = op.config
    contracted = config_value(config, "lhs_contracting_dimensions")
    batched = integers(config_value(config, "lhs_batch_dimensions"))
    if ragged := integers(config_value(config, "lhs_ragged_dimensions")):
        return _ragged(op, integers(contracted), batched, ragged)
    rank = len(op.operands[0].shape.dims)
    if contracted:
        work = _product(op, integers(contracted), batched)
    else:
        work = _product(op, [rank - 1], range(rank - 2))
    # Scalars are scales, and a last result in bytes is the workspace.
    extras = [each.shape for each in op.operands[2:]]
    extras += [part for part in op.shape.parts[1:] if part.dtype not in ("s8", "u8")]
    extra_bytes = sum(shape.size_bytes for shape in extras if shape.dims)
    block_scaled = op.target.endswith("$mx")
    if extra_bytes or block_scaled:
        return replace(work, extra_bytes=extra_bytes, block_scaled=block_scaled)
    return work


def _transformer_engine(op: Instruction) -> Matmul | None:
    """Its operands are lhs, its scales, rhs, its scales and a bias. A boundary folds lhs in two."""
    boundary = integers(config_value(op.config, "lhs_axis_boundary"))
    # With a collective inside, the shapes are those before or after it, and the call is opaque.
    if not boundary or any(integers(config_value(op.config, "collective_op"))):
        return None
    lhs, scales, rhs = (each.shape for each in op.operands[:3])
    rows, columns = math.prod(lhs.dims[: boundary[0]]), math.prod(lhs.dims[boundary[0] :])
    m, k = (
        (columns, rows) if config_value(op.config, "lhs_transposed") == "true" else (rows, columns)
    )
    return Matmul(
        m,
        rhs.elements // max(k, 1),
        k,
        1,
        lhs.dtype,
        rhs.dtype,
        first_array(op.shape).dtype,
        extra_bytes=sum(each.shape.size_bytes for each in op.operands[4:5]),
        block_scaled=scales.elements > 1,
    )


def _transformer_engine_grouped(op: Instruction) -> Matmul | None:
    """Experts' matmuls in one call, which states the sizes of all their rows together."""
    sizes = [integers(config_value(op.config, key)) for key in "MNK"]
    counts = [each.shape for each in op.operands[4:] if each.shape.dtype in ("s32", "s64")]
    if not all(sizes) or not counts:
        return None
    (m,), (n,), (k,) = sizes
    groups = max(counts[0].elements, 1)
    if config_value(op.config, "is_grouped_dense_wgrad") == "true":
        k = -(-k // groups)
    else:
        m = -(-m // groups)
    lhs, scales, rhs = (each.shape for each in op.operands[:3])
    dtypes = lhs.dtype, rhs.dtype, first_array(op.shape).dtype
    return Matmul(m, n, k, groups, *dtypes, block_scaled=scales.elements > groups, grouped=True)


def _convolution(op: Instruction) -> Matmul:
    """Each output position times the whole kernel. cuDNN's backward calls swap the roles."""
    first, second, result = op.operands[0].shape, op.operands[1].shape, first_array(op.shape)
    image, kernel, output = first, second, result
    if op.target.endswith("BackwardInput"):
        image, output = result, first
    elif op.target.endswith("BackwardFilter"):
        kernel, output = result, second
    kernel_labels = op.attributes.get("dim_labels", "").partition("_")[2].partition("-")[0]
    features = max(kernel.dims[kernel_labels.index("o") if kernel_labels else -1], 1)
    counts = op.numbers("feature_group_count") + op.numbers("batch_group_count")
    groups = math.gcd(math.prod(counts), features)
    # A dilated input is mostly holes, which no kernel multiplies.
    dilation = op.attributes.get("window", "").partition("lhs_dilate=")[2].partition(" ")[0]
    holes = max(math.prod(integers(dilation)), 1)
    m, n, k = output.elements // features, features // groups, kernel.elements // features
    dtypes = first.dtype, second.dtype, result.dtype
    m = -(-m // holes)
    repeats = max(m * k * groups / max(image.elements, 1), 1.0)
    return Matmul(m, n, k, groups, *dtypes, convolution=True, im2col_repeats=repeats)
