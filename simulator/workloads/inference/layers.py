"""The kernels and collectives of a decoder's layers on one GPU, in running order.

They are fused as a serving engine fuses them: a norm adds the residual and quantises its result,
and one matmul gives queries, keys and values.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from simulator.graph import Collective, CollectiveKind, Kernel, Matmul, Work, dtype_bits
from simulator.workloads.blocks.block import layer_ops
from simulator.workloads.blocks.experts import Routed
from simulator.workloads.blocks.ops import (
    Activation,
    Attend,
    Custom,
    Elementwise,
    InputNorm,
    LayerOp,
    Linear,
    Norm,
    Phase,
    Residual,
    Rotary,
    share,
)
from simulator.workloads.inference.replica import LayerKind, Replica
from simulator.workloads.routing import busiest_rows, woken_experts

Named = tuple[str, Work]
_PLAIN = LayerKind(())
# The names that serving engines give these.
_NAMES = {
    "attention.qkv": "qkv",
    "attention.qk-norm": "qk_norm",
    "attention.rotate": "rope_and_cache",
    "attention.compress": "down",
    "attention.latent-norm": "latent_norm",
    "attention.q": "queries",
    "attention.kv": "kv_up",
    "experts.norm": "mlp_norm",
    "experts.router": "router",
    "experts.residual": "mlp_residual",
}
# Routing is ragged, so on average half of an expert's last tile of rows is padding.
_EXPERT_TILE_ROWS = 64
# Rows are gathered and scattered by index. With their sum counted as this many passes over them,
# the layer's kernels add up to TensorRT-LLM's measured expert layers.
_SCATTER_PASSES = 3


class Batch(NamedTuple):
    """What one data-parallel rank takes through the model at once."""

    # The rows that decode a token each, a beam counting as one, and the keys in all their caches.
    decodes: int = 0
    keys: int = 0
    # The tokens that are prefilled, the prompts that they come from, and each one's earlier tokens.
    prefill_tokens: int = 0
    prompts: int = 0
    cached: int = 0

    @property
    def tokens(self) -> int:
        return self.decodes + self.prefill_tokens

    @property
    def sequences(self) -> int:
        return self.decodes + self.prompts

    def halves(self) -> list["Batch"]:
        """As even as can be. A single token cannot be split."""
        decodes, tokens = self.decodes // 2, (self.prefill_tokens + self.decodes % 2) // 2
        keys = self.keys * decodes // max(self.decodes, 1)
        prompts = max(self.prompts // 2, 1) if tokens else 0
        first = Batch(decodes, keys, tokens, prompts, self.cached)
        left = self.prefill_tokens - tokens
        cached = self.cached + tokens * (self.prompts == 1)
        prompts = max(self.prompts - prompts, 1) if left else 0
        second = Batch(self.decodes - decodes, self.keys - keys, left, prompts, cached)
        return [half for half in (first, second) if half.tokens]


class Layers:
    """One kind of layer, and the ends of the model around it."""

    def __init__(self, replica: Replica, batch: Batch, kind: LayerKind = _PLAIN) -> None:
        self._replica, self._batch, self._kind = replica, batch, kind
        self._model, self._types, self._tokens = replica.model, replica.types_of(kind), batch.tokens
        self.hidden_bytes = 2 * batch.tokens * replica.model.hidden

    def embedding(self) -> Iterator[Named]:
        yield "embed", Kernel(self.hidden_bytes, self.hidden_bytes)
        yield from self._all_reduce("embed")

    def layer(self) -> Iterator[Named]:
        phases = Phase.PREFILL if self._batch.prefill_tokens else Phase(0)
        phases |= Phase.DECODE if self._batch.decodes else Phase(0)
        for op in layer_ops(self._kind.blocks, self._replica.plan.tp, phases):
            yield from self._lower(op, self._rows(op))

    def _rows(self, op: LayerOp) -> int:
        batch = self._batch
        prefilled = batch.prefill_tokens + batch.prompts * batch.cached * op.over_cache
        return prefilled * (Phase.PREFILL in op.phases) + batch.decodes * (
            Phase.DECODE in op.phases
        )

    def _lower(self, op: LayerOp, rows: int, experts: int = 1) -> Iterator[Named]:
        name = _NAMES.get(op.name) or op.name.replace(".", "_").replace("-", "_")
        types, values = self._types, rows * experts
        match op:
            case Linear(wide=True):
                dtypes = types.wide, types.wide, types.wide
                yield name, Matmul(rows, op.outputs, op.inputs, op.batch, *dtypes)
            case Linear():
                shape = rows, op.outputs, op.inputs, experts * op.batch
                dtypes = types.inputs, types.weights, types.wide
                yield name, Matmul(*shape, *dtypes, grouped=experts > 1)
            case InputNorm():
                normed_bytes = self._input_bytes(rows * self._model.hidden)
                yield name, Kernel(2 * self.hidden_bytes, self.hidden_bytes + normed_bytes)
            case Residual():
                yield from self._all_reduce(name.removesuffix("_residual"))
            case Norm() | Rotary():
                bits = dtype_bits(types.kv) if isinstance(op, Rotary) and op.fills_cache else 16
                yield name, Kernel(2 * values * op.width, values * op.width * bits // 8)
            case Activation():
                read_bytes = 2 * values * op.width * (1 + op.gated)
                yield name, Kernel(read_bytes, self._input_bytes(values * op.width))
            case Elementwise():
                yield name, Kernel(2 * values * op.inputs, 2 * values * op.outputs)
            case Custom():
                yield from self._custom(name, op)
            case Attend():
                yield from self._attend(op)
            case Routed():
                yield from self._routed(op)
            case _:
                raise TypeError(f"a server has no kernels for {op}")

    def head(self) -> Iterator[Named]:
        """Only a sequence's last token needs logits."""
        model, plan, wide = self._model, self._replica.plan, self._types.wide
        rows, width = self._batch.sequences, share(model.vocab, plan.tp)
        yield "final_norm", Kernel(4 * rows * model.hidden, 2 * rows * model.hidden)
        yield "logits", Matmul(rows, width, model.hidden, 1, wide, wide, wide)
        logits_bytes = 2 * rows * width * plan.tp
        if plan.tp > 1:
            gather = Collective(CollectiveKind.ALL_GATHER, logits_bytes, plan.groups("tp"), wide)
            yield "logits_all_gather", gather
        yield "probabilities", Kernel(logits_bytes, 2 * logits_bytes)
        yield "sample", Kernel(2 * logits_bytes, 4 * rows)

    def _attend(self, op: Attend) -> Iterator[Named]:
        batch, types, beams = self._batch, self._types, self._replica.beams
        if batch.prefill_tokens and Phase.PREFILL in op.phases:
            q_len = max(round(batch.prefill_tokens / batch.prompts), 1)
            is_narrow = types.inputs != types.wide and dtype_bits(types.kv) == 8 and op.takes_fp8
            dtype = types.kv if is_narrow else types.wide
            yield "prefill_attention", op.kernel(batch.prompts, q_len, batch.cached + q_len, dtype)
        if batch.decodes and Phase.DECODE in op.phases:
            # A request's beams share the cache of its prompt, as the heads of a group do.
            requests = share(batch.decodes, beams)
            work = op.kernel(requests, 1, max(round(batch.keys / requests), 1), types.wide)
            yield "decode_attention", replace(work, heads=op.heads * beams, kv_dtype=types.kv)

    def _custom(self, name: str, op: Custom) -> Iterator[Named]:
        batch, wide = self._batch, self._types.wide
        if batch.prefill_tokens:
            q_len = max(round(batch.prefill_tokens / batch.prompts), 1)
            yield f"prefill_{name}", op.kernel(batch.prompts, q_len, batch.cached + q_len, wide)
        if batch.decodes:
            keys = max(round(batch.keys / batch.decodes), 1)
            yield f"decode_{name}", op.kernel(batch.decodes, 1, keys, wide)

    def _routed(self, op: Routed) -> Iterator[Named]:
        model, plan, tokens, wide = self._model, self._replica.plan, self._tokens, self._types.wide
        copies = tokens * op.top_k
        rows = busiest_rows(tokens, op.top_k, op.experts, plan.ep, self._replica.imbalance)
        active = woken_experts(rows, op.top_k, op.experts, plan.ep)
        yield "top_k", Kernel(2 * tokens * op.experts, 8 * copies)
        yield from self._all_to_all("dispatch", copies, self._types.inputs)
        for name in ("count_rows", "rank_rows", "expert_offsets"):
            yield name, Kernel(8 * rows, 8 * rows)
        row_bytes = 2 * rows * model.hidden
        yield "sort_rows", Kernel(row_bytes, self._input_bytes(rows * model.hidden))
        each = max(round(rows / active), 1)
        each += min(each - 1, _EXPERT_TILE_ROWS // 2) if active > 1 else 0
        for inner in op.expert.ops(plan.tp, op.name):
            yield from self._lower(inner, each, active)
        yield "sum_rows", Kernel(_SCATTER_PASSES * row_bytes, self.hidden_bytes)
        yield from self._all_to_all("combine", copies, wide)

    def _all_reduce(self, name: str) -> Iterator[Named]:
        plan, backend = self._replica.plan, self._replica.all_reduce_backend
        if plan.tp > 1:
            kind, groups, wide = CollectiveKind.ALL_REDUCE, plan.groups("tp"), self._types.wide
            work = Collective(kind, self.hidden_bytes, groups, wide, backend=backend)
            yield f"{name}_all_reduce", work

    def _all_to_all(self, name: str, rows: int, dtype: str) -> Iterator[Named]:
        plan, backend = self._replica.plan, self._replica.all_to_all_backend
        if plan.ep > 1:
            size_bytes = rows * self._model.hidden * dtype_bits(dtype) // 8
            kind, groups = CollectiveKind.ALL_TO_ALL, plan.groups("ep")
            top_k = self._model.top_k if backend else None
            yield name, Collective(kind, size_bytes, groups, dtype, backend=backend, top_k=top_k)

    def _input_bytes(self, values: int) -> int:
        return values * dtype_bits(self._types.inputs) // 8
