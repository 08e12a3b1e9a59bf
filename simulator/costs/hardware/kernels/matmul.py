"""A matmul: tiles of the result run in waves over the SMs, while the operands stream in."""

import math
from typing import NamedTuple

from simulator.costs.hardware.kernels.chip import Chip, Timing, blend
from simulator.graph import Matmul, dtype_bits

# The tiles that a library chooses among, as rows of the result's shorter and longer side.
_TILES = ((256, 128), (128, 256), (128, 128), (64, 256), (64, 128), (64, 64), (16, 128), (16, 64))
_SMALLEST_TILE = 16
_SHORTEST_SPLIT = 512
_FAMILIES = {4: "fp4", 8: "fp8", 16: "bf16", 32: "tf32"}
MATMUL_FAMILIES = (*_FAMILIES.values(), "fp8-block")


class MatmulConstants(NamedTuple):
    """Of one family of kernels on one GPU. The defaults are where a fit starts."""

    # The shortest kernel.
    floor_us: float = 2.5
    # The shares of the peaks that a large matmul reaches, in a short benchmark.
    flops_efficiency: float = 0.8
    memory_efficiency: float = 0.88
    # A tile's start and its write-out, as so much more depth.
    tile_overhead_k: float = 100.0
    # A square tile with a shorter side than this waits for its operands.
    fed_tile_side: float = 100.0
    # The share of a last wave's idle SMs that is lost. Other tile shapes win back the rest.
    wave_loss: float = 0.5
    # Summing the parts, where the depth is split to fill idle SMs.
    split_us: float = 2.0
    # How well loads hide behind arithmetic: see `blend`.
    overlap: float = 3.0


def input_bits(work: Matmul) -> int:
    """The width that the units run at. Weights quantised alone are widened on their way in."""
    bits = max(dtype_bits(work.lhs_dtype), dtype_bits(work.rhs_dtype))
    return 4 if bits <= 4 else 8 if bits <= 8 else 16 if bits <= 16 else 32


def matmul_family(work: Matmul) -> str:
    bits = input_bits(work)
    family = "fp8-block" if bits == 8 and work.block_scaled else _FAMILIES[bits]
    return f"grouped-{family}" if work.grouped else family


def time_matmul(work: Matmul, chip: Chip, c: MatmulConstants) -> Timing:
    if max(work.m, work.n) < _SMALLEST_TILE or (work.convolution and work.n == 1):
        # Too small for the matrix units, however many there are.
        compute_us, occupancy = work.flops / chip.vector_flops_per_us, 1.0
    else:
        compute_us, occupancy = _best_tiling(work, chip, c)
    memory_us = work.moved_bytes / (chip.bytes_per_us * c.memory_efficiency)
    return Timing(c.floor_us + blend(compute_us, memory_us, c.overlap), compute_us, occupancy)


def waves_of(work: Matmul, chip: Chip) -> float:
    """In the largest tiles, which a library takes if they about fill the GPU. Else 0."""
    (rows, columns), short, long = _TILES[1], min(work.m, work.n), max(work.m, work.n)
    waves = work.batch * (-short // rows) * (-long // columns) / chip.sms
    return waves if short >= rows and waves > 0.5 else 0.0


def _best_tiling(work: Matmul, chip: Chip, c: MatmulConstants) -> tuple[float, float]:
    """The time of its arithmetic, and the share of the SMs that it fills."""
    short, long = (work.m, work.n) if work.m < work.n else (work.n, work.m)
    us_per_product = 2 * chip.sms / (chip.flops_per_us[input_bits(work)] * c.flops_efficiency)
    k, waves_per_tile, half_side = work.k, work.batch / chip.sms, c.fed_tile_side / 2
    best_us, best_waves = math.inf, 1.0
    for rows, columns in _TILES:
        waves = waves_per_tile * (-short // rows) * (-long // columns)
        area, fed_area = rows * columns, half_side * (rows + columns)
        us_per_k = us_per_product * (area if area > fed_area else fed_area)
        depth, extra_us = float(k), 0.0
        if 0 < waves <= 0.5 and k >= 2 * _SHORTEST_SPLIT:
            splits = min(int(1 / waves), k // _SHORTEST_SPLIT)
            if us_per_k * k * (1 - 1 / splits) > c.split_us:
                waves, depth, extra_us = waves * splits, k / splits, c.split_us
        paid_waves = waves + c.wave_loss * (math.ceil(waves - 1e-9) - waves)
        time_us = paid_waves * us_per_k * (depth + c.tile_overhead_k) + extra_us
        if time_us < best_us:
            best_us, best_waves = time_us, waves
    return best_us, min(best_waves, 1.0)
