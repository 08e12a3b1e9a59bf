"""The constants that whole steps on a real GPU gave. Their defaults are where a fit starts."""

from functools import cache
from typing import NamedTuple

from simulator.costs.hardware import stored

# About the mean of those predicted for `search`.
_USUAL_TIMED_GAIN = 0.05
PATH = stored.constants_path("steps")


class FusionConstants(NamedTuple):
    """Of the kernels that XLA generates. A cycle is one SM's."""

    # The shortest kernel.
    floor_us: float = 1.5
    # The share of the L2 cache that still holds a kernel's operands from the kernels before it.
    cached_share: float = 0.1
    # The least for each element, whatever is done to it: blocks are launched at a finite rate.
    thread_cycles: float = 0.3
    # For an operation on one element, and more for a division or a transcendental function.
    flop_cycles: float = 0.02
    slow_cycles: float = 0.1
    # For an element far from its neighbours, and for a scatter's update of under 32 bits.
    strided_cycles: float = 2.0
    atomic_cycles: float = 4.0
    # How well loads hide behind arithmetic: see `blend`.
    overlap: float = 4.0


class PowerConstants(NamedTuple):
    # Shares of the stock power limit: at rest, more with any kernel running, and more with the
    # memory at its full rate. A large matmul's arithmetic draws the rest of `matmul_load`.
    idle_share: float = 0.17
    active_share: float = 0.12
    memory_share: float = 0.3
    matmul_load: float = 1.0
    # An attention's arithmetic draws this share of a matmul's.
    attention_load: float = 0.8
    # The share of the matrix units' peak for each cycle that a large matmul reaches.
    cycle_efficiency: float = 0.87
    # The share of a matmul's arithmetic that speeds up with the SMs' clock. L2 has its own.
    matmul_clocked: float = 0.8
    # As in costs.machine.Power.
    energy_floor: float = 0.7
    energy_exponent: float = 4.0
    wait_credit: float = 0.7


class RuntimeConstants(NamedTuple):
    """Of XLA's runtime, and the libraries that it calls."""

    # The host's time to dispatch a step and to learn of its end, and more for each of its buffers.
    dispatch_us: float = 800.0
    buffer_us: float = 2.0
    # As in costs.machine.Machine.
    launch_gap_us: float = 2.0
    # cuDNN's time for a convolution, over cuBLAS's for the matmul that it amounts to.
    convolution: float = 1.15
    # As in Demands.
    race_odds: float = 0.5


class StepConstants(NamedTuple):
    fusions: FusionConstants = FusionConstants()
    power: PowerConstants = PowerConstants()
    runtime: RuntimeConstants = RuntimeConstants()


@cache
def fitted() -> StepConstants:
    data = stored.load(PATH)
    return StepConstants(
        FusionConstants(**data["fusions"]),
        PowerConstants(**data["power"]),
        RuntimeConstants(**data["runtime"]),
    )


def gain_range(gain: float) -> tuple[float, float]:
    """Where 80% of measured gains lay, about one predicted with its program left out of the fit.

    A gain above those that were timed gets a range that is wider in proportion.
    """
    error, scale = stored.load(PATH)["gain_error"], max(abs(gain) / _USUAL_TIMED_GAIN, 1.0)
    return gain + scale * error["low"], gain + scale * error["high"]
