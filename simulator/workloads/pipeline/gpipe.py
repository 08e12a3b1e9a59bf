"""GPipe: all forward passes, then all backward passes."""

from collections.abc import Iterator

from simulator.workloads.pipeline.actions import Action, B, F
from simulator.workloads.pipeline.looped import passes


def gpipe(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    yield from passes(F, rank, ranks, chunks, microbatches)
    yield from passes(B, rank, ranks, chunks, microbatches)
