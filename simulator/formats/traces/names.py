"""What the name of a kernel, or of a framework's collective, tells of it."""

import re
from functools import lru_cache

from simulator.formats.traces.recording import Communication
from simulator.graph import CollectiveKind as Kind
from simulator.graph.recorded import Part

# The first that a name holds, without its case and its separators. A rooted collective moves
# as much through its root as the one that it is listed with.
_KINDS = (
    ("allreduce", Kind.ALL_REDUCE),
    ("psumscatter", Kind.REDUCE_SCATTER),
    *((name, Kind.ALL_REDUCE) for name in ("psum", "pmax", "pmin")),
    ("barrier", Kind.ALL_REDUCE),
    ("reducescatter", Kind.REDUCE_SCATTER),
    ("alltoall", Kind.ALL_TO_ALL),
    ("gather", Kind.ALL_GATHER),
    ("scatter", Kind.REDUCE_SCATTER),
    ("broadcast", Kind.BROADCAST),
    ("reduce", Kind.BROADCAST),
    ("sendrecv", Kind.PERMUTE),
    ("permute", Kind.PERMUTE),
    ("send", Kind.SEND),
    ("recv", Kind.RECV),
)
_NCCL = re.compile(r"(?:nccl|rccl|msccl)\w*Kernel|rccl_main_kernel", re.IGNORECASE)
# The all-to-alls of DeepEP in its versions, of HybridEP and of TensorRT-LLM.
_EXPERTS = re.compile(
    r"(?:deep_?ep|hybrid_ep|internode|intranode)(?:_ll)?::(?:\w+::)*(?:hybrid_)?"
    r"(?:dispatch|combine)(?:_unordered)?(?:_impl|_kernel)?$|moeA2A(?:Dispatch|Combine)Kernel"
)
# Those of vLLM, SGLang, TensorRT-LLM, XLA and PyTorch's symmetric memory, which bypass NCCL.
_OWN_ALL_REDUCE = re.compile(
    r"cross_device_reduce_\dstage|(?:one|two)_?shot_?all_?reduce|multimem_all_reduce"
    r"|allreduce_fusion_kernel|AllReduceKernelImpl",
    re.IGNORECASE,
)
_OWN_OTHER = re.compile(r"multimem_all_gather|RaggedAllToAllKernel")
# Transformer Engine's, for tensor parallelism beside a matmul.
_USERBUFFERS = re.compile(r"userbuffers_fp16_sum_inplace_gpu_[a-z]{2}(_rs|_ag)?")
_USERBUFFERS_KINDS = {"_rs": Kind.REDUCE_SCATTER, "_ag": Kind.ALL_GATHER, None: Kind.ALL_REDUCE}
_SIGNAL = re.compile(
    r"(?:deep_?ep|hybrid_ep|internode|intranode|symmetric_memory)(?:_ll)?::(?:\w+::)*"
    r"(?:notify_dispatch|cached_notify|barrier|device_sync)|kuserbuffers_pu|nvshmem"
    r"|barrier_on_stream_kernel|MultiGpuBarrier"
)
# As CUPTI names them, and as Nsight Systems does.
_COPY = re.compile(r"Mem(cpy|set)|\[CUDA mem(cpy|set)")
_MATH = re.compile(
    r"gemm|cutlass|xmma|nvjet|matmul|conv(?!ert)|[wd]grad|fprop|flash|fmha|Cijk_", re.IGNORECASE
)


def collective_kind(name: str) -> Kind | None:
    plain = re.sub("[^a-z]", "", name.lower())
    return next((kind for part, kind in _KINDS if part in plain), None)


@lru_cache(maxsize=4096)
def communication_in(kernel: str) -> Communication | None:
    """What a kernel that communicates is, as far as its name says. None for any other."""
    # Inductor names a kernel after the ops around it.
    if kernel.startswith("triton_"):
        return None
    if _OWN_ALL_REDUCE.search(kernel[:200]):
        return Communication(Kind.ALL_REDUCE, backend="trtllm")
    function = _function(kernel)
    if _EXPERTS.search(function):
        return Communication(Kind.ALL_TO_ALL, backend="deepep")
    if match := _USERBUFFERS.search(function):
        return Communication(_USERBUFFERS_KINDS[match[1]])
    if _OWN_OTHER.search(function):
        return Communication(collective_kind(function) or Kind.ALL_TO_ALL)
    if _NCCL.search(kernel[:200]):
        return Communication(collective_kind(kernel.partition("(")[0]) or Kind.ALL_REDUCE)
    return None


@lru_cache(maxsize=4096)
def part_by_name(kernel: str) -> Part:
    """Of one that is no collective. A kernel that only signals to other ranks communicates too."""
    if _COPY.match(kernel):
        return Part.COPY
    return Part.COMMUNICATION if _SIGNAL.search(_function(kernel)) else Part.COMPUTE


def _function(kernel: str) -> str:
    """Without its arguments, whose types may name anything."""
    return re.split("[<(]", kernel[:400].replace("(anonymous namespace)::", ""), maxsplit=1)[0]


@lru_cache(maxsize=4096)
def is_math_bound(kernel: str) -> bool:
    return bool(_MATH.search(kernel))


@lru_cache(maxsize=4096)
def short_name(kernel: str) -> str:
    """void at::native::reduce_kernel<512, 1>(at::native::ReduceOp) → reduce_kernel."""
    plain = kernel.replace("(anonymous namespace)::", "").removeprefix("void ")
    # CUTLASS launches every kernel through one template, whose argument is the real name.
    plain = re.sub(r"^cutlass::\w+<", "", plain)
    return re.split(r"[<>(]", plain, maxsplit=1)[0].rpartition("::")[2].strip()[:80] or "kernel"
