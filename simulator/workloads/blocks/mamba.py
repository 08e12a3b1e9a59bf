"""A Mamba-2 mixer (Dao and Gu, arXiv 2405.21060)."""

from dataclasses import dataclass

from simulator.base.spec import Count
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import Elementwise, LayerOp, Linear, Scan, Tag, share


@dataclass(frozen=True)
class Mamba(Block):
    name = "mamba"
    unmeasured = "Mamba layers"

    mamba_heads: Count
    mamba_head_dim: Count = 64
    state_size: Count = 128
    groups: Count = 1
    chunk: Count = 128

    def ops(self, tp: int) -> list[LayerOp]:
        heads, groups = share(self.mamba_heads, tp), share(self.groups, tp)
        inner = heads * self.mamba_head_dim
        convolved = inner + 2 * groups * self.state_size
        return [
            Linear("mamba.in", self.hidden, convolved + inner + heads, Tag.QKV, "column"),
            Elementwise("mamba.convolution", convolved, convolved),
            Scan("mamba.scan", heads, groups, self.state_size, self.mamba_head_dim, self.chunk),
            Elementwise("mamba.gate", 2 * inner, inner),
            Linear("mamba.out", inner, self.hidden, Tag.OUT, "row"),
        ]
