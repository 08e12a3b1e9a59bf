"""The time of any step of a server, from the engine's runs of a few.

A server takes a hundred thousand steps, no two alike. So the engine runs the steps at the knots
of a grid, each when it is first needed, and the others are interpolated. The grid's axes are
those along which time is nearly linear: tokens, decoding rows, the keys that those read, and
the keys that a prefilled token sees.
"""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from simulator.costs.model import CostModel
from simulator.costs.prices import price_graph
from simulator.execution.engine import execute
from simulator.execution.timeline import Timeline
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster
from simulator.scheduling.schedule import Schedule
from simulator.workloads.inference.layers import Batch
from simulator.workloads.inference.server import Server

# Few tokens cost little more than one, as the weights are read either way.
_TOKENS = [0, 1, 4, 16, 32, 64, *(size << power for power in range(20) for size in (128, 192))]
_KEYS = [0, *(1 << power for power in range(9, 62, 2))]
# A knot's four indices, packed into one number.
_BITS = 6
_STRIDES = [1 << _BITS * axis for axis in range(4)]


def run_as_given(graph: Graph, cluster: Cluster, truth: CostModel) -> Timeline:
    orders = {name: range(len(each.ops)) for name, each in graph.computations.items()}
    return execute(Schedule(graph, orders), cluster, price_graph(graph, cluster, truth))


class StepTime(NamedTuple):
    # Through the whole pipeline, and on its busiest stage.
    latency_us: float
    stage_us: float


class StepTimes:
    def __init__(self, server: Server, cluster: Cluster, truth: CostModel) -> None:
        self.server, self._cluster, self._truth = server, cluster, truth
        usual_seen = server.prompts.mean_by_token / 2
        seen = [0.0, *(usual_seen * 3**power for power in range(30))]
        self._axes: Sequence[Sequence[float]] = _TOKENS, _TOKENS, _KEYS, seen
        self._knots: dict[int, StepTime] = {}
        self._runs: dict[Batch, StepTime] = {}

    def exact(self, batch: Batch) -> StepTime:
        if batch not in self._runs:
            timeline = run_as_given(self.server.graph(batch), self._cluster, self._truth)
            step_us = stage_us = timeline.step_time_us
            if len(timeline.ranks) > 1:
                stage_us -= min(rank.totals(step_us).idle_us for rank in timeline.ranks)
            self._runs[batch] = StepTime(step_us, stage_us)
        return self._runs[batch]

    def between(self, decodes: int, keys: float, prefill_tokens: int, seen: float) -> StepTime:
        """Linear within a simplex, which has 5 corners where the cell around it has 16.

        The simplex follows the axes in the order of how far along each the point lies. As
        tokens and rows share their knots, none of its corners has more rows than tokens.
        """
        corner, moves = 0, []
        point = decodes + prefill_tokens, decodes, keys, seen
        for value, knots, stride in zip(point, self._axes, _STRIDES, strict=True):
            index = bisect_right(knots, value) - 1
            corner += index * stride
            if offset := value - knots[index]:
                moves.append((offset / (knots[index + 1] - knots[index]), stride))
        moves.sort(reverse=True)
        moves.append((0.0, 0))
        latency_us = stage_us = 0.0
        before = 1.0
        for along, stride in moves:
            if weight := before - along:
                time = self._knots.get(corner) or self._knot(corner)
                latency_us += weight * time[0]
                stage_us += weight * time[1]
            corner += stride
            before = along
        return StepTime(latency_us, stage_us)

    def _knot(self, corner: int) -> StepTime:
        tokens, decodes, keys, seen = (
            knots[corner // stride % (1 << _BITS)]
            for knots, stride in zip(self._axes, _STRIDES, strict=True)
        )
        batch = self.server.batch(int(decodes), int(tokens - decodes), keys, seen)
        time = self._knots[corner] = self.exact(batch)
        return time
