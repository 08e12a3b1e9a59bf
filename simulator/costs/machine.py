"""What a cost model knows of a step as a whole: its dispatch, and the power limit.

A GPU runs at the highest clock at which its mean power stays inside its limit. So a step that waits
less clocks lower, and pays back part of what it hid. Clocks here are multiples of the usual one, at
which ops are priced.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from simulator.costs.model import Cost
from simulator.graph import Graph, Kind, Program, calls_made

# How closely the engine finds a step's clock.
CLOCK_TOLERANCE = 2e-4
_LOWEST_CLOCK = 0.25
_BISECTIONS = 40


class Load(NamedTuple):
    """One GPU's work in a step, at the usual clock."""

    kernels_us: float = 0.0
    # Of that, what goes with the clock, and what has an energy.
    clocked_us: float = 0.0
    metered_us: float = 0.0
    transfers_us: float = 0.0
    core_joules: float = 0.0
    memory_joules: float = 0.0

    def kernels_us_at(self, clock: float) -> float:
        return self.kernels_us + self.clocked_us * (1 / clock - 1)


class Power(NamedTuple):
    limit_watts: float
    idle_watts: float
    usual_mhz: float
    top_clock: float
    # A cycle's energy goes with the square of the voltage. That has a floor, which is this share of
    # it at the usual clock, and the rest grows with this power of the clock.
    energy_floor: float
    energy_exponent: float
    # The limit holds over less than a step, so only this share of a wait lets the clock rise.
    wait_credit: float
    # If not, the step runs at the usual clock, whatever it draws.
    sets_clock: bool = True

    def joules(self, load: Load, clock: float) -> float:
        """Above those of an idle GPU."""
        factor = self.energy_floor + (1 - self.energy_floor) * clock**self.energy_exponent
        return float(load.core_joules * factor + load.memory_joules)

    def least_us(self, load: Load, clock: float) -> float:
        """The time over which the limit lets that energy be drawn."""
        return self.joules(load, clock) / (self.limit_watts - self.idle_watts) * 1e6

    def clock_for(self, load: Load, step_us: Callable[[float], float]) -> float:
        """The highest at which a step of `step_us(clock)` stays inside the limit."""
        low, high = _LOWEST_CLOCK, self.top_clock
        if self.least_us(load, high) <= step_us(high):
            return high
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if self.least_us(load, middle) <= step_us(middle):
                low = middle
            else:
                high = middle
        return low


class Machine(NamedTuple):
    power: Power | None = None
    # The host's time from the step's call to its first kernel, and from its last to its return.
    dispatch_us: float = 0.0
    # So many kernels in a row are launched as one command buffer. 0 if none are.
    command_buffer_kernels: int = 0
    # The GPU's pause before whatever is launched by itself, as each command buffer is.
    launch_gap_us: float = 0.0
    # Whether the host counts a loop's known trips, so that its condition never runs.
    counts_trips: bool = False


def load_of(graph: Graph, costs: Mapping[str, Sequence[Cost]], program: Program) -> Load:
    """A conditional counts as its costliest branch."""
    loads: dict[str, Load] = {}
    runs = graph.executions(program)
    for name, computation in graph.computations.items():
        if name not in runs:
            continue
        kernels_us = clocked_us = metered_us = transfers_us = core = memory = 0.0
        for op, cost in zip(computation.ops, costs[name], strict=True):
            if op.kind is Kind.KERNEL:
                kernels_us += cost.time_us
            elif op.kind is Kind.START:
                transfers_us += cost.time_us
            else:
                continue
            if needs := cost.demands:
                core, memory = core + needs.core_joules, memory + needs.memory_joules
                if op.kind is Kind.KERNEL:
                    clocked_us += cost.time_us * needs.clocked_share
                    metered_us += cost.time_us * (needs.core_joules > 0)
        sums = [kernels_us, clocked_us, metered_us, transfers_us, core, memory]
        for op in computation.callers:
            calls = [(loads.get(callee, Load()), times) for callee, times in calls_made(op)]
            if op.kind is Kind.CONDITIONAL:
                calls = [max(calls, key=lambda call: call[0].kernels_us + call[0].transfers_us)]
            for inner, times in calls:
                sums = [own + its * times for own, its in zip(sums, inner, strict=True)]
        loads[name] = Load(*sums)
    return loads[program.entry]
