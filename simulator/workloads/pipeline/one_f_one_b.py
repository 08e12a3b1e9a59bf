"""1F1B, plain or interleaved: a rank warms up, alternates, and cools down.

rank 0   F0 F1       B0 F2 B1 F3 B2    B3
rank 1      F0 B0 F1 B1 F2 B2 F3 B3
"""

from collections.abc import Iterator
from itertools import islice

from simulator.workloads.pipeline.actions import Action, B, F
from simulator.workloads.pipeline.looped import group_size, passes


def one_f_one_b(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    forward, backward = (passes(each, rank, ranks, chunks, microbatches) for each in (F, B))
    warm_up = ranks - 1 - rank
    if chunks > 1:
        warm_up = 2 * warm_up + (chunks - 1) * group_size(ranks, chunks, microbatches)
    yield from islice(forward, warm_up)
    for action in forward:
        yield action
        yield next(backward)
    yield from backward


def joined_one_f_one_b(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    """One more forward pass in the warm-up makes each later one independent of the backward pass
    beside it. A joint pass sends only as it ends, so each rank needs two of them in hand."""
    forward, backward = (passes(each, rank, ranks, chunks, microbatches) for each in (F, B))
    rounds = (chunks - 1) * group_size(ranks, chunks, microbatches)
    yield from islice(forward, 2 * (ranks - 1 - rank) + rounds + 1)
    for action in forward:
        yield action._replace(joins_next=True)
        yield next(backward)
    yield from backward
