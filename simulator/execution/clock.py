"""The clock at which a step meets the power limit, and the steps' times at that clock."""

from collections.abc import Callable, Mapping, Sequence

from simulator.costs.machine import CLOCK_TOLERANCE, Load, Power
from simulator.costs.model import Cost
from simulator.execution.steps import Step
from simulator.execution.timeline import Timeline
from simulator.graph import Kind

Plans = Mapping[str, Sequence[Step]]

_MOST_RUNS = 8
# The first guess of what transfers add to a step, as a share of their own time.
_USUAL_EXPOSED = 0.3


def at_power_limit(
    power: Power, load: Load, dispatch_us: float, run: Callable[[float], Timeline]
) -> Timeline:
    """The secant method, on what a step takes beyond its kernels' own times."""
    clock, slope = power.top_clock, 0.0
    kernels_us = load.kernels_us_at(clock)
    beyond_us = power.wait_credit * dispatch_us + _USUAL_EXPOSED * load.transfers_us

    def counted_us(each: float) -> float:
        own_us = load.kernels_us_at(each)
        return own_us + max(beyond_us + slope * (own_us - kernels_us), 0.0)

    clock = power.clock_for(load, counted_us)
    for count in range(_MOST_RUNS):
        timeline = run(clock)
        busy_us, own_us = timeline.compute_us, load.kernels_us_at(clock)
        found_us = busy_us + power.wait_credit * (timeline.step_time_us - busy_us) - own_us
        if count and own_us != kernels_us:
            slope = min(max((found_us - beyond_us) / (own_us - kernels_us), -1.0), 1.0)
        kernels_us, beyond_us = own_us, found_us
        clock = power.clock_for(load, counted_us)
        if abs(clock / timeline.clock - 1) < CLOCK_TOLERANCE:
            break
    return timeline


def set_clock(plans: Plans, clock: float) -> None:
    kernel = Kind.KERNEL
    for steps in plans.values():
        for step in steps:
            if step.kind is kernel and step.demands:
                step.time_us = step.cost.time_at(clock)


def settle_costs(plans: Plans, clock: float) -> None:
    """Reports tell contention by the time that a kernel took beyond its cost."""
    known: dict[int, tuple[Cost, Cost]] = {}
    for steps in plans.values():
        for step in steps:
            if step.kind is Kind.KERNEL:
                if id(step.cost) not in known:
                    known[id(step.cost)] = step.cost, step.cost.at_clock(clock)
                step.cost = known[id(step.cost)][1]


def run_races(plans: Plans) -> None:
    """Delay each transfer that is issued just before a kernel that takes every SM."""
    for steps in plans.values():
        for index, step in enumerate(steps):
            if step.stream and (takes := step.demands) and takes.race_odds and not step.blocks:
                rival, cover_us = None, 0.0
                for later in map(steps.__getitem__, range(index + 1, len(steps))):
                    if later.calls or later.blocks or later.pair == step.position:
                        break
                    if later.kind is Kind.KERNEL:
                        rival, cover_us = rival or later, cover_us + later.time_us
                        is_rival = rival.demands and rival.demands.waves
                        if not is_rival or cover_us > step.time_us + rival.time_us:
                            break
                if rival and (needs := rival.demands) and needs.waves:
                    step.delay_us = takes.late_start_us(
                        step.time_us, needs, rival.time_us, cover_us
                    )
