"""The ops that a block is written in: one token's forward pass on one tensor-parallel rank.

Training lowers each to forward and backward kernels, a server to its fused kernels, and an encoder
to PyTorch's. Widths count values.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Flag, StrEnum, auto
from typing import Literal

from simulator.graph import Attention


class Phase(Flag):
    TRAIN = auto()
    PREFILL = auto()
    DECODE = auto()
    SERVE = PREFILL | DECODE
    ALL = TRAIN | SERVE


class Tag(StrEnum):
    """What a recomputation policy knows an op by, as with JAX's `checkpoint_name`."""

    QKV = "qkv"
    ATTENTION = "attention"
    OUT = "out"
    UP = "up"
    DOWN = "down"
    # Norms, activations and the like. A policy that recomputes these keeps only the layer's input
    # and the results of the ops that it saves.
    POINTWISE = "pointwise"


@dataclass(frozen=True)
class LayerOp:
    name: str
    _: KW_ONLY
    phases: Phase = Phase.ALL
    # In a prefill, it runs over the cached tokens too.
    over_cache: bool = False

    @property
    def parameters(self) -> int:
        return 0

    @property
    def active_parameters(self) -> int:
        return self.parameters

    def flops(self, seq_len: int) -> int:
        """For a whole sequence."""
        return 2 * seq_len * self.active_parameters


@dataclass(frozen=True)
class Linear(LayerOp):
    inputs: int
    outputs: int
    tag: Tag
    # How its weights are split over tensor-parallel ranks. Without, each holds them whole.
    split: Literal["", "column", "row"] = ""
    # It stays at 16 bits in a quantised model.
    wide: bool = False
    # So many separate products.
    batch: int = 1

    @property
    def parameters(self) -> int:
        return self.batch * self.inputs * self.outputs


@dataclass(frozen=True)
class InputNorm(LayerOp):
    """Of the residual stream, before a block."""


@dataclass(frozen=True)
class Residual(LayerOp):
    """Adds a block's result to the residual stream."""


@dataclass(frozen=True)
class Norm(LayerOp):
    width: int
    # It follows a column-parallel layer, so sequence parallelism does not shorten it.
    per_head: bool = False


@dataclass(frozen=True)
class Activation(LayerOp):
    width: int
    gated: bool


@dataclass(frozen=True)
class Rotary(LayerOp):
    """Without rotary embeddings, the same pass lays the heads out for the kernel."""

    width: int
    # It writes in the cache's type.
    fills_cache: bool = False


@dataclass(frozen=True)
class Attend(LayerOp):
    heads: int
    kv_heads: int
    head_dim: int
    v_head_dim: int
    causal: bool = True
    # The keys that a query sees; 0 for all.
    window: int = 0
    # A prefill runs in the cache's type, if that is FP8.
    takes_fp8: bool = True

    def kernel(self, batch: int, q_len: int, kv_len: int, dtype: str = "bf16") -> Attention:
        shape = self.heads, self.kv_heads, q_len, kv_len, self.head_dim, self.v_head_dim
        return Attention(batch, *shape, self.causal, False, dtype, dtype, self.window)

    def flops(self, seq_len: int) -> int:
        return self.kernel(1, seq_len, seq_len).flops


def share(width: int, ranks: int) -> int:
    """The largest part of a width that is split over ranks."""
    return -(-width // ranks)
