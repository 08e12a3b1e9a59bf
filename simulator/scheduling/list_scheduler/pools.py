"""Finds the few ready ops of one role that could win a pick.

XLA compares every ready op at every pick, which takes quadratic time. But among ops of one role
that do not stall, the rules come down to a sort key, except for the one that looks for the cost
nearest to the gap. So a pool keeps its ops sorted with and without their costs, and sends only
its best to the contest. A test holds the result equal to that of comparing them all.
"""

from bisect import bisect_left, insort
from collections.abc import Iterable
from math import inf

from simulator.scheduling.list_scheduler.nodes import Role
from simulator.scheduling.list_scheduler.rules import Memory
from simulator.scheduling.list_scheduler.state import State

# What the rules before `avoid_waste` prefer; then a cost, or 0; then what the later rules prefer.
_Key = tuple[float, float, float, bool, int, bool, int]


class Index:
    """Ops of one role that do not stall, the best last."""

    def __init__(self, state: State, memory: Memory, nodes: Iterable[int]) -> None:
        self._state, self._memory = state, memory
        self._keys = {node: self._keys_of(node) for node in nodes}
        self._plain = sorted(keys[0] for keys in self._keys.values())
        self._by_cost = sorted(keys[1] for keys in self._keys.values())

    def _keys_of(self, node: int) -> tuple[_Key, _Key]:
        state, nodes = self._state, self._state.nodes
        net = 0 if self._memory is Memory.AMPLE else state.memory_change(node)[0]
        relief = -net if self._memory is Memory.EXHAUSTED else 0
        depth, unlocks, releases = (
            nodes.depths[node],
            nodes.unlocks_done[node],
            state.would_release[node],
        )
        return (
            (relief, depth, 0.0, unlocks, releases, net < 0, node),
            (relief, depth, nodes.costs[node], unlocks, releases, net < 0, node),
        )

    def add(self, node: int) -> None:
        plain, by_cost = self._keys[node] = self._keys_of(node)
        insort(self._plain, plain)
        insort(self._by_cost, by_cost)

    def remove(self, node: int) -> None:
        plain, by_cost = self._keys.pop(node)
        del self._plain[bisect_left(self._plain, plain)]
        del self._by_cost[bisect_left(self._by_cost, by_cost)]

    @property
    def top_tier(self) -> tuple[float, float] | None:
        return self._plain[-1][:2] if self._plain else None

    def best(self, tied_depths: set[float]) -> list[int]:
        """The ops that could win. All of the top tier could, if a start shares its depth."""
        top, gap = self._plain[-1], self._state.gap
        if gap is None or len(self._plain) == 1:
            return [top[-1]]
        keys, tier = self._by_cost, top[:2]
        if top[1] in tied_depths:
            return [key[-1] for key in keys[bisect_left(keys, tier) :]]
        above = bisect_left(keys, (*tier, gap))
        nearest = [keys[above - 1][-1]] if above and keys[above - 1][:2] == tier else []
        if above < len(keys):
            nearest.append(keys[bisect_left(keys, (*keys[above][:3], inf)) - 1][-1])
        return nearest


class ByRise:
    """An index for each rise in live bytes, for when the best op of all does not fit."""

    def __init__(self, state: State, nodes: Iterable[int]) -> None:
        self._state = state
        self._rises: dict[int, int] = {}
        self._indexes: dict[int, Index] = {}
        for node in nodes:
            self.add(node)

    def add(self, node: int) -> None:
        rise = self._rises[node] = self._state.memory_change(node)[1]
        if rise not in self._indexes:
            self._indexes[rise] = Index(self._state, Memory.SCARCE, ())
        self._indexes[rise].add(node)

    def remove(self, node: int) -> None:
        rise = self._rises.pop(node)
        self._indexes[rise].remove(node)
        if self._indexes[rise].top_tier is None:
            del self._indexes[rise]

    def best_that_fit(self, room: int, tied_depths: set[float]) -> list[int]:
        fitting = [index for rise, index in self._indexes.items() if rise <= room]
        top = max(filter(None, (index.top_tier for index in fitting)), default=None)
        return [node for each in fitting if each.top_tier == top for node in each.best(tied_depths)]


class Pool:
    """The ready ops of one role. Its indexes are made when they are first needed."""

    def __init__(self, state: State, role: Role) -> None:
        self.role = role
        self.stalled: dict[int, None] = {}
        self.ripe: dict[int, None] = {}
        self._state = state
        self._by_memory: dict[Memory, Index] = {}
        self._by_rise: ByRise | None = None
        self._indexes: list[Index | ByRise] = []

    def add_ripe(self, node: int) -> None:
        self.ripe[node] = None
        for index in self._indexes:
            index.add(node)

    def remove(self, node: int) -> None:
        if node not in self.ripe:
            self.remove_stalled(node)
            return
        del self.ripe[node]
        if not self.ripe:
            self.ripe = {}
        for index in self._indexes:
            index.remove(node)

    def remove_stalled(self, node: int) -> None:
        del self.stalled[node]
        if not self.stalled:
            self.stalled = {}  # One that was once large stays slow to go through.

    def reconsider(self, node: int) -> None:
        for index in self._indexes if node in self.ripe else ():
            index.remove(node)
            index.add(node)

    def best(self, memory: Memory, tied_depths: set[float]) -> list[int]:
        """Those that could win. `tied_depths` are those of the starts that do not stall."""
        state, role = self._state, self.role
        room = state.limit_bytes - state.pressure.live_bytes
        # No sort key orders loops, or dones that go by their data or by starts forced to wait.
        has_no_key = role.gives_back or role.opcode or role.follows_data
        if not self.ripe or has_no_key or (memory and not room):
            return [*self.ripe, *self.stalled]
        if memory not in self._by_memory:
            self._by_memory[memory] = Index(state, memory, self.ripe)
            self._indexes.append(self._by_memory[memory])
        best = self._by_memory[memory].best(tied_depths)
        if memory is Memory.SCARCE and any(state.memory_change(node)[1] > room for node in best):
            if self._by_rise is None:
                self._by_rise = ByRise(state, self.ripe)
                self._indexes.append(self._by_rise)
            best = self._by_rise.best_that_fit(room, tied_depths) or best
        return best if memory is Memory.AMPLE else [*best, *self.stalled]
