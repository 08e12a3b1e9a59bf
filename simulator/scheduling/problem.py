"""All that a scheduler is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from simulator.costs.prices import Prices
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings

Orders = Mapping[str, Sequence[int]]
StepTimeOf = Callable[[Schedule], float]


class CostEstimate(NamedTuple):
    """One cost model's prices, and the step time that the engine gives a schedule under them."""

    prices: Prices
    judge: StepTimeOf | None = None


@dataclass(frozen=True)
class Problem:
    graph: Graph = field(repr=False)
    cluster: Cluster
    # The estimator's.
    prices: Prices = field(repr=False)
    settings: SchedulerSettings = field(default_factory=SchedulerSettings)
    comm_streams: int = 1
    # The engine's step time under the estimator, contention included.
    judge: StepTimeOf | None = None
    # One for each cost model that `settings.robust` names.
    robust: tuple[CostEstimate, ...] = field(default=(), repr=False)
