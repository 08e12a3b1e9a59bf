"""A kernel that XLA generated: it streams its bytes, unless its SMs cannot keep up."""

from simulator.costs.hardware.kernels.chip import Timing, blend
from simulator.costs.hardware.step_constants import FusionConstants
from simulator.graph import FusionDetail, Kernel

# L2 delivers about this many times the memory's bandwidth.
_L2_SPEEDUP = 2.5
# Threads that hold so many take over half of the 255 registers that each may have. An SM then runs
# one block, whose loads and arithmetic take turns.
_ONE_BLOCK_ELEMENTS = 128


def time_fusion(
    work: Kernel,
    detail: FusionDetail,
    cycles_per_us: float,
    bytes_per_us: float,
    l2_bytes: int,
    c: FusionConstants,
) -> Timing:
    cycles = (
        work.flops * c.flop_cycles
        + detail.slow_flops * c.slow_cycles
        + detail.strided_elements * c.strided_cycles
        + detail.narrow_atomics * c.atomic_cycles
    )
    compute_us = max(cycles, detail.threads * c.thread_cycles) / cycles_per_us
    from_memory = max(work.moved_bytes - c.cached_share * l2_bytes, work.moved_bytes / _L2_SPEEDUP)
    overlap = 1.0 if detail.held_elements >= _ONE_BLOCK_ELEMENTS else c.overlap
    return Timing(
        c.floor_us + blend(compute_us, from_memory / bytes_per_us, overlap), compute_us, 1.0
    )
