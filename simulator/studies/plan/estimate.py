"""Which plan to simulate next: a linear estimate that learns from the plans simulated so far.

A plan's cost is taken as a weighted sum of its terms, such as its passes and its gradient traffic.
The weights say how much of each is exposed, which differs by framework and cluster, so they start
from a prior and are refitted by Bayesian regression. The next plan is the one that could well be
fastest: its estimate less its uncertainty.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from simulator.studies.plan.screen import Screen

# Each term's weight and its standard deviation. `TrainingScreens._terms` computes them.
PRIOR = {
    "passes, with the pipeline's bubble": (1.0, 0.03),
    "data-parallel traffic, once a step": (0.3, 0.3),
    "its exposed part": (0.7, 0.3),
    "data-parallel traffic in each pass": (0.1, 0.15),
    "the exposed part of that": (0.9, 0.3),
    "the same where layers have collectives of their own": (0.2, 0.3),
    "the first gather and last reduction of each pass": (0.5, 0.5),
    "transfers between stages": (0.4, 0.4),
    "the optimizer": (1.0, 0.5),
    **dict.fromkeys(
        ("tp", "cp", "ep", "pp", "interleaving", "another schedule", "EP overlap"), (0.0, 0.02)
    ),
}
# What the terms leave unexplained, as a share of the cost.
_NOISE = 0.015

Column = NDArray[np.float64]


class Estimates:
    """A plan without terms is estimated at its floor."""

    def __init__(self, screens: Sequence[Screen]) -> None:
        none = (0.0,) * len(PRIOR)
        self._terms = np.array([screen.terms or none for screen in screens], dtype=np.float64)
        self._floors = np.array([screen.cost for screen in screens], dtype=np.float64)
        self._weights, deviations = np.array(list(PRIOR.values()), dtype=np.float64).T
        self._covariance = np.diag(deviations**2)

    def likely(self) -> Column:
        return self._floors.clip(self._terms @ self._weights)

    def hopeful(self) -> Column:
        variances = np.einsum("ij,ij->i", self._terms @ self._covariance, self._terms)
        return self._floors.clip(self._terms @ self._weights - np.sqrt(variances.clip(0)))

    def learn(self, number: int, cost: float) -> None:
        if 0 < cost < np.inf:
            terms = self._terms[number] / cost
            spread = self._covariance @ terms
            gain = spread / (terms @ spread + _NOISE**2)
            self._weights = self._weights + gain * (1 - terms @ self._weights)
            self._covariance = self._covariance - np.outer(gain, spread)
