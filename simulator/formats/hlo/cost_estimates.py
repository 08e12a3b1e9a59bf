"""Pallas and Mosaic kernels, by the FLOPs and bytes that their call states.

backend_config={cost_estimate_json = "{\\22flops\\22: 17179869184, \\22bytes_accessed\\22: 0}", …}
"""

import re
from collections import Counter

from simulator.formats.hlo.instructions import Instruction
from simulator.graph import Kernel, dtype_bits

_ESTIMATE = re.compile(r"cost_estimate\w*+[^{}]{0,16}\{([^{}]{0,1000})\}")
_QUOTE = re.compile(r"""\\++22|[\\"']""")
_FIGURE = re.compile(r"(\w++)\s*+[:=]\s*+([0-9]{1,24}(?:\.[0-9]*+)?(?:[eE]\+?[0-9]{1,2})?)")
_BY_BITS = {4: "f4e2m1fn", 8: "f8e4m3fn", 16: "bf16", 32: "f32", 64: "f64"}


def estimated_kernel(op: Instruction) -> Kernel | None:
    """None if the op is no custom call, or states no cost."""
    if op.opcode != "custom-call":
        return None
    stated = _ESTIMATE.search(op.attributes.get("frontend_attributes", "") + op.config)
    found = _FIGURE.findall(_QUOTE.sub("", stated[1])) if stated else ()
    figures = {key: round(float(value)) for key, value in found}
    if not figures.get("flops") and not figures.get("bytes_accessed"):
        return None
    operands = [each.shape for each in dict.fromkeys(op.operands)]
    moved_bytes = figures.get("bytes_accessed") or op.shape.size_bytes + sum(
        shape.size_bytes for shape in operands
    )
    written_bytes = min(op.shape.size_bytes, moved_bytes)
    # An estimate counts matmuls. Their inputs outnumber a mask or a bias, and outweigh scales.
    inputs = sorted(operands, key=lambda shape: -shape.size_bytes)
    types = Counter(s.dtype for s in inputs if len(s.dims) > 1 and s.dtype != "pred")
    types = Counter({dtype: n for dtype, n in types.items() if dtype_bits(dtype)})
    dtype = _BY_BITS.get(figures.get("input_bits", 0)) or max(
        types, key=types.__getitem__, default="bf16"
    )
    return Kernel(
        moved_bytes - written_bytes, written_bytes, figures.get("flops", 0), tensor_dtype=dtype
    )
