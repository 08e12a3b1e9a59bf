"""The sends and receives that a schedule's actions imply.

Transfers between two ranks arrive in the order in which they were sent. So an action first takes
any that were sent before its own.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from simulator.workloads.pipeline.actions import Action, Computes, F, I, W


class Channel(NamedTuple):
    source: int
    target: int
    backward: bool


class Task(NamedTuple):
    """An action with its transfers. Those of different microbatches are mostly equal."""

    stage: int
    computes: Computes
    # The step's first forward pass of its stage, or the last pass that adds to its gradients.
    is_outermost: bool
    recv: Channel | None
    recv_count: int
    # Nothing more will come through `recv`.
    recv_ends: bool
    send: Channel | None
    joins_next: bool = False


def tasks_of(lists: Sequence[Sequence[Action]]) -> list[list[Task]]:
    rank_of = {action[:2]: rank for rank, actions in enumerate(lists) for action in actions}
    # The channel of each action's input, and how many were sent through it up to that one.
    inputs: dict[tuple[int, int, bool], tuple[Channel, int]] = {}
    sent, sends = Counter[Channel](), list[list[Channel | None]]()
    for rank, actions in enumerate(lists):
        sends.append([None] * len(actions))
        for place, (stage, microbatch, computes, _) in enumerate(actions):
            backward = computes is not F
            receiver = stage + (-1 if backward else 1), microbatch
            if computes is not W and (peer := rank_of.get(receiver, rank)) != rank:
                channel = sends[-1][place] = Channel(rank, peer, backward)
                sent[channel] += 1
                inputs[*receiver, backward] = channel, sent[channel]
    tasks, taken = list[list[Task]](), Counter[Channel]()
    for actions, outputs in zip(lists, sends, strict=True):
        tasks.append([])
        outermost = {
            *{each.stage: each for each in reversed(actions) if each.computes is F}.values(),
            *{each.stage: each for each in actions if each.computes not in (F, I)}.values(),
        }
        for action, send in zip(actions, outputs, strict=True):
            stage, microbatch, computes, joins = action
            recv, count = None, 0
            if computes is not W and (found := inputs.get((stage, microbatch, computes is not F))):
                recv, count = found[0], max(found[1] - taken[found[0]], 0)
                taken[recv] += count
            ends = recv is not None and taken[recv] == sent[recv]
            is_outermost = action in outermost
            tasks[-1].append(Task(stage, computes, is_outermost, recv, count, ends, send, joins))
    return tasks
