"""What a pipeline schedule is, as in PyTorch's `pipelining`, and which ones are valid.

    rank 0   0F0 0F1         0B0 0F2 0B1     0B2       stage, kind, microbatch
    rank 1       1F0 1B0 1F1 1B1     1F2 1B2

A model is cut into stages, of which each rank holds one or several.
"""

import re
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
    # This forward pass and the backward pass after it may run as one, layer by layer.
    joins_next: bool = False

    def __str__(self) -> str:
        return f"{self.stage}{self.computes}{self.microbatch}" + "&" * self.joins_next


def parse_actions(text: str) -> tuple[Action, ...]:
    """As in "0F0 0F1&0B0 0B1"."""
    found = []
    for word in re.findall(r"[^\s,&]+(?:\s*&)?", text):
        if not (match := re.fullmatch(r"(\d{1,9})([FBIW])(\d{1,9})\s*(&?)", word)):
            problem = f'"{word:.40}" is no action. Write a stage, one of F, B, I and W, and a'
            raise InputError(f"{problem} microbatch, as in 0F3.")
        found.append(Action(int(match[1]), int(match[3]), Computes(match[2]), bool(match[4])))
    return tuple(found)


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
            together = _together(actions, places[rank], rank)
            sources = [_source(each, stages) for each in together]
            for action in together:
                own = action[:2]
                is_known = 0 <= action.stage < stages and 0 <= action.microbatch < microbatches
                is_due = (done.get(own, ""), action.computes) in _ORDERS
                if not (is_known and is_due) or rank_of.setdefault(own, rank) != rank:
                    raise InputError(
                        f"rank {rank} cannot run {action} there. Each of {stages} stages takes "
                        f"each of {microbatches} microbatches on one rank: F, then B, or I and W."
                    )
            if missing := [at for at, steps in sources if len(done.get(at, "")) < steps]:
                waiting.setdefault(missing[0], set()).add(rank)
                break
            for action in together:
                own = action[:2]
                done[own] = _ORDERS[done.get(own, ""), action.computes]
                ready += waiting.pop(own, ())
            places[rank] += len(together)
    stuck = (f"rank {r} at {lists[r][at]}" for r, at in enumerate(places) if at < len(lists[r]))
    if waits := ", ".join(stuck):
        raise InputError(f"the pipeline schedule deadlocks, with {waits:.300}. Reorder it.")
    if sum(order[-1] in "BW" for order in done.values()) < stages * microbatches:
        raise InputError(
            f"the pipeline schedule leaves out some gradients of the job's {stages} stages and "
            f"{microbatches} microbatches. Add them, or lower `global_batch`."
        )


def _together(actions: Sequence[Action], place: int, rank: int) -> Sequence[Action]:
    if not actions[place].joins_next:
        return actions[place : place + 1]
    pair = actions[place : place + 2]
    if [each.computes for each in pair] not in ([F, B], [F, I]) or pair[1].joins_next:
        raise InputError(f"on rank {rank}, {pair[0]} must join an F to a B or an I after it.")
    return pair


def _source(action: Action, stages: int) -> tuple[tuple[int, int], int]:
    """The stage and microbatch that it waits for, and how many of their passes."""
    stage = action.stage + (-1 if action.computes is F else 1)
    needs = action.computes is not W and 0 <= stage < stages
    return (stage, action.microbatch), needs * (1 if action.computes is F else 2)
