"""The jobs of a large block as arrays, to tell quickly when a set of them can be done."""

from collections.abc import Sequence

import numpy as np

# The shortest jobs of a full block, up to this share of a machine's work, are not heavy.
_LIGHT_SHARE = 0.04


class Machines:
    def __init__(
        self, loads: Sequence[Sequence[tuple[int, float]]], count: int, fill: float
    ) -> None:
        """For each machine, the places of its jobs among `count`, and their work."""
        self._loads = [tuple(map(np.array, zip(*own, strict=True))) for own in loads]
        self._heads, self._known = np.zeros(count), 0
        is_heavy = np.zeros(count, dtype=bool)
        for places, work_us in self._loads:
            shortest_first = work_us.argsort()
            light_us = work_us.sum() * _LIGHT_SHARE * fill
            is_heavy[places[shortest_first[work_us[shortest_first].cumsum() > light_us]]] = True
        # As bits by their places.
        self.heavy = int.from_bytes(np.packbits(is_heavy, bitorder="little").tobytes(), "little")

    def after_all(self, ancestors: int, heads: Sequence[float]) -> float:
        """When some machine, at the earliest, has done all that these jobs give it."""
        self._heads[self._known : len(heads)], self._known = heads[self._known :], len(heads)
        packed = ancestors.to_bytes(len(self._heads) // 8 + 1, "little")
        is_ancestor = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little").view(bool)
        latest_us = 0.0
        for places, work_us in self._loads:
            among = is_ancestor[places].nonzero()[0]
            if len(among) > 1:
                releases = self._heads[places[among]]
                last_first = releases.argsort(kind="stable")[::-1]
                ends = releases[last_first] + work_us[among[last_first]].cumsum()
                latest_us = max(latest_us, float(ends.max()))
        return latest_us
