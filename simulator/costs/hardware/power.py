"""What a GPU draws. One was measured, and the others follow from their data sheets: a large matmul
in a long loop holds each at its limit."""

import math
from typing import NamedTuple

from simulator.costs.hardware.step_constants import PowerConstants
from simulator.costs.hardware.stored import stock_of
from simulator.costs.machine import Power
from simulator.hardware.gpu import Gpu

# The share of the memory's bandwidth that a large matmul takes.
_MATMUL_TRAFFIC = 0.1
# Under a limit far below the stock one, all but arithmetic draws at most this share of it.
_MOST_BESIDE_MATMULS = 0.8


class Draw(NamedTuple):
    """Watts above idle, at the usual clock."""

    active_watts: float = 0.0
    arithmetic_watts: float = 0.0
    memory_watts: float = 0.0


def usual_clock(gpu: Gpu, sustained_flops_per_us: float, c: PowerConstants) -> float:
    """The share of its highest clock at which a GPU runs large matmuls in a long loop."""
    cycles_per_us = gpu.sms * gpu.clock_ghz * 1e3
    # A data sheet's peak is at some lower clock, but an SM's FLOPs a cycle are a power of two.
    stock = stock_of(gpu)
    per_cycle = 2 ** round(math.log2(stock.bf16_tflops * 1e3 / stock.sms / stock.clock_ghz))
    peak_flops_per_us = max(per_cycle * cycles_per_us, gpu.bf16_tflops * 1e6)
    return min(sustained_flops_per_us / (c.cycle_efficiency * peak_flops_per_us), 1.0)


def power_of(gpu: Gpu, clock: float, c: PowerConstants) -> tuple[Power | None, Draw]:
    """`clock` is its usual one over its highest."""
    if not (limit_watts := gpu.power_watts):
        return None, Draw()
    shares = c.idle_share + c.active_share + c.memory_share
    watts = min(
        stock_of(gpu).power_watts or limit_watts, _MOST_BESIDE_MATMULS * limit_watts / shares
    )
    beside_watts = watts * (c.idle_share + c.active_share + c.memory_share * _MATMUL_TRAFFIC)
    # One that holds its highest clock, or whose pace was timed, stays inside its limit.
    load = min(c.matmul_load, 1.0) if clock == 1 or gpu.sustained_bf16_tflops else c.matmul_load
    draw = Draw(watts * c.active_share, load * limit_watts - beside_watts, watts * c.memory_share)
    usual_mhz = clock * gpu.clock_ghz * 1e3
    limits = limit_watts, watts * c.idle_share, usual_mhz, 1 / clock
    return Power(
        *limits, min(c.energy_floor, 1.0), c.energy_exponent, min(c.wait_credit, 1.0)
    ), draw
