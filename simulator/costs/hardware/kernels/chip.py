"""A GPU as its kernels see it, and the time of one kernel on it."""

from typing import NamedTuple

from simulator.costs.hardware.stored import stock_of
from simulator.hardware.gpu import Gpu

# Under a power limit, speed goes with this power of it. In MLPerf Inference v4.1, an H200 serves
# Llama 2 70B at 3,158 tokens/s under 500 W and 3,993 under 700 W. Both results are among those that
# `validate --suite mlperf` predicts, and no fit holds this exponent out.
_CLOCK_FROM_POWER = 0.7
# What an SM does in a cycle with Ampere's matrix instructions, whatever newer ones it has.
_LEGACY_FLOPS_PER_CYCLE = 2048


class Chip(NamedTuple):
    sms: int
    bytes_per_us: float
    l2_bytes: int
    # Peak FLOPs in a µs of the matrix units, by the width of their inputs in bits.
    flops_per_us: dict[int, float]
    legacy_flops_per_us: float
    vector_flops_per_us: float


class Timing(NamedTuple):
    time_us: float
    # How long it would take if only its arithmetic counted, and the share of SMs that it fills.
    compute_us: float
    occupancy: float


def chip_of(gpu: Gpu, clock: float = 1.0) -> Chip:
    """With its matrix units at that share of their peak."""
    peaks = {bits: clock * gpu.matmul_flops_per_s(f"f{bits}") / 1e6 for bits in (4, 8, 16, 32)}
    cycles_per_us = gpu.sms * gpu.clock_ghz * 1e3
    return Chip(
        sms=gpu.sms,
        bytes_per_us=gpu.memory_bytes_per_s / 1e6,
        l2_bytes=gpu.l2_bytes,
        flops_per_us=peaks,
        legacy_flops_per_us=min(peaks[16], clock * cycles_per_us * _LEGACY_FLOPS_PER_CYCLE),
        vector_flops_per_us=gpu.fp32_tflops * 1e6 if gpu.fp32_tflops else cycles_per_us * 256,
    )


def clock_beside(gpu: Gpu, relative: Gpu) -> float:
    """The share of its peak that a GPU holds, over the share that its measured relative holds."""
    stock = stock_of(gpu)
    if gpu.best_bf16_tflops and relative.best_bf16_tflops:
        share = gpu.best_bf16_tflops / gpu.bf16_tflops
        clock = share / (relative.best_bf16_tflops / relative.bf16_tflops)
        needed_watts = stock.power_watts
    else:
        peaks = stock.bf16_tflops / relative.bf16_tflops
        clock, needed_watts = 1.0, relative.power_watts and relative.power_watts * peaks
    if gpu.power_watts and needed_watts:
        clock *= min(gpu.power_watts / needed_watts, 1.0) ** _CLOCK_FROM_POWER
    return clock


def blend(first_us: float, second_us: float, overlap: float) -> float:
    """Two times that partly hide each other: their sum at 1, nearing the longer as it grows."""
    longer, shorter = (first_us, second_us) if first_us > second_us else (second_us, first_us)
    if not shorter:
        return longer
    return float(longer * (1 + (shorter / longer) ** overlap) ** (1 / overlap))
