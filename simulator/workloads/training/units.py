"""The embedding, the layers and the head: the units that stages hold and weights are sharded by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from simulator.graph import NOTHING, Role
from simulator.workloads.blocks.block import Layer, layer_ops
from simulator.workloads.blocks.experts import Experts
from simulator.workloads.blocks.ops import Linear, Phase, Tag
from simulator.workloads.pipeline.actions import Computes
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.linear import Weighted, linear
from simulator.workloads.training.lowering import lower
from simulator.workloads.training.parts import Exchange, Part
from simulator.workloads.training.pointwise import norm, pointwise

# Frameworks pad the vocabulary so that each rank's share suits the matrix units.
_VOCAB_MULTIPLE = 128


@dataclass(frozen=True, eq=False)
class Unit:
    name: str
    parts: tuple[Part, ...]
    input_bytes: int = 0
    recomputed: frozenset[Tag] = frozenset()
    # Its weights on one tensor-parallel and expert rank that belong to no linear layer.
    other_weights: int = 0
    # Those of its matmuls' weights that another unit holds.
    borrowed_weights: int = 0

    @property
    def is_head(self) -> bool:
        return self.name == "head"

    @property
    def is_layer(self) -> bool:
        return "layer" in self.name

    @cached_property
    def expert_weights(self) -> int:
        return sum(p.weights for p in self.parts if isinstance(p, Weighted) and p.is_expert)

    @cached_property
    def dense_weights(self) -> int:
        linears = sum(part.weights for part in self.parts if isinstance(part, Weighted))
        return linears - self.expert_weights + self.other_weights - self.borrowed_weights

    @property
    def weights(self) -> int:
        return self.dense_weights + self.expert_weights

    @cached_property
    def saved_bytes(self) -> int:
        """What one microbatch holds from its forward pass to its backward pass."""
        if self.is_head:
            return self.input_bytes
        if Tag.POINTWISE in self.recomputed:
            kept = sum(part.result_bytes for part in self.parts if part.tag not in self.recomputed)
            return round(self.input_bytes + kept)
        # Only a recomputed stretch's first part keeps its operands.
        tags = [None, *(part.tag for part in self.parts)]
        return round(
            sum(
                part.saved_bytes
                for part, before in zip(self.parts, tags, strict=False)
                if part.tag not in self.recomputed or before != part.tag
            )
        )

    @cached_property
    def deferred_bytes(self) -> int:
        """What it holds from its input gradient to its weight gradient."""
        linears = (part for part in self.parts if isinstance(part, Weighted))
        return round(sum(part.saved_bytes + part.result_bytes for part in linears))

    def write(self, body: Body, computes: Computes) -> None:
        if computes is Computes.FORWARD:
            # The head runs both ways at once, so that its logits are never held.
            for part in () if self.is_head else self.parts:
                part.forward(body)
            return
        if computes is Computes.WEIGHT_GRADIENT:
            for part in reversed(self.parts):
                part.weight_gradient(body)
        else:
            self._backward(body, computes is Computes.BACKWARD)
        if computes is not Computes.INPUT_GRADIENT:
            self._accumulate(body)

    def _backward(self, body: Body, with_weights: bool) -> None:
        gradient, operands = body.value, {}
        body.prefix = "" if self.is_head else "recompute."
        for part in self._to_recompute(body.job):
            operands[part.name] = body.value
            part.forward(body)
        body.prefix = ""
        if body.value != gradient:
            body.needs.append(body.value)
        body.value = gradient
        for part in reversed(self.parts):
            body.needs += [operands[part.name]] if part.name in operands else []
            (part.backward if with_weights else part.input_gradient)(body)

    def _to_recompute(self, job: Job) -> list[Part]:
        parts = list(self.parts)
        if self.is_head:
            return parts
        if job.framework.stops_recomputing_early and self.recomputed:
            # Nothing needs the result of the last part that keeps an operand.
            del parts[max(index for index, part in enumerate(parts) if part.saved_bytes) :]
        return [part for part in parts if part.tag in self.recomputed]

    def _accumulate(self, body: Body) -> None:
        """Add this microbatch's weight gradients to the step's."""
        job = body.job
        weights = self.other_weights if job.framework.fuses_accumulation else self.weights
        is_alone = job.microbatches == 1 and job.framework.compiled
        if weights > _VOCAB_MULTIPLE * job.model.hidden and job.zero_stage < 2 and not is_alone:
            held = job.gradient_bytes * weights
            body.kernel("accumulate", 2 * weights + held, held, aside=body.value, shape=NOTHING)


def layer(job: Job, blocks: Layer) -> Unit:
    ops = layer_ops(blocks, job.plan.tp, Phase.TRAIN)
    parts = tuple(part for op in ops for part in lower(job, op))
    is_moe = any(isinstance(block, Experts) for block in blocks)
    is_windowed = any(0 < getattr(block, "window", 0) < job.seq_len for block in blocks)
    name = "moe-" * is_moe + "layer" + "-windowed" * is_windowed
    norms = len(blocks) * job.model.norm_parameters
    return Unit(name, parts, job.hidden_bytes, job.recomputed, norms)


def local_vocab(job: Job) -> int:
    return -(-job.per_tp(job.model.vocab) // _VOCAB_MULTIPLE) * _VOCAB_MULTIPLE


def embedding(job: Job) -> Unit:
    """Each tensor-parallel rank looks up its own share of the vocabulary, and the ranks sum."""
    model, groups = job.model, job.plan.groups("tp")
    rows, table = 2 * job.tokens * model.hidden, local_vocab(job) * model.hidden
    lookup = _Lookup("embedding", Tag.POINTWISE, 0, rows, 2 * table)
    there, back = (
        ("reduce-scatter", job.collective("all-gather", rows, groups))
        if job.sequence_parallel
        else ("all-reduce", None)
    )
    total = Exchange(
        "embedding.sum", Tag.POINTWISE, 0, 0, job.collective(there, rows, groups), back, "tp"
    )
    positions = job.seq_len * model.hidden if model.learned_positions else 0
    return Unit("embedding", (lookup, total), other_weights=table + positions)


def head(job: Job) -> Unit:
    model, plan = job.model, job.plan
    vocab = local_vocab(job)
    logits = 2 * job.tokens * vocab
    product = linear(job, Linear("head", model.hidden, vocab, Tag.POINTWISE, "column", wide=True))
    if job.framework.loss_in_place:
        loss: Part = _InPlaceLoss("loss", Tag.POINTWISE, logits, 0)
    else:
        wide = 2 * logits
        loss = pointwise(job, "loss", (2 * logits, wide), (wide + logits, logits), wide)
    # Each token's highest logit, the sum of its exponentials and its target's logit.
    sums = job.collective("all-reduce", 3 * 4 * job.tokens, plan.groups("tp"), "f32")
    total = Exchange("loss.sum", Tag.POINTWISE, 0, 0, sums, None, "tp")
    borrowed = product.weights if model.tied_embeddings and plan.pp == 1 else 0
    parts = (norm(job, "head.norm"), product, loss, total)
    return Unit(
        "head", parts, job.hidden_bytes, other_weights=model.hidden, borrowed_weights=borrowed
    )


@dataclass(frozen=True)
class _Lookup(Part):
    table_bytes: int

    def forward(self, body: Body) -> None:
        body.kernel(self.name, self.result_bytes, self.result_bytes)

    def backward(self, body: Body) -> None:
        """The gradient is as large as the table, and takes the place of the freed activations."""
        body.kernel(f"{self.name}.grad", self.result_bytes, self.table_bytes, shape=NOTHING)

    def input_gradient(self, body: Body) -> None:
        """Token ids have none."""

    weight_gradient = backward


@dataclass(frozen=True)
class _InPlaceLoss(Part):
    def forward(self, body: Body) -> None:
        self._sweep(body, self.name, 2)

    def backward(self, body: Body) -> None:
        self._sweep(body, f"{self.name}.grad", 1)

    def _sweep(self, body: Body, name: str, reads: int) -> None:
        size = self.saved_bytes
        body.kernel(name, reads * size, size, Role.POINTWISE, shape=NOTHING)


def units_of(job: Job) -> list[Unit]:
    """The embedding, each layer and the head. Like layers are the same object."""
    layers, alike = job.model.layer_blocks, dict[tuple[Part, ...], Unit]()
    made = {key: layer(job, blocks) for key, blocks in {id(each): each for each in layers}.items()}
    made = {key: alike.setdefault(unit.parts, unit) for key, unit in made.items()}
    return [embedding(job), *(made[id(blocks)] for blocks in layers), head(job)]


def stages_of(job: Job, units: Sequence[Unit]) -> list[tuple[Unit, ...]]:
    """The units of each pipeline stage."""
    edges = [0, *(1 + count for count in accumulate(job.stage_layers[:-1])), len(units)]
    return [tuple(units[start:end]) for start, end in pairwise(edges)]
