"""What a cost model is: an op and a cluster in, a time and its reason out."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol, runtime_checkable

from simulator.graph import Graph, Op
from simulator.hardware.cluster import Cluster

# However many transfers run, kernels keep this share of the SMs and of memory bandwidth.
_LEAST_LEFT = 0.1


class LinkUse(NamedTuple):
    """What a transfer puts on one of a GPU's links."""

    link: str
    size_bytes: float
    # How long those bytes would hold the link if nothing else limited them.
    busy_us: float


@dataclass(frozen=True, slots=True)
class Demands:
    """What an op needs while it runs. Only demands contend in the engine.

    A transfer waits `latency_us`, then moves its bytes in the rest of its time, or more slowly
    if it has to share a link. All the while it takes its shares of the SMs and of memory
    bandwidth. A kernel's shares are those that it needs to keep its speed, so beside transfers
    it is stretched by max(1, its SM share ÷ SMs left, its memory share ÷ bandwidth left).
    One that states its `waves` needs more of them on fewer SMs.
    """

    latency_us: float = 0.0
    links: tuple[LinkUse, ...] = ()
    sm_share: float = 0.0
    memory_share: float = 0.0
    # The host's time to launch it, unless the op states its own.
    launch_us: float = 0.0
    # A factor on either of those.
    host_slowdown: float = 1.0
    # A persistent kernel's tiles over the GPU's SMs. Its blocks hold their SMs until its last wave.
    waves: float = 0.0
    # For a transfer that is issued just before such a kernel, the odds that it gets no SMs first.
    race_odds: float = 0.0
    # The share of a kernel's time that goes with the SMs' clock.
    clocked_share: float = 0.0
    # Its energy in the SMs at the usual clock, and in memory, above an idle GPU's.
    core_joules: float = 0.0
    memory_joules: float = 0.0

    def stretch(self, sms_left: float, memory_left: float) -> float:
        """How many times as long a kernel takes, with these shares left to it."""
        sms_left = max(sms_left, _LEAST_LEFT)
        by_sms = self.sm_share / sms_left
        if self.waves > sms_left < 1:
            # The blocks that found no SM begin late, and end a wave after the others.
            by_sms = (self.waves / sms_left + 1) / math.ceil(self.waves)
        return max(1.0, by_sms, self.memory_share / max(memory_left, _LEAST_LEFT))

    def late_start_us(
        self, own_us: float, rival: "Demands", rival_us: float, cover_us: float
    ) -> float:
        """The delay of a transfer that races a kernel for SMs, and has `cover_us` of kernels.

        If it loses, it waits for that kernel's last wave. One delay stands for both outcomes: that
        which leaves the same time exposed as they do on average.
        """
        waves = math.ceil(rival.waves)
        lost_us = rival_us * (1 - 1 / waves if waves > 1 else rival.waves > 1 - self.sm_share)
        hidden_us = own_us / rival.stretch(1 - self.sm_share, 1 - self.memory_share)
        slack_us = max(cover_us - hidden_us, 0.0)
        if slack_us >= lost_us:
            return self.race_odds * lost_us
        return slack_us + self.race_odds * (lost_us - slack_us)


@dataclass(frozen=True, slots=True)
class Cost:
    """An op's time on an otherwise idle machine. A start's is that of its whole transfer."""

    time_us: float
    why: str = ""
    demands: Demands | None = None
    # It rests on neither a measurement nor a model of this kind of op.
    guessed: bool = False
    # lhsim sets this on the prices that a plugin gave.
    from_plugin: bool = field(default=False, compare=False)

    def slowed(self, factor: float) -> "Cost":
        if factor == 1 or (demands := self.demands) is None:
            return self
        links = tuple(use._replace(busy_us=use.busy_us * factor) for use in demands.links)
        demands = replace(
            demands,
            latency_us=demands.latency_us * factor,
            links=links,
            # A kernel that a real job slows is mostly held up by the power limit.
            core_joules=demands.core_joules * factor,
        )
        why = f"{self.why}; × {factor:.2f} in this job"
        return Cost(self.time_us * factor, why, demands, self.guessed, self.from_plugin)

    def time_at(self, clock: float) -> float:
        """Its µs at so many times the usual clock."""
        share = self.demands.clocked_share if self.demands else 0.0
        return self.time_us * (1 + share * (1 / clock - 1))

    def at_clock(self, clock: float) -> "Cost":
        time_us = self.time_at(clock)
        if time_us == self.time_us:
            return self
        why = f"{self.why}; × {time_us / self.time_us:.2f} at this step's clock"
        return Cost(time_us, why, self.demands, self.guessed, self.from_plugin)


@runtime_checkable
class CostModel(Protocol):
    """Prices an op, or declines it with None.

    Kernels and starts need a price. A price for any other op is only a belief that a scheduler
    may act on, as XLA's 1 µs for each end of a pair; the engine does not charge it.

    A model that reads only an op's kind, opcode, target, role and work may set `by_work = True`.
    Like ops without hints are then priced once.

    Collectives that are launched as a group are priced one by one, and their times added. A model
    that sets `takes_groups = True` is asked once, with the others in `work.grouped_with`.
    """

    def price(self, op: Op, cluster: Cluster) -> Cost | None: ...


@runtime_checkable
class GraphDependent(Protocol):
    """A cost model that changes with the graph as a whole, as XLA's SoL estimator does."""

    def for_graph(self, graph: Graph, cluster: Cluster) -> tuple[CostModel, tuple[str, ...]]:
        """The model to use on this graph, and what a user should be told about it."""
        ...
