"""Each rank's noise on its kernels, drawn one at a time or in bulk from the same stream."""

import random

import numpy as np
from numpy.typing import NDArray

_BLOCK = 4096


class Jitter:
    def __init__(self, spread: float, seed: str) -> None:
        # The draws of `random.Random(seed).gauss()`, whose stream Python never changes.
        *key, position = random.Random(seed).getstate()[1]
        self._uniform = np.random.RandomState()
        self._uniform.set_state(("MT19937", np.array(key, dtype=np.uint32), position, 0, 0.0))
        self._spread, self._left = spread, np.empty(0)
        self._taken = 0

    def factor(self) -> float:
        if self._taken == len(self._left):
            return float(self.factors(1)[0])
        self._taken += 1
        return self._left.item(self._taken - 1)

    def factors(self, count: int) -> NDArray[np.float64]:
        if self._taken + count > len(self._left):
            angles, radii = self._uniform.random_sample((_BLOCK + count // 2, 2)).T
            angles, radii = angles * (2 * np.pi), np.sqrt(-2 * np.log(1 - radii))
            normal = np.ravel([np.cos(angles) * radii, np.sin(angles) * radii], "F")
            fresh = 1 + self._spread * np.abs(normal)
            self._left, self._taken = np.concatenate([self._left[self._taken :], fresh]), 0
        self._taken += count
        return self._left[self._taken - count : self._taken]
