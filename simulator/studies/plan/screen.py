"""What is known of a plan before it is simulated."""

from typing import NamedTuple


class Screen(NamedTuple):
    # Floors: the simulated plan needs no less memory, and has no lower `Metric.cost`.
    memory_bytes: int
    cost: float = 0.0
    # Parts that its cost is roughly a weighted sum of. They order the search, and prune nothing.
    terms: tuple[float, ...] = ()
    # What simulating it takes, in units of about a millisecond.
    work: float = 20.0
