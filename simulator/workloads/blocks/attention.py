"""Multi-head and grouped-query attention, over the whole sequence or a sliding window."""

from dataclasses import dataclass

from simulator.base.spec import Count, CountOrZero
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import (
    Attend,
    Elementwise,
    LayerOp,
    Linear,
    Norm,
    Phase,
    Rotary,
    Tag,
    share,
)


@dataclass(frozen=True)
class Attention(Block):
    name = "attention"

    heads: Count
    kv_heads: Count
    head_dim: Count
    v_head_dim: Count
    qk_norm: bool
    causal: bool
    window: CountOrZero = 0
    # A sigmoid of the input, as wide as the heads' results, scales them.
    output_gate: bool = False
    # One projection gives both.
    keys_are_values: bool = False
    # Where given, the queries, and each of so many groups of results, pass through this width.
    query_rank: CountOrZero = 0
    output_rank: CountOrZero = 0
    output_groups: Count = 1

    def ops(self, tp: int) -> list[LayerOp]:
        # With fewer key-value heads than ranks, each is held by several.
        heads, kv_heads = share(self.heads, tp), share(self.kv_heads, tp)
        queries, results = heads * self.head_dim, heads * self.v_head_dim
        rotated = queries + kv_heads * self.head_dim
        qkv = rotated + kv_heads * self.v_head_dim
        direct = (rotated if self.keys_are_values else qkv) + results * self.output_gate
        direct -= queries * bool(self.query_rank)
        low_rank = [
            Linear("attention.compress", self.hidden, self.query_rank, Tag.QKV),
            Linear("attention.q", self.query_rank, queries, Tag.QKV, "column"),
        ]
        return [
            *low_rank * bool(self.query_rank),
            Linear("attention.qkv", self.hidden, direct, Tag.QKV, "column", matrices=3),
            *[Norm("attention.qk-norm", rotated, per_head=True)] * self.qk_norm,
            Rotary("attention.rotate", rotated, phases=Phase.TRAIN),
            # A decode kernel rotates its own token and writes it to the cache.
            Rotary("attention.rotate", qkv, fills_cache=True, phases=Phase.PREFILL),
            *self._attending(heads, kv_heads),
            *[Elementwise("attention.gate", 2 * results, results)] * self.output_gate,
            *self._output(tp, results),
        ]

    def _attending(self, heads: int, kv_heads: int) -> list[LayerOp]:
        shape = heads, kv_heads, self.head_dim, self.v_head_dim
        return [Attend("attention.core", *shape, self.causal, self.window)]

    def _output(self, tp: int, results: int) -> list[LayerOp]:
        if not self.output_rank:
            return [Linear("attention.out", results, self.hidden, Tag.OUT, "row")]
        groups, rank = share(self.output_groups, tp), self.output_rank
        return [
            Linear(
                "attention.narrow", share(results, groups), rank, Tag.OUT, "heads", batch=groups
            ),
            Linear("attention.out", groups * rank, self.hidden, Tag.OUT, "row"),
        ]

    def cached_values(self, tp: int, tokens: float) -> float:
        each = share(self.kv_heads, tp) * (self.head_dim + self.v_head_dim)
        return each * min(self.window or tokens, tokens)
