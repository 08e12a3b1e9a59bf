"""How many microbatches' activations a rank holds at once."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from math import inf
from operator import mul
from typing import NamedTuple

from simulator.workloads.pipeline.actions import Action, F, I, PipelineSchedule, W


class Peaks(NamedTuple):
    stages: tuple[int, ...]
    # At each moment that could be the fullest: for each stage, the microbatches that await their
    # input gradient, and then for each stage those that await only their weight gradient.
    counts: frozenset[tuple[int, ...]]

    def most_bytes(self, saved: Mapping[int, int], deferred: Mapping[int, int]) -> int:
        sizes = [each[stage] for each in (saved, deferred) for stage in self.stages]
        return max([sum(map(mul, held, sizes)) for held in self.counts])


def _as_held(actions: Iterable[Action]) -> Iterator[Action]:
    """In a joint pass, each layer's backward pass frees what the forward pass beside it takes."""
    actions = iter(actions)
    for action in actions:
        yield from islice(actions, action.joins_next)
        yield action


def peaks_of(actions: Iterable[Action], patience: float = inf) -> Peaks:
    """With `patience`, only until so many actions have set no record: that gives a floor."""
    saved: dict[int, int] = {}
    deferred: dict[int, int] = {}
    seen = set()
    held = most = waited = 0
    may_have_grown = False
    for stage, _, computes, _ in _as_held(actions):
        if computes is not F and may_have_grown:
            seen.add((tuple(saved.items()), tuple(deferred.items())))
            if waited > patience:
                break
        may_have_grown = computes is F or computes is I
        if computes is not W:
            saved[stage] = saved.get(stage, 0) + (1 if computes is F else -1)
        if computes is I or computes is W:
            deferred[stage] = deferred.get(stage, 0) + (1 if computes is I else -1)
        held += (computes is F) - (not may_have_grown)
        most, waited = (held, 0) if held > most else (most, waited + 1)
    stages = tuple(sorted(saved))
    counts = (tuple(each.get(s, 0) for each in map(dict, pair) for s in stages) for pair in seen)
    return Peaks(stages, frozenset(counts))


@lru_cache(maxsize=4096)
def early_peaks(
    schedule: PipelineSchedule, rank: int, ranks: int, chunks: int, microbatches: int
) -> Peaks:
    """Those of the warm-up and one round of the steady state."""
    return peaks_of(schedule(rank, ranks, chunks, microbatches), 2 * ranks * chunks + 4)
