"""A mixture of experts, with or without shared ones."""

from dataclasses import dataclass, replace

from simulator.base.spec import Count, CountOrZero
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.mlp import Mlp
from simulator.workloads.blocks.ops import (
    LayerOp,
    Linear,
    Phase,
    Tag,
)


@dataclass(frozen=True)
class Routed(LayerOp):
    """Each token goes to `top_k` experts, on whichever ranks, and their results are summed."""

    experts: int
    top_k: int
    expert: Mlp

    @property
    def parameters(self) -> int:
        return self.experts * self.expert.parameters

    @property
    def active_parameters(self) -> int:
        return self.top_k * self.expert.parameters


@dataclass(frozen=True)
class Experts(Block):
    name = "experts"

    experts: Count
    top_k: Count
    expert_ffn: Count
    shared_experts: CountOrZero
    gated_mlp: bool
    shared_ffn: CountOrZero = 0

    def ops(self, tp: int) -> list[LayerOp]:
        expert = Mlp(self.hidden, self.expert_ffn, self.gated_mlp)
        width = self.shared_experts * self.expert_ffn + self.shared_ffn
        shared = replace(expert, ffn=width).ops(tp, "shared") if width else []
        return [
            *(replace(op, phases=Phase.TRAIN) for op in shared),
            Linear("experts.router", self.hidden, self.experts, Tag.POINTWISE, wide=True),
            Routed("experts", self.experts, self.top_k, expert),
            # A server runs them last, so that one all-reduce serves both kinds.
            *(replace(op, phases=Phase.SERVE) for op in shared),
        ]
