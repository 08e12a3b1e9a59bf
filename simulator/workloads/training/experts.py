"""A layer's mixture of experts, as its busiest rank runs it.

route → sort by expert → all-to-all → experts → all-to-all → weighted sum
"""

from dataclasses import replace
from typing import Any

from simulator.graph import Matmul, Role
from simulator.workloads.blocks.experts import Routed
from simulator.workloads.blocks.ops import Activation, LayerOp, Linear, Tag
from simulator.workloads.training.job import FP8, Job
from simulator.workloads.training.linear import Weighted
from simulator.workloads.training.parts import Exchange, Part, Product
from simulator.workloads.training.pointwise import activation, pointwise

# Of 16-bit values, with one FP32 scale for every 128.
_FP8_SHARE = (1 + 4 / 128) / 2


def routed(job: Job, op: Routed) -> list[Part]:
    model, plan, count = job.model, job.expert_plan, op.experts // job.ep
    scores = 4 * job.own_tokens * op.experts
    choose = pointwise("experts.choose", (4 * scores, scores), (4 * scores, scores), scores)
    tokens = job.per_tp(job.tokens)
    copies = max(round(tokens * op.top_k * job.expert_load), 1)
    own, sent = 2 * tokens * model.hidden, 2 * copies * model.hidden
    split = job.plan.tp if job.splits_experts else 1
    kind = "ragged-all-to-all" if job.dispatch == "sorted" else "all-to-all"
    library: dict[str, Any] = {}
    if job.dispatch == "deepep":
        library = {"backend": "deepep", "top_k": op.top_k}

    def exchange(name: str, tag: Tag, there: str, back: str, axis: str, size: int) -> list[Part]:
        groups = plan.groups(axis)
        if groups.size == 1 or (axis == "tp" and split == 1):
            return []
        out, home = (
            replace(job.collective(each, size, groups), **library) for each in (there, back)
        )
        # What the experts take may be FP8. What is summed may not.
        narrow = replace(out, buffer_bytes=round(size * _FP8_SHARE), dtype=FP8)
        if job.dispatches_fp8 and axis == "ep":
            out, home = (narrow, home) if name == "dispatch" else (out, narrow)
        return [Exchange(f"experts.{name}", tag, 0, 0, out, home, axis)]

    def regroup(name: str) -> list[Part]:
        """What arrives is ordered by sender, and the experts need it by expert."""
        size = sent * split
        is_needed = count > 1 and plan.ep * split > 1 and job.dispatch in ("all-to-all", "sorted")
        return [_moving(name, (size, size), (size, size))] * is_needed

    if job.dispatch == "einsum":
        sort, combine = _masked_products(job, tokens, copies)
    else:
        kept = sent * (not job.framework.scales_inside_experts)
        sort = _moving("sort", (own, sent), (sent, own))
        combine = _moving("combine", (sent, own), (own + sent, sent), kept)
    return [
        replace(choose, role=Role.TOP_K, is_read_by_host=job.waits_for_routing),
        sort,
        *exchange("dispatch", Tag.UP, kind, kind, "ep", sent),
        *exchange("gather", Tag.UP, "all-gather", "reduce-scatter", "tp", sent * split),
        *regroup("regroup"),
        *(_of_experts(job, each, copies * split, count) for each in op.expert.ops(split, op.name)),
        *regroup("ungroup"),
        *exchange("reduce", Tag.DOWN, "reduce-scatter", "all-gather", "tp", sent * split),
        *exchange("return", Tag.DOWN, kind, kind, "ep", sent),
        combine,
    ]


def _moving(
    name: str, forward: tuple[int, int], backward: tuple[int, int], saved_bytes: int = 0
) -> Part:
    """Every framework has kernels of its own to move tokens, however little else it fuses."""
    part = pointwise(f"experts.{name}", forward, backward, saved_bytes)
    return replace(part, role=Role.PERMUTE)


def _masked_products(job: Job, tokens: int, copies: int) -> tuple[Part, Part]:
    """Each sequence is sorted and summed by a matmul with a mask of tokens by experts' places."""
    hidden, dtype, batch = job.model.hidden, job.dtype, job.micro_batch
    length, places = -(-tokens // batch), -(-copies // batch)
    mask, sent = 2 * tokens * places, 2 * copies * hidden
    sort = Matmul(places, hidden, length, batch, dtype, dtype, dtype)
    combine = replace(sort, m=length, k=places)
    return (
        Product("experts.sort", Tag.POINTWISE, mask, sent, sort, both_learn=False),
        Product("experts.combine", Tag.POINTWISE, mask + sent, 2 * tokens * hidden, combine),
    )


def _of_experts(job: Job, op: LayerOp, rows: int, count: int) -> Part:
    """One op of an expert, for all `count` of a rank's experts at once."""
    if isinstance(op, Activation):
        part = activation(job, op, rows)
        return replace(part, saved_bytes=part.saved_bytes / (1 + job.keeps_fp8_activations))
    assert isinstance(op, Linear)
    dtype, is_grouped = job.matmul_dtype, count > 1 and job.dispatch != "einsum"
    shape = -(-rows // count), op.outputs, op.inputs, count
    work = Matmul(
        *shape, dtype, dtype, job.dtype, block_scaled=job.is_block_scaled, grouped=is_grouped
    )
    saved_bytes = rows * op.inputs * job.value_bytes(dtype)
    return Weighted(op.name, op.tag, saved_bytes, 2 * rows * op.outputs, work, is_expert=True)
