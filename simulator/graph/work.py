"""What an op asks of the machine: all that a cost model needs to price it.

Work is hashable, so the many like ops of a model are priced once.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

from simulator.graph.groups import Groups, joined
from simulator.graph.shapes import dtype_bits


@dataclass(frozen=True, slots=True)
class Matmul:
    """`batch` products of an m × k by a k × n matrix."""

    m: int
    n: int
    k: int
    batch: int = 1
    lhs_dtype: str = "bf16"
    rhs_dtype: str = "bf16"
    out_dtype: str = "bf16"
    # What it moves beyond its two inputs and its result: a bias, or a sum that it adds to.
    extra_bytes: int = 0
    # Scales for each block of a low-precision input, rather than one for the tensor.
    block_scaled: bool = False
    # A convolution, given as the matmul with the same FLOPs.
    convolution: bool = False
    # The batch is experts' ragged rows in one grouped kernel; m is an expert's mean rows.
    grouped: bool = False
    # How often a convolution's m × k matrix repeats each element of the image that it stands for.
    im2col_repeats: float = 1.0
    # A ragged dot that XLA runs as a dense one, on an input that is mostly zeros.
    masked: bool = False

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def moved_bytes(self) -> int:
        bits = (
            int(self.m * self.k / self.im2col_repeats) * dtype_bits(self.lhs_dtype)
            + self.k * self.n * dtype_bits(self.rhs_dtype)
            + self.m * self.n * dtype_bits(self.out_dtype)
        )
        return self.batch * bits // 8 + self.extra_bytes


@dataclass(frozen=True, slots=True)
class Attention:
    """One fused attention kernel, without the projections around it."""

    batch: int
    heads: int
    kv_heads: int
    q_len: int
    kv_len: int
    head_dim: int
    v_head_dim: int
    causal: bool = True
    backward: bool = False
    dtype: str = "bf16"
    kv_dtype: str = "bf16"
    # The keys that a query may see under a sliding window; 0 for all.
    window: int = 0
    # The kernel's family where it is known: cudnn, flash1, flash2, flash3.
    backend: str = ""

    @property
    def flops(self) -> int:
        """Of the scores that the mask leaves. Backward computes five products to forward's two."""
        seen = min(self.window or self.kv_len, self.kv_len)
        scores = float(self.q_len * seen)
        if self.causal:
            # Queries sit at the end of the keys; the earliest of them see fewer than `seen`.
            short = max(seen - max(self.kv_len - self.q_len, 0), 0)
            scores -= short * (short - 1) / 2
        qk, v = self.head_dim, self.v_head_dim
        width = 3 * qk + 2 * v if self.backward else qk + v
        return round(2 * self.batch * self.heads * scores * width)

    @property
    def moved_bytes(self) -> int:
        query_bits = self.heads * self.q_len * dtype_bits(self.dtype)
        key_bits = self.kv_heads * self.kv_len * dtype_bits(self.kv_dtype)
        passes = 2 if self.backward else 1
        return (
            passes * self.batch * (query_bits + key_bits) * (self.head_dim + self.v_head_dim) // 8
        )


@dataclass(frozen=True, slots=True)
class Read:
    """One operand of a fusion, as XLA's roofline sees it."""

    size_bytes: int
    element_bytes: float
    # How often each element is read: under 1 for a slice, over 1 for a broadcast.
    uses: float


@dataclass(frozen=True, slots=True)
class FusionDetail:
    """What a fusion does beyond its totals. The first five are what XLA's roofline needs."""

    reads: tuple[Read, ...]
    # In XLA's own weights, where an add counts 3.
    weighted_flops: float
    threads: int
    coalesced: bool = True
    # What XLA counts as written beyond the kernel's own: the rest of a scatter's result.
    extra_written_bytes: int = 0
    # Its divisions and transcendental functions, which take many instructions each.
    slow_flops: int = 0
    # The elements that it reads or writes far from their neighbours.
    strided_elements: int = 0
    # A scatter's updates of under 32 bits, each of which is a loop of compare-and-swap.
    narrow_atomics: int = 0
    # In a Triton kernel, a thread's share of the rows that its reductions keep, as a softmax's.
    held_elements: int = 0


@dataclass(frozen=True, slots=True)
class Kernel:
    """Any other kernel: a fusion, a copy, a sort, a custom call."""

    read_bytes: int = 0
    written_bytes: int = 0
    flops: int = 0
    fusion: FusionDetail | None = None
    # Nothing is known of it but its operands and results, so any price is a guess.
    opaque: bool = False
    # If given, its FLOPs are matmuls of this type on the tensor cores, as in a Pallas kernel.
    tensor_dtype: str = ""

    @property
    def moved_bytes(self) -> int:
        return self.read_bytes + self.written_bytes


class CollectiveKind(StrEnum):
    ALL_REDUCE = "all-reduce"
    ALL_GATHER = "all-gather"
    REDUCE_SCATTER = "reduce-scatter"
    ALL_TO_ALL = "all-to-all"
    RAGGED_ALL_TO_ALL = "ragged-all-to-all"
    PERMUTE = "collective-permute"
    BROADCAST = "collective-broadcast"
    REDUCE = "collective-reduce"
    SEND = "send"
    RECV = "recv"

    @property
    def has_root(self) -> bool:
        """One rank sends the whole buffer, or gets it."""
        return self in (CollectiveKind.BROADCAST, CollectiveKind.REDUCE)

    @property
    def is_pairwise(self) -> bool:
        return self in (CollectiveKind.PERMUTE, CollectiveKind.SEND, CollectiveKind.RECV)


@dataclass(frozen=True, slots=True)
class Collective:
    kind: CollectiveKind
    # As nccl-tests counts it: an all-gather's result, a reduce-scatter's input, else one rank's.
    buffer_bytes: int
    groups: Groups
    dtype: str = "bf16"
    # Pairs up the ends of a transfer that lie in different computations or programs.
    channel: str = ""
    # Of several arrays, XLA sizes a permute or a reduction's kernel by the first. None if one.
    first_operand_bytes: int | None = None
    # The implementation where it is not plain NCCL: trtllm, deepep.
    backend: str = ""
    # The copies of each token in the buffer, which DeepEP merges on their way. None if unknown.
    top_k: int | None = None
    # Further collectives of the same launch, which run after this one.
    grouped_with: tuple["Collective", ...] = ()

    @property
    def members(self) -> tuple["Collective", ...]:
        """Each collective of the launch by itself."""
        return (
            (replace(self, grouped_with=()), *self.grouped_with) if self.grouped_with else (self,)
        )

    @property
    def meets(self) -> Groups:
        """The ranks that wait for each other, in any collective of the launch."""
        return joined(tuple(m.groups for m in self.members)) if self.grouped_with else self.groups

    @property
    def group_size(self) -> int:
        return self.groups.size

    @property
    def operand_bytes(self) -> int:
        gathers = self.kind is CollectiveKind.ALL_GATHER
        return self.buffer_bytes // self.group_size if gathers else self.buffer_bytes

    @property
    def result_bytes(self) -> int:
        scatters = self.kind is CollectiveKind.REDUCE_SCATTER
        return self.buffer_bytes // self.group_size if scatters else self.buffer_bytes


@dataclass(frozen=True, slots=True)
class HostCopy:
    """A copy between the GPU's memory and the host's."""

    size_bytes: int
    to_host: bool


Work = Matmul | Attention | Kernel | Collective | HostCopy
