"""A floor on a job's memory that needs no graph, for a search to prune by."""

from collections.abc import Hashable, Sequence

from simulator.workloads.pipeline.memory import early_peaks
from simulator.workloads.training import sharding
from simulator.workloads.training.job import Job
from simulator.workloads.training.step import activation_bytes
from simulator.workloads.training.units import Unit, stages_of, units_of


def memory_bytes(
    job: Job, units: Sequence[Unit] = (), states: dict[Hashable, int] | None = None
) -> int:
    """State and saved activations on the fullest rank. For many plans of one workload, `units`
    are the job's, and `states` keeps what does not follow from its batch."""
    stages, ranks = stages_of(job, units or units_of(job)), job.plan.pp
    states = {} if states is None else states
    # Of ranks that hold like stages, the earliest holds the most activations.
    firsts = {tuple(stages[rank::ranks]): rank for rank in reversed(range(ranks))}
    most_bytes = 0
    for rank in firsts.values() if job.scheme.is_looped else range(ranks):
        peaks = early_peaks(job.schedule, rank, ranks, job.interleave, job.microbatches)
        key = job.plan, job.zero_stage, job.frees_gradients, len(stages), peaks.stages
        if key not in states:
            held = [unit for stage in peaks.stages for unit in stages[stage]]
            states[key] = sum(sharding.state_of(job, held))
        most_bytes = max(most_bytes, states[key] + activation_bytes(peaks, stages))
    return most_bytes
