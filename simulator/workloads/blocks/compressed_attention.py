"""Attention over a sliding window and over pooled earlier tokens, as in DeepSeek-V4."""

from dataclasses import dataclass

from simulator.base.spec import Count, CountOrZero
from simulator.workloads.blocks.attention import Attention
from simulator.workloads.blocks.ops import Attend, Elementwise, LayerOp, Linear, Tag, share
from simulator.workloads.blocks.sparse_attention import indexer


@dataclass(frozen=True)
class CompressedAttention(Attention):
    unmeasured = "compressed attention"

    # The tokens that are pooled into one key; 0 for the window alone.
    compression: CountOrZero = 128
    # Where given, an indexer chooses so many of those keys, and neighbouring pools overlap.
    index_top_k: CountOrZero = 0
    index_heads: Count = 64
    index_head_dim: Count = 128

    def _attending(self, heads: int, kv_heads: int) -> list[LayerOp]:
        if not self.compression:
            return super()._attending(heads, kv_heads)
        chosen = self.index_top_k
        # Each pooled key is a sum of values under softmax weights.
        pooled = 2 * (2 if chosen else 1) * (self.head_dim + self.index_head_dim * bool(chosen))
        index = self.index_heads, self.index_head_dim, self.compression
        shape = heads, kv_heads, self.head_dim, self.v_head_dim, self.causal, self.window
        return [
            Linear("attention.pool", self.hidden, pooled, Tag.QKV),
            Elementwise("attention.pool-sum", pooled, share(pooled, self.compression)),
            *indexer(self.query_rank or self.hidden, *index) * bool(chosen),
            Attend("attention.core", *shape, compression=self.compression, chosen=chosen),
        ]

    def cached_values(self, tp: int, tokens: float) -> float:
        each = share(self.kv_heads, tp) * (
            self.head_dim + self.v_head_dim * (not self.keys_are_values)
        )
        pools = tokens / self.compression if self.compression else 0
        near = min(self.window or tokens * (not pools), tokens)
        return each * (near + pools) + pools * self.index_head_dim * bool(self.index_top_k)
