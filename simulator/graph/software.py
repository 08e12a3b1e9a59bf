"""What software runs a graph, and what each op is for there.

A graph holds plain work. From these two, `hardware` tells how much longer that work takes in a real
job, and what the host spends on launching it.
"""

from enum import StrEnum
from typing import NamedTuple

# A collective that overlaps its matmul goes in this many chunks, as in Transformer Engine.
OVERLAP_CHUNKS = 4
# The hint that holds how many sequences a server's host prepares.
SEQUENCES = "sequences"
# The hint that holds how many kernels an op stands for, each of which the host launches.
LAUNCHES = "launches"


class Launcher(StrEnum):
    RUNTIME = "runtime"  # a compiler's own, as XLA's or TensorRT's
    PYTHON = "python"
    TORCH_CPP = "torch-cpp"  # PyTorch's dispatcher, without Python between two kernels
    CUDA_GRAPH = "cuda-graph"


class Software(NamedTuple):
    # A training framework's `stack`, or "serving" or "encoder". A compiled module has none.
    stack: str = ""
    launcher: Launcher = Launcher.RUNTIME


class Role(StrEnum):
    PLAIN = ""
    # Norms, activations, residuals and the loss, with the bytes of one fused kernel.
    POINTWISE = "pointwise"
    # Such an op as PyTorch's separate kernels: those that stream whole vectors, and those that
    # index each value by itself, whose FLOPs count the values.
    UNFUSED = "unfused"
    STRIDED = "strided"
    CAST = "cast"
    # The softmax and dropout of an attention that is not fused.
    SCORES = "scores"
    # Choosing each token's experts, and sorting the tokens by expert.
    TOP_K = "top-k"
    PERMUTE = "permute"
    OPTIMIZER = "optimizer"
    # Of a collective that overlaps a matmul: the chunk that the matmul depends on or ends with,
    # the other chunks, or all of one that is independent of it.
    EDGE_CHUNK = "edge-chunk"
    INNER_CHUNKS = "inner-chunks"
    BULK_OVERLAP = "bulk-overlap"
    # The host works before these: between two steps, and on each of a server's sequences.
    STEP_START = "step-start"
    BATCHING = "batching"
    # Part of a layer that one C++ call launches.
    FUSED_LAYER = "fused-layer"
