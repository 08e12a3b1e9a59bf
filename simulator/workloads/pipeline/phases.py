"""A rank's actions, written as phases that each repeat a few steps.

A step is a letter of `Computes` and a lane, as in "F0": that lane's next microbatch. "W" is the
oldest weight gradient that is still due, and "&" joins a forward pass to the step after it.
"""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from simulator.workloads.pipeline.actions import Action, Computes, F, I, W


class Lane(NamedTuple):
    stage: int
    microbatches: range


def in_phases(lanes: Sequence[Lane], phases: Iterable[tuple[str, int]]) -> Iterator[Action]:
    """Steps beyond a lane's last microbatch are left out."""
    taken, due = Counter[tuple[int, bool]](), deque[Action | None]()
    for step in (step for steps, times in phases for _ in range(times) for step in steps.split()):
        if step == W:
            yield from filter(None, [due.popleft()])
            continue
        computes, number = Computes(step[0]), int(step[1])
        stage, microbatches = lanes[number]
        place = taken[number, computes is F]
        taken[number, computes is F] += 1
        action = None
        if place < len(microbatches):
            yield (action := Action(stage, microbatches[place], computes, step.endswith("&")))
        if computes is I:
            due.append(action and action._replace(computes=W))
    yield from filter(None, due)
