"""Data parallelism: who holds which weights, and the collectives that keep them alike.

stage   sharded                   gathered              reduced
0       nothing                   never                 once a step, by all-reduce
1       optimizer state           once a step           once a step, by reduce-scatter
2       gradients too             once a step           in each backward pass
3       weights too               in each pass          in each backward pass
"""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from simulator.graph import Collective, Groups
from simulator.workloads.training.job import Job
from simulator.workloads.training.units import Unit

Transfers = list[tuple[str, Collective]]


class Bucket(NamedTuple):
    """Weights that are gathered and reduced together."""

    name: str
    weights: int
    # The ranks that each hold a shard, and those that hold copies of one shard.
    sharded: Groups
    copied: Groups


class State(NamedTuple):
    """One rank's bytes that last from step to step."""

    weights: int
    gradients: int
    optimizer: int
    buffers: int


def buckets(job: Job, units: Iterable[Unit]) -> list[Bucket]:
    counts = Counter(units).items()
    # An expert's copies lie on the tensor-parallel ranks too, unless it is split over them.
    kinds = (
        ("weights", sum(unit.dense_weights * n for unit, n in counts), job.plan, ("ep", "cp")),
        (
            "experts",
            sum(unit.expert_weights * n for unit, n in counts),
            job.expert_plan,
            ("cp",) if job.splits_experts else ("cp", "tp"),
        ),
    )
    found = []
    for name, weights, plan, further in (kind for kind in kinds if kind[1]):
        holders = ("dp", "fsdp", *further)
        copied = holders if job.zero_stage == 0 else ("dp",) if plan.fsdp > 1 else ()
        sharded = (axis for axis in holders if axis not in copied)
        # A compiler moves each of the experts' matrices by itself.
        pieces = 2 + job.model.gated_mlp if name == "experts" and job.framework.compiled else 1
        groups = [plan.groups(*sharded), plan.groups(*copied)]
        if job.scheme.is_mirrored:
            at = job.zero_stage in (0, 3)
            groups[at] = plan.mirrored(groups[at])
        bucket = Bucket(name, weights // pieces, *groups)
        found += [bucket] * pieces
    return found


def gathers(job: Job, units: Iterable[Unit]) -> Transfers:
    units = list(units)
    are_layers = all(unit.is_layer for unit in units)
    narrow = job.is_narrow and job.framework.gathers_fp8 and job.zero_stage == 3 and are_layers
    found = []
    for each in buckets(job, units):
        # A compiler gathers experts where the model says, which is before they are quantised.
        is_narrow = narrow and not (each.name == "experts" and job.framework.compiled)
        dtype = job.matmul_dtype if is_narrow else job.dtype
        size = job.value_bytes(dtype)
        if job.framework.gathers_masters and job.optimizer.master_weights and not is_narrow:
            size, dtype = 4, "f32"
        if each.sharded.size > 1:
            work = job.collective("all-gather", each.weights * size, each.sharded, dtype)
            found.append((f"gather-{each.name}", work))
    return found


def reductions(job: Job, units: Iterable[Unit], sharded: bool, copied: bool) -> Transfers:
    """The reduce-scatter among shards, the all-reduce among copies, or both."""
    dtype, found = "f32" if job.gradient_bytes == 4 else job.dtype, []
    for each in buckets(job, units):
        size = each.weights * job.gradient_bytes
        if sharded and each.sharded.size > 1:
            work = job.collective("reduce-scatter", size, each.sharded, dtype)
            found.append((f"reduce-{each.name}", work))
        if copied and each.copied.size > 1:
            work = job.collective("all-reduce", size / each.sharded.size, each.copied, dtype)
            found.append((f"sum-{each.name}", work))
    return found


def shard_weights(job: Job, units: Iterable[Unit]) -> int:
    """The weights that one rank's optimizer updates."""
    return sum(-(-each.weights // each.sharded.size) for each in buckets(job, units))


def optimizer_bytes(job: Job, units: list[Unit]) -> int:
    outside = shard_weights(job, [unit for unit in units if not unit.is_layer])
    inside, each = shard_weights(job, units) - outside, job.optimizer.bytes_per_weight
    return inside * each() + outside * each(in_layer=False)


def state_of(job: Job, units: list[Unit]) -> State:
    counts = Counter(units)
    whole, shard = sum(unit.weights * n for unit, n in counts.items()), shard_weights(job, units)
    layers = [unit for unit in counts if unit.is_layer]
    largest = max((unit.weights for unit in layers), default=0)
    if job.reshards or shard == whole:
        has_copy = job.framework.keeps_working_copy or job.autocasts
        weights = 2 * shard * (has_copy or not job.optimizer.master_weights)
    else:
        weights = 2 * whole
    if job.is_narrow and job.framework.caches_fp8_weights and job.zero_stage < 3:
        # Scales go along one dimension, so each direction needs its own copy.
        each = job.value_bytes(job.matmul_dtype) * (1 + job.is_block_scaled)
        weights += round(each * sum(unit.weights * counts[unit] for unit in layers))
    gradients = job.gradient_bytes * (shard if job.reduces_each_pass else whole)
    # The layer in use, gathered, and the gradients of the one before it on their way out.
    buffers = 2 * largest * (job.reshards and shard < whole)
    buffers += job.gradient_bytes * largest * (job.reduces_each_pass and shard < whole)
    if job.framework.keeps_ends_gathered and job.reshards and shard < whole:
        buffers += 2 * sum(unit.weights for unit in counts if not unit.is_layer)
    gradients *= not job.frees_gradients
    if job.framework.fuses_accumulation:
        # Autograd is handed a stand-in for each shape of weight gradient, and these are kept.
        buffers += 2 * max((unit.dense_weights for unit in layers), default=0)
        buffers += 2 * sum(unit.weights for unit in counts if unit.is_head)
    return State(weights, gradients, optimizer_bytes(job, units), buffers)


def grown_gradient_bytes(job: Job, units: list[Unit]) -> int:
    """Gradients that grow as the activations go: what they come to beyond those."""
    if not job.frees_gradients:
        return 0
    weights = shard_weights(job, units) if job.reduces_each_pass else sum(u.weights for u in units)
    # A tied table's two gradients are both held until they are added.
    twice = sum(unit.borrowed_weights for unit in units) * (job.zero_stage < 3)
    freed = sum(unit.saved_bytes for unit in units) + 2 * weights * job.autocasts
    return max(job.gradient_bytes * (weights + twice) - freed, 0)
