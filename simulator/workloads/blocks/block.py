"""What a block is: a shape, and the ops that follow from it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from simulator.base.spec import Count
from simulator.workloads.blocks.ops import InputNorm, LayerOp, Phase, Residual, Scan


@dataclass(frozen=True)
class Block:
    """One residual branch of a layer. A field defaults to the model's key of the same name."""

    # What the names of its ops begin with.
    name: ClassVar[str]
    # What to call it, if none of the runs that lhsim was checked on has it.
    unmeasured: ClassVar[str] = ""

    hidden: Count

    def ops(self, tp: int) -> list[LayerOp]:
        """On one of `tp` tensor-parallel ranks, in running order."""
        raise NotImplementedError

    def cached_values(self, tp: int, tokens: float) -> float:
        """What that rank keeps between steps, for one sequence of so many tokens."""
        return 0

    def state_bytes(self, tp: int) -> int:
        """What it keeps for a sequence of any length."""
        return sum(op.state_bytes for op in self.ops(tp) if isinstance(op, Scan))

    @property
    def parameters(self) -> int:
        return sum(op.parameters for op in self._whole())

    @property
    def active_parameters(self) -> int:
        """Those that one token meets."""
        return sum(op.active_parameters for op in self._whole())

    def flops(self, seq_len: int) -> int:
        """Of one sequence's forward pass."""
        return sum(op.flops(seq_len) for op in self._whole())

    def _whole(self) -> Iterator[LayerOp]:
        return (op for op in self.ops(1) if Phase.TRAIN in op.phases)


Layer = tuple[Block, ...]


def layer_ops(layer: Iterable[Block], tp: int, phases: Phase) -> Iterator[LayerOp]:
    for block in layer:
        yield InputNorm(f"{block.name}.norm")
        yield from (op for op in block.ops(tp) if op.phases & phases)
        yield Residual(f"{block.name}.residual")
