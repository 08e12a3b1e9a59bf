"""Gated linear attention: Gated DeltaNet, Kimi's delta attention and lightning attention."""

from dataclasses import dataclass

from simulator.base.spec import Count, CountOrZero
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import Elementwise, LayerOp, Linear, Scan, Tag, share

_CHUNK_TOKENS = 64


@dataclass(frozen=True)
class LinearAttention(Block):
    name = "linear-attention"
    unmeasured = "linear attention"

    key_heads: Count
    value_heads: Count
    key_dim: Count = 128
    value_dim: Count = 128
    convolution: bool = True
    # Where given, the output's gate and a decay for each channel pass through this width.
    gate_rank: CountOrZero = 0

    def ops(self, tp: int) -> list[LayerOp]:
        key_heads, heads, rank = (
            share(self.key_heads, tp),
            share(self.value_heads, tp),
            self.gate_rank,
        )
        values = heads * self.value_dim
        qkv = 2 * key_heads * self.key_dim + values
        gates = 2 * heads + (2 * rank if rank else values)
        name = self.name
        return [
            Linear(f"{name}.in", self.hidden, qkv + gates, Tag.QKV, "column"),
            *[Linear(f"{name}.gates", rank, values, Tag.QKV, "heads", batch=2)] * bool(rank),
            *[Elementwise(f"{name}.convolution", qkv, qkv)] * self.convolution,
            Scan(f"{name}.scan", heads, key_heads, self.key_dim, self.value_dim, _CHUNK_TOKENS),
            Elementwise(f"{name}.gate", 2 * values, values),
            Linear(f"{name}.out", values, self.hidden, Tag.OUT, "row"),
        ]
