"""DualPipe (DeepSeek-V3, arXiv 2412.19437) and its half, DualPipeV.

A rank has an early stage, lane 0, and a late one. In the steady state a forward pass of each runs
as one with a backward pass of the other. DualPipe feeds half of the microbatches from each end, and
so holds every stage twice.
"""

from collections.abc import Iterator

from simulator.workloads.pipeline.actions import Action
from simulator.workloads.pipeline.phases import Lane, in_phases
from simulator.workloads.pipeline.zero_bubble import v_lanes


def dualpipe(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    half, mirror = microbatches // 2, ranks - 1 - rank
    lanes = sorted([Lane(rank, range(half)), Lane(mirror, range(half, microbatches))])
    return _both_ways(lanes, min(rank, mirror), ranks // 2, half)


def dualpipe_v(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    return _both_ways(v_lanes(rank, ranks, microbatches), rank, ranks, microbatches)


def _both_ways(lanes: list[Lane], depth: int, depths: int, microbatches: int) -> Iterator[Action]:
    """`depth` counts from the end at which lane 0 begins."""
    inner, outer = depths - 1 - depth, depth + 1
    # Of the last backward passes, the later half leave their weight gradients to fill the tail.
    last = [f"{'B' if at < outer else 'I'}{1 - at % 2}" for at in range(2 * outer)]
    phases = (
        *(("F0 F0", inner), ("F0 F1", outer), ("I1 W F1", inner)),
        # At the turn, the first pair runs apart, so that its results leave sooner.
        (f"F0{'&' * bool(inner)} B1 F1& B0", 1),
        ("F0& B1 F1& B0", microbatches - 2 * depths + depth),
        *(("B1 F1& B0", inner), (" ".join(last), 1), ("W I0", inner)),
    )
    return in_phases(lanes, phases)
