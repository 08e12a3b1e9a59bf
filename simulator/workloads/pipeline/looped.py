"""Stages placed round-robin on ranks, which take the microbatches through them in groups."""

from collections.abc import Iterator

from simulator.workloads.pipeline.actions import Action, Computes, F


def group_size(ranks: int, chunks: int, microbatches: int) -> int:
    """Of the first group. A group fills the pipeline, and the first takes what is left over."""
    return microbatches if chunks == 1 or microbatches < ranks else ranks + microbatches % ranks


def passes(
    computes: Computes, rank: int, ranks: int, chunks: int, microbatches: int
) -> Iterator[Action]:
    stages = range(rank, ranks * chunks, ranks)
    first = 0
    for end in range(group_size(ranks, chunks, microbatches), microbatches + 1, ranks):
        for stage in stages if computes is F else reversed(stages):
            yield from (Action(stage, each, computes) for each in range(first, end))
        first = end
