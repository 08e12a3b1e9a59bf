"""A floor on a job's memory that needs no graph, for a search to prune by."""

from collections.abc import Sequence

from simulator.workloads.pipeline.memory import early_peaks
from simulator.workloads.training import sharding
from simulator.workloads.training.job import Job
from simulator.workloads.training.step import activation_bytes
from simulator.workloads.training.units import Unit, stages_of, units_of


def memory_bytes(job: Job, units: Sequence[Unit] = ()) -> int:
    """State and saved activations on the fullest rank. `units` are the job's, if at hand."""
    stages, ranks = stages_of(job, units or units_of(job)), job.plan.pp
    # Of ranks that hold like stages, the earliest holds the most activations.
    firsts = {tuple(stages[rank::ranks]): rank for rank in reversed(range(ranks))}
    shape = ranks, job.interleave, job.microbatches
    return max(
        sum(sharding.state_of(job, [unit for stage in peaks.stages for unit in stages[stage]]))
        + activation_bytes(peaks, stages)
        for peaks in (early_peaks(job.schedule, rank, *shape) for rank in firsts.values())
    )
