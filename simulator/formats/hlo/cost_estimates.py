"""Pallas and Mosaic kernels, by the FLOPs and bytes that their call states.

backend_config={cost_estimate_json = "{\\22flops\\22: 17179869184, \\22bytes_accessed\\22: 0}", …}
"""

import re

from simulator.formats.hlo.instructions import Instruction
from simulator.graph import Kernel, dtype_bits

_ESTIMATE = re.compile(r"cost_estimate\w*+[^{}]{0,16}\{([^{}]{0,1000})\}")
_QUOTE = re.compile(r"""\\++22|[\\"']""")
_FIGURE = re.compile(r"(\w++)\s*+[:=]\s*+([0-9]{1,24}(?:\.[0-9]*+)?(?:[eE]\+?[0-9]{1,2})?)")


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
    largest = max(operands, key=lambda shape: shape.size_bytes, default=op.shape)
    # An estimate counts matmuls, whose inputs are the kernel's large ones.
    dtype = largest.dtype if dtype_bits(largest.dtype) else "bf16"
    return Kernel(
        moved_bytes - written_bytes, written_bytes, figures.get("flops", 0), tensor_dtype=dtype
    )
