"""Replica groups: which GPUs take part in a collective together."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache


@dataclass(frozen=True, eq=False)
class Groups:
    """Groups of ranks or, if `are_pairs`, the (source, target) pairs of a permute or a send."""

    members: tuple[tuple[int, ...], ...]
    are_pairs: bool = False

    @staticmethod
    @lru_cache(maxsize=256)
    def strided(ranks: int, size: int, stride: int = 1) -> "Groups":
        """All of `ranks` GPUs in groups of `size`, with members `stride` apart."""
        block = size * stride
        return Groups(
            tuple(
                tuple(range(base + offset, base + block, stride))
                for base in range(0, ranks, block)
                for offset in range(stride)
            )
        )

    @staticmethod
    def pairs(pairs: Iterable[tuple[int, int]]) -> "Groups":
        return Groups(tuple(pairs), are_pairs=True)

    @cached_property
    def size(self) -> int:
        """The ranks in the largest group."""
        return max(map(len, self.members), default=1)

    @cached_property
    def highest_rank(self) -> int:
        return max(map(max, self.members), default=0)

    @cached_property
    def parties(self) -> tuple[tuple[int, ...], ...]:
        """The sets of ranks that wait for each other: the groups, or each chain of pairs."""
        if not self.are_pairs:
            return self.members
        party_of: dict[int, list[int]] = {}
        for pair in self.members:
            small, large = sorted((party_of.setdefault(rank, [rank]) for rank in pair), key=len)
            if small is not large:
                large += small
                party_of.update(dict.fromkeys(small, large))
        return tuple(tuple(sorted(p)) for p in {id(p): p for p in party_of.values()}.values())

    # Groups are cache keys and may hold many thousands of ranks, so the hash is kept.
    @cached_property
    def _hash(self) -> int:
        return hash((self.members, self.are_pairs))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Groups)
            and self._hash == other._hash
            and (self.members, self.are_pairs) == (other.members, other.are_pairs)
        )

    def __str__(self) -> str:
        count = len(self.members)
        return f"{count} pairs" if self.are_pairs else f"{count} × {self.size}"


@lru_cache(maxsize=256)
def joined(several: tuple[Groups, ...]) -> Groups:
    """Ranks that share a group, directly or through others."""
    links = ((ranks[0], rank) for groups in several for ranks in groups.members for rank in ranks)
    return Groups(Groups.pairs(links).parties)
