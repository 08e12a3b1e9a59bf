"""The embedding, the layers and the head: the units that stages hold and weights are sharded by."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

from simulator.graph import NOTHING, Role
from simulator.workloads.blocks.block import Layer, layer_ops
from simulator.workloads.blocks.experts import Experts
from simulator.workloads.blocks.ops import Linear, Phase, Tag
from simulator.workloads.training import eager
from simulator.workloads.training.attention import Fused
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.linear import Weighted, linear
from simulator.workloads.training.lowering import lower
from simulator.workloads.training.parts import Exchange, Part, Unfused
from simulator.workloads.training.pointwise import before_linear, norm, pointwise
from simulator.workloads.training.recompute import MODULES, POLICIES, Module

# Frameworks pad the vocabulary so that each rank's share suits the matrix units.
VOCAB_MULTIPLE = 128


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
    # Those of Megatron's --recompute-modules.
    recomputed_modules: frozenset[str] = frozenset()
    # Of a gated MLP's two first matmuls, only the second is recomputed.
    keeps_gate: bool = False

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
            gates = sum(part.result_bytes / 2 for part in self.parts if self._is_halved(part))
            return round(self.input_bytes + kept + gates)
        if self.recomputed_modules:
            return round(sum(self._kept_bytes()))
        # Only a recomputed stretch's first part keeps its operands.
        tags = [None, *(part.tag for part in self.parts)]
        return round(
            sum(
                part.saved_bytes
                for part, before in zip(self.parts, tags, strict=False)
                if part.tag not in self.recomputed or before != part.tag
            )
        )

    def _kept_bytes(self) -> Iterator[float]:
        """A recomputed module keeps its input alone."""
        modules = [None, *map(self._module_of, self.parts)]
        for part, before, own in zip(self.parts, modules, modules[1:], strict=False):
            if part.name == "experts.router" and "layernorm" in self.recomputed_modules:
                continue  # Its input is the norm's result too.
            if not before or (before != own and not before.drops_result):
                yield part.saved_bytes
            elif isinstance(part, Fused) and not own:
                yield part.saved_result_bytes

    def _module_of(self, part: Part) -> Module | None:
        chosen = (MODULES[name] for name in reversed(MODULES) if name in self.recomputed_modules)
        return next((each for each in chosen if re.match(each.parts, part.name)), None)

    def recomputes(self, part: Part) -> bool:
        return part.tag in self.recomputed or self._module_of(part) is not None

    def _is_halved(self, part: Part) -> bool:
        return self.keeps_gate and part.name == "mlp.up"

    def recomputation_of(self, part: Part) -> Part:
        if isinstance(part, Weighted) and self._is_halved(part):
            return replace(part, work=replace(part.work, n=part.work.n // 2))
        return part

    @cached_property
    def deferred_bytes(self) -> int:
        """What it holds from its input gradient to its weight gradient."""
        linears = (part for part in self.parts if isinstance(part, Weighted))
        return round(sum(part.saved_bytes + part.gradient_bytes for part in linears))


def layer(job: Job, blocks: Layer) -> Unit:
    ops = layer_ops(blocks, job.plan.tp, Phase.TRAIN)
    parts = tuple(part for op in ops for part in lower(job, op))
    is_moe = any(isinstance(block, Experts) for block in blocks)
    is_windowed = any(0 < getattr(block, "window", 0) < job.seq_len for block in blocks)
    name = "moe-" * is_moe + "layer" + "-windowed" * is_windowed
    norms = len(blocks) * job.model.norm_parameters
    keeps_gate = job.model.gated_mlp and job.recomputed == POLICIES["per_op"]
    return Unit(
        name, parts, job.hidden_bytes, job.recomputed, norms, 0, job.recomputed_modules, keeps_gate
    )


def local_vocab(job: Job) -> int:
    return -(-job.per_tp(job.model.vocab) // VOCAB_MULTIPLE) * VOCAB_MULTIPLE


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
    op = Linear("head", model.hidden, vocab, Tag.POINTWISE, "column", wide=True)
    product, loss = linear(job, op), _loss(job, 2 * job.tokens * vocab)
    # Each token's highest logit, the sum of its exponentials and its target's logit.
    sums = job.collective("all-reduce", 3 * 4 * job.tokens, plan.groups("tp"), "f32")
    total = Exchange("loss.sum", Tag.POINTWISE, 0, 0, sums, None, "tp")
    borrowed = product.weights if model.tied_embeddings and job.ends_share_a_rank else 0
    parts = (norm(job, "head.norm"), *before_linear(job, op), product, loss, total)
    return Unit(
        "head", parts, job.hidden_bytes, other_weights=model.hidden, borrowed_weights=borrowed
    )


def _loss(job: Job, logits: int) -> Part:
    """`logits` are their bytes at 16 bits."""
    wide = 2 * logits
    if "loss" in job.unfused:
        # Two more arrays in FP32, in part where the 16-bit logits were.
        scratch = (2 * wide - logits) * job.framework.loss_by_log_softmax
        kernels = eager.cross_entropy(logits / 2)
        return Unfused("loss", Tag.POINTWISE, wide, wide, kernels, logits, scratch)
    if job.framework.loss_in_place:
        return _InPlaceLoss("loss", Tag.POINTWISE, logits, 0)
    return pointwise("loss", (2 * logits, wide), (wide + logits, logits), wide)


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
    own, last = [made[id(blocks)] for blocks in layers], head(job)
    count = job.model.mtp_layers
    further = _predicting_further(job, own[-1], last) * count if count else []
    return [embedding(job), *own, *further, last]


def _predicting_further(job: Job, last_layer: Unit, last: Unit) -> list[Unit]:
    """For one more token: a layer that also takes that token's embedding, and the head again."""
    hidden, table = job.model.hidden, local_vocab(job) * job.model.hidden
    merge = linear(job, Linear("mtp.merge", 2 * hidden, job.per_tp(hidden), Tag.QKV, "column"))
    parts = (norm(job, "mtp.norm"), merge, *last_layer.parts)
    # A stage without the embedding holds a copy of it.
    weights = last_layer.other_weights + table * (not job.ends_share_a_rank) // job.model.mtp_layers
    mtp = replace(last_layer, name="mtp-layer", parts=parts, other_weights=weights)
    return [mtp, replace(last, borrowed_weights=table)]


def stages_of(job: Job, units: Sequence[Unit]) -> list[tuple[Unit, ...]]:
    """The units of each pipeline stage."""
    edges = [0, *(1 + count for count in accumulate(job.stage_layers[:-1])), len(units)]
    return [tuple(units[start:end]) for start, end in pairwise(edges)]
