"""The ops that a block is written in: one token's forward pass on one tensor-parallel rank.

Training lowers each to forward and backward kernels, a server to its fused kernels, and an encoder
to PyTorch's. Widths count values.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Flag, StrEnum, auto
from typing import Literal

from simulator.graph import Attention, Kernel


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
    # By "heads", its input is split already, and nothing is exchanged.
    split: Literal["", "column", "row", "heads"] = ""
    # It stays at 16 bits in a quantised model.
    wide: bool = False
    # So many separate products.
    batch: int = 1
    # Those that a checkpoint holds apart, and that run as one where the framework joins them.
    matrices: int = 1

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
class Elementwise(LayerOp):
    """Any other pass over a token's values, such as a gate or a short convolution."""

    inputs: int
    outputs: int


@dataclass(frozen=True)
class Custom(LayerOp):
    """A kernel of which no time has been measured, so that its price counts as a guess."""

    def kernel(self, batch: int, q_len: int, kv_len: int, dtype: str = "bf16") -> Kernel:
        raise NotImplementedError

    def flops(self, seq_len: int) -> int:
        return self.kernel(1, seq_len, seq_len).flops


@dataclass(frozen=True)
class Scan(Custom):
    """A recurrence over a state of `key_dim` × `value_dim` a head. Inside a chunk it runs as
    attention does, and each chunk's state goes through memory in FP32."""

    heads: int
    key_heads: int
    key_dim: int
    value_dim: int
    chunk: int

    @property
    def state_bytes(self) -> int:
        return 4 * self.heads * self.key_dim * self.value_dim

    def kernel(self, batch: int, q_len: int, kv_len: int, dtype: str = "bf16") -> Kernel:
        tokens, chunk = batch * q_len, min(self.chunk, q_len)
        values, keys = self.heads * self.value_dim, self.key_heads * self.key_dim
        states = batch * share(q_len, chunk) * self.state_bytes
        flops = 2 * tokens * (chunk * (keys + values) + 2 * values * self.key_dim)
        read, written = 2 * tokens * (2 * keys + values) + states, 2 * tokens * values + states
        return Kernel(read, written, flops, opaque=True, tensor_dtype=dtype)


@dataclass(frozen=True)
class Index(Custom):
    """Scores every key for each query, by a few cheap heads, and chooses the best."""

    heads: int
    head_dim: int
    compression: int = 1

    def kernel(self, batch: int, q_len: int, kv_len: int, dtype: str = "bf16") -> Kernel:
        scores = round(batch * q_len * mean_keys(q_len, kv_len, self.compression))
        values = batch * (q_len * self.heads + share(kv_len, self.compression)) * self.head_dim
        flops = 2 * scores * self.heads * self.head_dim
        return Kernel(2 * values + 4 * scores, 4 * scores, flops, opaque=True, tensor_dtype=dtype)


def mean_keys(q_len: int, kv_len: int, compression: int = 1, most: int = 0) -> float:
    """That the last `q_len` tokens see under a causal mask, if none sees more than `most`."""
    first, last = (kv_len - q_len) / compression, kv_len / compression
    cap = min(max(most or last, first), last)
    rising = (cap - first) / (last - first)
    return rising * (first + cap) / 2 + (1 - rising) * min(most or last, last)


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
    # Beside its window, a query sees one key for so many tokens, and of those at most `chosen`.
    compression: int = 0
    chosen: int = 0

    def kernel(self, batch: int, q_len: int, kv_len: int, dtype: str = "bf16") -> Attention:
        causal, window = self.causal, self.window
        if self.compression:
            near = mean_keys(q_len, kv_len, 1, window) if window else 0
            far = mean_keys(q_len, kv_len, self.compression, self.chosen)
            kv_len, causal, window = max(round(near + far), 1), False, 0
        shape = self.heads, self.kv_heads, q_len, kv_len, self.head_dim, self.v_head_dim
        return Attention(batch, *shape, causal, False, dtype, dtype, window)

    def flops(self, seq_len: int) -> int:
        return self.kernel(1, seq_len, seq_len).flops


def share(width: int, ranks: int) -> int:
    """The largest part of a width that is split over ranks."""
    return -(-width // ranks)
