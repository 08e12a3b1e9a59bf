"""What makes work impossible, whichever file or program described it."""

from dataclasses import fields
from functools import lru_cache

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.graph.graph import Graph
from simulator.graph.groups import Groups
from simulator.graph.shapes import dtype_bits
from simulator.graph.work import Collective, Work

_LARGEST = 1 << 80


@lru_cache(maxsize=4096)
def check_work(work: Work, devices: int) -> None:
    for field in fields(work):
        value = getattr(work, field.name)
        if field.name.endswith("dtype") and (value or field.name != "tensor_dtype"):
            dtype_bits(value)
        elif isinstance(value, int | float) and not 0 <= value < _LARGEST:
            raise InputError(f"{field.name} cannot be negative or beyond reason, but is {value}.")
    if isinstance(work, Collective):
        check_groups(work.groups, devices)
        for member in work.grouped_with:
            check_work(member, devices)


@lru_cache(maxsize=256)
def check_groups(groups: Groups, devices: int) -> None:
    if not groups.members or not all(groups.members):
        raise InputError("a replica group is empty. List its ranks.")
    ranks = [rank for group in groups.members for rank in group]
    if min(ranks) < 0 or groups.highest_rank >= devices:
        rank = min(ranks) if min(ranks) < 0 else groups.highest_rank
        raise InputError(
            f"a group names GPU {rank}, but there are only {devices} GPUs, 0 to {devices - 1}."
        )
    if groups.are_pairs and any(len(pair) != 2 for pair in groups.members):
        raise InputError("a permute, send or recv takes (source, target) pairs of ranks.")
    if not groups.are_pairs and len(set(ranks)) < len(ranks):
        raise InputError("a GPU stands twice in the replica groups. Each belongs to one group.")


def check_runs(graph: Graph) -> None:
    for program in graph.programs:
        for name, runs in graph.executions(program).items():
            if runs > limits.MAX_RUNS:
                raise InputError(
                    f'the loops around "{name}" run it over {limits.MAX_RUNS:.0e} times in a step. '
                    "Lower their trip counts.",
                    graph.source or None,
                )
