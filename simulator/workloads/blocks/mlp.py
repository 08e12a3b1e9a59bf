"""A dense MLP, plain or gated."""

from dataclasses import dataclass

from simulator.base.spec import Count
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import (
    Activation,
    LayerOp,
    Linear,
    Tag,
    share,
)


@dataclass(frozen=True)
class Mlp(Block):
    name = "mlp"

    ffn: Count
    gated_mlp: bool

    def ops(self, tp: int, name: str = "mlp") -> list[LayerOp]:
        """A gated MLP's two first matrices run as one."""
        width, count = share(self.ffn, tp), 1 + self.gated_mlp
        return [
            Linear(f"{name}.up", self.hidden, width * count, Tag.UP, "column", matrices=count),
            Activation(f"{name}.activation", width, self.gated_mlp),
            Linear(f"{name}.down", width, self.hidden, Tag.DOWN, "row"),
        ]
