"""Latent attention over the keys that an indexer chooses, as in DeepSeek-V3.2 and GLM-5."""

from dataclasses import dataclass, replace

from simulator.base.spec import Count
from simulator.workloads.blocks.latent_attention import LatentAttention
from simulator.workloads.blocks.ops import Attend, Index, LayerOp, Linear, Tag


def indexer(inputs: int, heads: int, head_dim: int, compression: int = 1) -> list[LayerOp]:
    """Every tensor-parallel rank runs the whole of it."""
    return [
        Linear("attention.index-q", inputs, heads * head_dim, Tag.QKV),
        Index("attention.index", heads, head_dim, compression),
    ]


@dataclass(frozen=True)
class SparseAttention(LatentAttention):
    unmeasured = "sparse attention"

    index_top_k: Count = 2048
    index_heads: Count = 64
    index_head_dim: Count = 128

    def ops(self, tp: int) -> list[LayerOp]:
        first, *others = (
            replace(op, compression=1, chosen=self.index_top_k) if isinstance(op, Attend) else op
            for op in super().ops(tp)
        )
        heads, width = self.index_heads, self.index_head_dim
        keys = Linear("attention.index-k", self.hidden, width + heads, Tag.QKV)
        return [first, keys, *indexer(self.q_lora_rank or self.hidden, heads, width), *others]

    def cached_values(self, tp: int, tokens: float) -> float:
        return super().cached_values(tp, tokens) + self.index_head_dim * tokens
