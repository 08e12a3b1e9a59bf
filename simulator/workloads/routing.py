"""How unevenly a router spreads tokens over the ranks of an expert group."""

import math

from pydantic import Field

from simulator.base.spec import Spec


class Routing(Spec):
    # The busiest rank's tokens over an even share. By default, what random choices would give.
    imbalance: float | None = Field(default=None, ge=1, le=1024)


def busiest_rows(tokens: int, top_k: int, experts: int, ep: int, imbalance: float | None) -> int:
    """Each of `ep` ranks routes so many tokens. With no `imbalance`, they choose at random."""
    here = -(-experts // ep)
    mean_rows = tokens * ep * top_k * here / experts
    # The expected largest of `ep` normal draws is close to this many deviations.
    deviations = math.sqrt(2 * math.log(ep)) * (1 - 1 / (1 + 2.5 * math.log(ep + 1)))
    by_chance = mean_rows + deviations * math.sqrt(mean_rows * (1 - here / experts))
    rows = by_chance if imbalance is None else mean_rows * imbalance
    return min(round(rows), tokens * ep * min(top_k, here))


def woken_experts(rows: int, top_k: int, experts: int, ep: int) -> int:
    """Of one rank's experts, those that get any of its rows."""
    here = -(-experts // ep)
    choosers = rows * experts / (top_k * here)
    return max(round(here * (1 - (1 - top_k / experts) ** choosers)), 1)
