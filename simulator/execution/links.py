"""Transfers that share a link share its bandwidth, max-min fair.

A flow's rate is 1 when it moves as fast as it would alone. At that rate it takes a known part of
each link on its way, and it slows only if some link is then asked for more than it has.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import simpy

Needs = Mapping[Hashable, float]


def fair_rates(flows: Sequence[Needs]) -> list[float]:
    """Raise every flow's part of its busiest link alike, until it is content or a link is full."""
    rates = [1.0] * len(flows)
    spare: dict[Hashable, float] = defaultdict(lambda: 1.0)
    rising = {number: max(needs.values()) for number, needs in enumerate(flows)}
    while rising:
        load: dict[Hashable, float] = defaultdict(float)
        for number, most in rising.items():
            for link, part in flows[number].items():
                load[link] += part / most
        fullest = min(load, key=lambda link: spare[link] / load[link])
        level = spare[fullest] / load[fullest]
        content = [number for number, most in rising.items() if most <= level]
        for number in content or [number for number in rising if fullest in flows[number]]:
            rates[number] = min(1.0, level / rising.pop(number))
            for link, part in flows[number].items():
                spare[link] -= part * rates[number]
    return rates


@dataclass(eq=False, slots=True)
class _Flow:
    needs: Needs
    # What is left at `since_us`, as the time that it would take alone.
    left_us: float
    since_us: float
    arrived: Callable[[], None]
    rate: float = 0.0
    alarm: simpy.Timeout | None = None


class Links:
    """All links of a simulation, and the flows on them."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        # Dicts serve as sets that keep their order, so that results repeat.
        self._flows_on: dict[Hashable, dict[_Flow, None]] = defaultdict(dict)

    def carry(self, needs: Needs, alone_us: float, arrived: Callable[[], None]) -> None:
        flow = _Flow(needs, alone_us, self._env.now, arrived)
        for link in needs:
            self._flows_on[link][flow] = None
        self._share(needs)

    def _share(self, changed: Needs) -> None:
        """Set the rate of every flow that the changed links can affect."""
        links, flows = list(changed), {}
        for link in links:
            for flow in self._flows_on[link]:
                if flow not in flows:
                    flows[flow] = flow.needs
                    links.extend(flow.needs)
        rates = fair_rates(list(flows.values())) if len(flows) > 1 else [1.0] * len(flows)
        now_us = self._env.now
        for flow, rate in zip(flows, rates, strict=True):
            if rate != flow.rate:
                flow.left_us = max(flow.left_us - (now_us - flow.since_us) * flow.rate, 0.0)
                flow.since_us, flow.rate = now_us, rate
                flow.alarm = self._env.timeout(flow.left_us / rate, flow)
                flow.alarm.callbacks.append(self._end)

    def _end(self, alarm: simpy.Event) -> None:
        flow = alarm.value
        if isinstance(flow, _Flow) and flow.alarm is alarm:
            flow.alarm = None
            for link in flow.needs:
                del self._flows_on[link][flow]
            self._share(flow.needs)
            flow.arrived()
