"""Multi-head and grouped-query attention, over the whole sequence or a sliding window."""

from dataclasses import dataclass

from simulator.base.spec import Count, CountOrZero
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import (
    Attend,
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

    def ops(self, tp: int) -> list[LayerOp]:
        # With fewer key-value heads than ranks, each is held by several.
        heads, kv_heads = share(self.heads, tp), share(self.kv_heads, tp)
        rotated = (heads + kv_heads) * self.head_dim
        qkv = rotated + kv_heads * self.v_head_dim
        shape = heads, kv_heads, self.head_dim, self.v_head_dim
        return [
            Linear("attention.qkv", self.hidden, qkv, Tag.QKV, "column"),
            *[Norm("attention.qk-norm", rotated, per_head=True)] * self.qk_norm,
            Rotary("attention.rotate", rotated, phases=Phase.TRAIN),
            # A decode kernel rotates its own token and writes it to the cache.
            Rotary("attention.rotate", qkv, fills_cache=True, phases=Phase.PREFILL),
            Attend("attention.core", *shape, self.causal, self.window),
            Linear("attention.out", heads * self.v_head_dim, self.hidden, Tag.OUT, "row"),
        ]

    def cached_values(self, tp: int, tokens: float) -> float:
        each = share(self.kv_heads, tp) * (self.head_dim + self.v_head_dim)
        return each * min(self.window or tokens, tokens)
