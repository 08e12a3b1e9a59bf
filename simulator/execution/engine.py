"""The discrete-event engine: a schedule and the truth's prices in, a timeline out.

Each role has one process for its compute stream (rank.py) and one for each other stream
(transfers.py). Transfers meet in the fabric, and share its links (links.py). Background
transfers need no events (background.py), nor do roles that run in lockstep (lockstep.py).
Under a power limit, the step is run until its clock is found (clock.py).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import simpy

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.costs.prices import Prices
from simulator.execution.clock import Plans, at_power_limit, run_races, set_clock, settle_costs
from simulator.execution.folding import fold
from simulator.execution.rank import Rank, World, too_long
from simulator.execution.settings import ExecutionSettings
from simulator.execution.steps import plan_steps
from simulator.execution.timeline import Frame, Timeline
from simulator.execution.transfers import Fabric
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster
from simulator.scheduling.schedule import Schedule

# Jitter makes every rank differ. Past this many, one rank of each role draws for all.
_MOST_RANKS_APART = 64


def execute(
    schedule: Schedule,
    cluster: Cluster,
    prices: Prices,
    settings: ExecutionSettings | None = None,
    shortcuts: bool = True,
    lockstep: bool = True,
) -> Timeline:
    """Run one step. Without `shortcuts`, every rank and transfer is simulated: the same, slower."""
    settings = settings or ExecutionSettings()
    devices = schedule.graph.devices
    for rank in settings.stragglers:
        if rank >= devices:
            problem = f"there is no rank {rank}: the ranks are 0 to {devices - 1}."
            raise InputError(problem, key=("execution", "stragglers", rank))
    plans = plan_steps(schedule, prices, settings.comm_streams)

    def run(clock: float, under: ExecutionSettings) -> Timeline:
        if prices.load:
            set_clock(plans, clock)
        run_races(plans)
        return _simulate(schedule, cluster, prices, under, plans, clock, shortcuts, lockstep)

    if not (prices.machine.power and prices.load):
        return run(1.0, settings)
    # Stragglers and jitter are paces beside those of a calm step.
    calm = ExecutionSettings(comm_streams=settings.comm_streams)
    timeline = at_power_limit(
        prices.machine.power, prices.load, prices.machine.dispatch_us, lambda each: run(each, calm)
    )
    if settings.stragglers or settings.jitter:
        timeline = run(timeline.clock, settings)
    settle_costs(plans, timeline.clock)
    return timeline


def _simulate(
    schedule: Schedule,
    cluster: Cluster,
    prices: Prices,
    settings: ExecutionSettings,
    plans: Plans,
    clock: float,
    shortcuts: bool,
    lockstep: bool,
) -> Timeline:
    graph = schedule.graph
    jitters_apart = settings.jitter > 0 and graph.devices <= _MOST_RANKS_APART
    folding = fold(graph, settings.stragglers, apart=jitters_apart or not shortcuts)
    env = simpy.Environment()
    world = World(
        Fabric(env, folding, one_program=len(graph.programs) == 1),
        plans,
        settings,
        folding.roles,
        shortcuts,
        shortcuts and lockstep and len(folding.roles) > len(graph.programs),
        prices.machine.dispatch_us,
    )
    ranks = [Rank(world, number, role) for number, role in enumerate(folding.roles)]
    _check_length(graph, world, ranks)
    env.run()
    if not all(rank.frame for rank in ranks):
        raise _deadlock(ranks)
    detail = _Detail(schedule, cluster, prices, settings) if any(world.cohorts.values()) else None
    results = [rank.timeline(detail, graph.is_trace) for rank in ranks]
    notes = []
    if settings.jitter and not jitters_apart:
        notes.append(
            f"Beyond {_MOST_RANKS_APART} GPUs, like ranks share their jitter, "
            "so the wait for the slowest of them is left out."
        )
    return Timeline(schedule, cluster, prices, tuple(results), tuple(notes), clock)


@dataclass
class _Detail:
    """The frames of a step that ran in lockstep, simulated when a report first asks for them."""

    schedule: Schedule
    cluster: Cluster
    prices: Prices
    settings: ExecutionSettings

    @cached_property
    def _frames(self) -> dict[int, Frame]:
        timeline = execute(self.schedule, self.cluster, self.prices, self.settings, lockstep=False)
        return {rank.rank: rank.frame for rank in timeline.ranks}

    def __call__(self, rank: int) -> Frame:
        return self._frames[rank]


def _check_length(graph: Graph, world: World, ranks: Sequence[Rank]) -> None:
    """Refuse at once what would only be refused after minutes."""
    steps = 0
    for rank in ranks:
        runs = graph.executions(rank.role.program)
        del runs[rank.role.program.entry]
        steps += sum(len(world.steps[n]) * runs[n] for n in runs if not rank.is_closed(n))
    if steps > limits.MAX_SIMULATED_OPS:
        raise too_long()


def _deadlock(ranks: Sequence[Rank]) -> InputError:
    waits = [
        f'rank {rank.role.rank} waits for "{rank.waiting_for.step.op.name}"'
        for rank in ranks
        if rank.frame is None and rank.waiting_for
    ]
    more = f", and {len(waits) - 8} more" if len(waits) > 8 else ""
    return InputError(
        f"deadlock: {'; '.join(waits[:8])}{more}. "
        "All ranks of a group must reach its transfers, and in the same order."
    )
