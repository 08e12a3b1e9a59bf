"""Muon's Newton-Schulz iterations. Each matrix is orthogonalised whole, by one of its holders."""

from collections import Counter
from collections.abc import Iterator, Sequence

from simulator.graph import Matmul
from simulator.workloads.training import sharding
from simulator.workloads.training.job import Job
from simulator.workloads.training.linear import Weighted
from simulator.workloads.training.units import Unit

ITERATIONS = 5


def products(job: Job, units: Sequence[Unit]) -> Iterator[Matmul]:
    """Of one iteration on one rank: X·Xᵀ, its square, and their sum times X."""
    counts = Counter[tuple[int, int, bool]]()
    for part in (part for unit in units if unit.is_layer for part in unit.parts):
        if isinstance(part, Weighted):
            short, long = sorted((part.work.n, part.work.k))
            counts[short, long, part.is_expert] += part.work.batch
    holders = {each.name == "experts": each.sharded.size for each in sharding.buckets(job, units)}
    for (short, long, is_expert), count in counts.items():
        batch = -(-count // holders[is_expert])
        for n, k in ((short, long), (short, short), (long, short)):
            yield Matmul(short, n, k, batch)
