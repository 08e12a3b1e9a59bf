"""The order in which points run, so that what they share is computed once.

The last few graphs, prices and schedules are remembered. So the keys that cost most to change
change least often, and the points of one schedule go to one worker.
"""

import itertools
from collections.abc import Iterator, Sequence

from simulator.studies.sweep.grid import Axis, point_at
from simulator.studies.workers.task import Chunk, Point

# The first stage of a run that a key affects. Any other key may affect the graph.
_STAGES = {
    "workload": 0,
    "cluster": 1,
    "estimator": 3,
    "scheduler": 4,
    "execution.comm_streams": 4,
    "truth": 5,
    "execution": 6,
}
_GRAPH, _AFTER_SCHEDULING = 2, 5
_MAX_CHUNK_POINTS = 16


def _stage(axis: Axis) -> int:
    stages = (_STAGES.get(key, _STAGES.get(key.split(".")[0], _GRAPH)) for key in axis.places)
    return min(stages, default=_AFTER_SCHEDULING)


def chunks_of(
    axes: Sequence[Axis], positions: dict[int, tuple[int, ...]], workers: int
) -> Iterator[Chunk]:
    """`positions` holds the points to run, by number."""
    order = sorted(range(len(axes)), key=lambda at: _stage(axes[at]))
    early = [at for at in order if _stage(axes[at]) < _AFTER_SCHEDULING]
    numbers = sorted(positions, key=lambda number: [positions[number][at] for at in order])
    most = min(_MAX_CHUNK_POINTS, -(-len(numbers) // workers))
    for _, group in itertools.groupby(numbers, lambda each: [positions[each][at] for at in early]):
        while chunk := list(itertools.islice(group, most)):
            yield [Point(number, point_at(axes, positions[number])) for number in chunk]
