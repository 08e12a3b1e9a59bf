"""Weight gradients, on which no other stage waits, are put off to fill the bubble.

These are the handcrafted ZB-H1 and ZB-H2 of Qi et al., arXiv 2401.10241, and the ZB-V of arXiv
2405.15362. The first two hold about as many activations as 1F1B, and twice as many.
"""

from collections.abc import Iterator

from simulator.workloads.pipeline.actions import Action
from simulator.workloads.pipeline.phases import Lane, in_phases


def zb_1p(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    return _delayed(rank, microbatches, ranks - 1 - rank, rank)


def zb_2p(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    return _delayed(rank, microbatches, 2 * (ranks - 1 - rank), 2 * rank)


def _delayed(rank: int, microbatches: int, warm_up: int, lag: int) -> Iterator[Action]:
    phases = ("F0", warm_up), ("F0 I0", lag), ("F0 I0 W", microbatches - lag)
    return in_phases([Lane(rank, range(microbatches))], phases)


def v_lanes(rank: int, ranks: int, microbatches: int) -> list[Lane]:
    """A microbatch goes down the ranks, and then up again."""
    return [Lane(stage, range(microbatches)) for stage in (rank, 2 * ranks - 1 - rank)]


def zb_v(rank: int, ranks: int, chunks: int, microbatches: int) -> Iterator[Action]:
    below = ranks - rank
    phases = (
        *(("F0", 2 * below - 1), ("F1 F0", rank), ("F1 I1 W", below)),
        ("F0 I0 W F1 I1 W", max(microbatches - ranks, ranks - 1)),
        *(("I0 I1", rank), ("I0 W", below)),
    )
    return in_phases(v_lanes(rank, ranks, microbatches), phases)
