"""Multi-head latent attention (MLA), as in DeepSeek-V2 and V3.

Training and prefill expand the latent cache into heads. A decode takes its queries to the cache.
"""

from dataclasses import dataclass, replace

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
class LatentAttention(Block):
    name = "attention"

    heads: Count
    head_dim: Count
    v_head_dim: Count
    rope_head_dim: CountOrZero
    kv_lora_rank: Count
    q_lora_rank: CountOrZero
    causal: bool
    window: CountOrZero = 0

    def ops(self, tp: int) -> list[LayerOp]:
        heads, rank, values = share(self.heads, tp), self.kv_lora_rank, self.v_head_dim
        cached, unrotated = rank + self.rope_head_dim, self.head_dim - self.rope_head_dim
        latent, queries = self.q_lora_rank + cached, heads * self.head_dim
        expand = Linear("attention.kv", rank, heads * (unrotated + values), Tag.QKV, "column")
        core = Attend(
            "attention.core", heads, heads, self.head_dim, values, self.causal, self.window, False
        )

        def absorb(name: str, inputs: int, outputs: int) -> Linear:
            return Linear(name, inputs, outputs, Tag.QKV, "", True, heads, phases=Phase.DECODE)

        return [
            Linear("attention.compress", self.hidden, latent, Tag.QKV),
            Norm("attention.latent-norm", latent),
            Linear("attention.q", self.q_lora_rank or self.hidden, queries, Tag.QKV, "column"),
            replace(expand, phases=~Phase.DECODE, over_cache=True),
            Rotary("attention.rotate", 2 * queries, phases=Phase.TRAIN),
            Rotary("attention.rotate", queries, phases=Phase.PREFILL, over_cache=True),
            replace(core, phases=~Phase.DECODE),
            absorb("absorb-queries", unrotated, rank),
            replace(core, kv_heads=1, head_dim=cached, v_head_dim=rank, phases=Phase.DECODE),
            absorb("absorb-values", rank, values),
            Linear("attention.out", heads * values, self.hidden, Tag.OUT, "row"),
        ]

    def cached_values(self, tp: int, tokens: float) -> float:
        """Every tensor-parallel rank holds the whole of it."""
        return (self.kv_lora_rank + self.rope_head_dim) * min(self.window or tokens, tokens)
