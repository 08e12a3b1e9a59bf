"""Ranks that behave alike, folded into roles.

Two ranks are alike if they run the same program at the same speed and, in every collective, wait
for the same roles. A wait ends when the last rank arrives, so it matters which roles a group
holds, and not how many ranks of each. Roles are split until that holds everywhere:

    ranks 0 1 2 3, in groups {0,1} {2,3} and {0,2} {1,3}     one role
    the same, with rank 0 slow                               four roles
    4,096 ranks in groups along three axes, one slow         eight roles
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from simulator.graph import Collective, Graph, Groups, Program

Party = frozenset[int]


@dataclass(frozen=True)
class Role:
    """`count` ranks, of which `rank` is the lowest."""

    rank: int
    count: int
    program: Program
    slowdown: float


@dataclass(frozen=True)
class Folding:
    roles: tuple[Role, ...]
    # For some groups and a role's number, the roles that meet there; absent if it meets no other.
    parties: Mapping[tuple[Groups, int], Party]


def fold(graph: Graph, slowdowns: Mapping[int, float], apart: bool = False) -> Folding:
    """The roles of a graph's ranks. With `apart`, every rank is its own."""
    if len(graph.programs) == 1 and not slowdowns and not apart:
        return Folding((Role(0, graph.devices, graph.programs[0], 1.0),), {})
    program_of = [0] * graph.devices
    for number, program in enumerate(graph.programs):
        for rank in program.ranks:
            program_of[rank] = number
    traits: list[Hashable] = list(range(graph.devices) if apart else program_of)
    for rank, slowdown in slowdowns.items():
        traits[rank] = traits[rank], slowdown
    all_groups = {op.work.meets: None for op in graph.ops() if isinstance(op.work, Collective)}
    role_of, met = _refine(_numbered(traits), list(all_groups))
    first_rank = dict(zip(reversed(role_of), reversed(range(graph.devices)), strict=True))
    counts = Counter(role_of)
    roles = tuple(
        Role(rank, counts[role], graph.programs[program_of[rank]], slowdowns.get(rank, 1.0))
        for role, rank in sorted(first_rank.items())
    )
    shared = [(groups, party) for groups in met for party in met[groups] if len(party) > 1]
    return Folding(roles, {(groups, role): party for groups, party in shared for role in party})


def _refine(
    role_of: list[int], all_groups: Sequence[Groups]
) -> tuple[list[int], dict[Groups, set[Party]]]:
    counts = Counter(role_of)
    met: dict[Groups, set[Party]] = {}
    while len(met) < len(all_groups):
        for groups in all_groups:
            if groups in met:
                continue
            parties = [frozenset(map(role_of.__getitem__, ranks)) for ranks in groups.parties]
            distinct = set(parties)
            # Equal only if each role that appears is wholly inside one kind of party.
            if sum(counts[r] for party in distinct for r in party) == sum(map(len, groups.parties)):
                met[groups] = distinct
                continue
            traits: list[Hashable] = list(role_of)
            for ranks, party in zip(groups.parties, parties, strict=True):
                for rank in ranks:
                    traits[rank] = role_of[rank], party
            role_of = _numbered(traits)
            if max(role_of) + 1 == len(counts):
                met[groups] = distinct
            else:
                counts, met = Counter(role_of), {}
    return role_of, met


def _numbered(traits: Iterable[Hashable]) -> list[int]:
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(trait, len(numbers)) for trait in traits]
