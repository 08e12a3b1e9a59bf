"""What a pipeline schedule is, as in PyTorch's `pipelining`, and which ones are valid.

    rank 0   0F0 0F1         0B0 0F2 0B1     0B2       stage, kind, microbatch
    rank 1       1F0 1B0 1F1 1B1     1F2 1B2

A model is cut into stages, of which each rank holds one or several.
"""

from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

from simulator.base.errors import InputError


class Computes(StrEnum):
    FORWARD = "F"
    # Both gradients, or each in an action of its own.
    BACKWARD = "B"
    INPUT_GRADIENT = "I"
    WEIGHT_GRADIENT = "W"


F, B, I, W = Computes  # noqa: E741


class Action(NamedTuple):
    stage: int
    microbatch: int
    computes: Computes

    def __str__(self) -> str:
        return f"{self.stage}{self.computes}{self.microbatch}"


# From a rank, the number of ranks, of stages on each and of microbatches, to that rank's actions.
PipelineSchedule = Callable[[int, int, int, int], Iterable[Action]]
_ORDERS = {("", F): "F", ("F", B): "FB", ("F", I): "FI", ("FI", W): "FIW"}


def check_actions(lists: Sequence[Sequence[Action]], stages: int, microbatches: int) -> None:
    """Each stage must take each microbatch forward and back on one rank, with no deadlock."""
    done: dict[tuple[int, int], str] = {}
    rank_of: dict[tuple[int, int], int] = {}
    places, ready = [0] * len(lists), list(range(len(lists)))
    waiting: dict[tuple[int, int], set[int]] = {}
    while ready:
        rank = ready.pop()
        actions = lists[rank]
        while places[rank] < len(actions):
            stage, microbatch, computes = action = actions[places[rank]]
            own = stage, microbatch
            after = _ORDERS.get((done.get(own, ""), computes))
            is_known = 0 <= stage < stages and 0 <= microbatch < microbatches
            if not after or not is_known or rank_of.setdefault(own, rank) != rank:
                raise InputError(
                    f"rank {rank} cannot run {action} there. Each of {stages} stages takes each of "
                    f"{microbatches} microbatches on one rank: F, and then B, or I and W."
                )
            source = (stage - 1 if computes is F else stage + 1), microbatch
            needs_source = computes is not W and 0 <= source[0] < stages
            if needs_source and len(done.get(source, "")) < len(after):
                waiting.setdefault(source, set()).add(rank)
                break
            done[own] = after
            places[rank] += 1
            ready += waiting.pop(own, ())
    stuck = (f"rank {r} at {lists[r][at]}" for r, at in enumerate(places) if at < len(lists[r]))
    if waits := ", ".join(stuck):
        raise InputError(f"the pipeline schedule deadlocks, with {waits:.300}. Reorder it.")
    if sum(order[-1] in "BW" for order in done.values()) < stages * microbatches:
        raise InputError("the pipeline schedule leaves out a stage's gradients for a microbatch.")
