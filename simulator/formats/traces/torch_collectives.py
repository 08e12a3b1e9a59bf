"""A collective's kind, size and group, from what PyTorch's versions record of it.

New ones put them on the kernel, older ones on `record_param_comms`, and the oldest give only
the input's shape on an `nccl:all_reduce` range.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from simulator.base import limits
from simulator.formats.traces import values
from simulator.formats.traces.names import collective_kind, is_math_bound
from simulator.formats.traces.recording import Communication
from simulator.graph import CollectiveKind

# The first that a type's name holds, in C++'s spelling or ScalarType's.
_ELEMENT_BYTES = (
    *(("float8", 1), ("bfloat16", 2), ("half", 2), ("double", 8), ("float", 4), ("long", 8)),
    *(("short", 2), ("int8", 1), ("int64", 8), ("int", 4), ("char", 1), ("byte", 1), ("bool", 1)),
)
# An operator that is a collective and nothing else, such as symm_mem::one_shot_all_reduce.
_OPERATOR = re.compile(
    r"(?!.*(copy|matmul|gemm|norm))\w+::\w*(all_?(reduce|gather|to_?all)|reduce_?scatter)"
)
_BACKEND_RANGE = re.compile(r"[nrx]ccl:\w")
# What PyTorch itself runs within a collective, to prepare or check its tensors.
_LOCAL = re.compile(r"at::native|checkForNaN|^triton_")


def recorded_as_collective(
    events: Sequence[tuple[str, Mapping[str, Any]]], operator: str
) -> Communication | None:
    """For a kernel of any name. `events` are it and the innermost range around its launch."""
    kernel = events[0][0]
    for name, args in events:
        if "Collective name" in args:
            kind = collective_kind(str(args["Collective name"]))
        elif _BACKEND_RANGE.match(name) or (name == operator and _OPERATOR.match(name)):
            kind = collective_kind(name)
        else:
            continue
        is_local = _LOCAL.search(kernel) or is_math_bound(kernel) or args.get("Group size") == 1
        if kind and not is_local:
            return Communication(CollectiveKind.PERMUTE if kind.is_pairwise else kind)
    return None


def describe(
    named: Communication,
    events: Sequence[tuple[str, Mapping[str, Any]]],
    groups: Mapping[str, tuple[int, ...]],
    rank: int,
) -> Communication:
    """`events` are the names and arguments of the kernel, then of the ranges around its launch."""
    for _, args in events:
        if "Collective name" in args:
            return _from_parameters(named, args, groups, rank)
    for name, args in events:
        if name.startswith("nccl:"):
            kind = collective_kind(name) or named.kind
            kind = CollectiveKind.PERMUTE if kind.is_pairwise else kind
            return named._replace(kind=kind, input_bytes=_first_input_bytes(args))
    return named


def _from_parameters(
    named: Communication, args: Mapping[str, Any], groups: Mapping[str, tuple[int, ...]], rank: int
) -> Communication:
    kind = collective_kind(str(args["Collective name"])) or named.kind
    group = str(args.get("Process Group Name", ""))
    ranks = values.ranks(args.get("Process Group Ranks")) or groups.get(group) or _block(args, rank)
    side = "Out" if kind is CollectiveKind.RECV else "In"
    elements, width = values.count(args.get(f"{side} msg nelems")), _width(args.get("dtype"))
    peer = values.count(args.get("Src Rank" if kind is CollectiveKind.RECV else "Dst Rank"))
    if peer is not None and ranks:
        peer = ranks[peer] if peer < len(ranks) else None
    if kind.is_pairwise and peer is None:
        kind = CollectiveKind.PERMUTE
    size_bytes = elements * width if elements and width else None
    return Communication(kind, size_bytes, ranks, group, peer, named.backend)


def _block(args: Mapping[str, Any], rank: int) -> tuple[int, ...]:
    """A group whose ranks are not listed: evenly spaced where that is said, else neighbours."""
    size, stride = (
        values.count(args.get("Group size")),
        values.count(args.get("Global rank stride")),
    )
    if not size or size > limits.MAX_RANKS:
        return ()
    start = values.count(args.get("Global rank start"))
    if start is None or not stride:
        start, stride = rank // size * size, 1
    return tuple(range(start, start + size * stride, stride))


def _first_input_bytes(args: Mapping[str, Any]) -> int | None:
    shapes, types = values.sequence(args.get("Input Dims")), values.sequence(args.get("Input type"))
    if not shapes or not types or not (width := _width(types[0])):
        return None
    dims = [values.count(dim) or 0 for dim in values.sequence(shapes[0])[:16]]
    size_bytes = math.prod(dims) * width
    return size_bytes if 0 < size_bytes < 1 << 60 else None


def _width(dtype: Any) -> int | None:
    name = str(dtype).lower()
    return next((width for part, width in _ELEMENT_BYTES if part in name), None)
