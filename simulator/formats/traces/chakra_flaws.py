"""What a Chakra trace leaves unsaid or says wrongly, and what is made of it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from simulator.base.errors import InputError
from simulator.formats.traces.chakra_nodes import BARRIER, IS_IDLE, KINDS, Node, NodeType
from simulator.formats.traces.names import collective_kind

# No GPU does more than this in a µs.
_FLOPS_IN_A_US, _BYTES_IN_A_US = 2 * 10**9, 8 * 10**6
_SIZES = "comm_size", "tensor_size", "num_ops"

_DANGLING = "Dependencies on an id that no other node has are left out"
_PRICED = "Among timed nodes, those with work but no time are priced by the cost model"
_NO_KIND = "Collectives with no known `comm_type` are taken for all-reduces"
_NO_SIZE = "Nodes with neither a time nor a size cost only their latency"


def times_kernels(nodes: Sequence[Node]) -> bool:
    """A generated trace may give work in place of times."""
    return any(
        n.duration_us for n in nodes if n.type == NodeType.COMP and not n.number("is_cpu_op")
    )


def is_timed(node: Node, has_times: bool) -> bool:
    """Where kernels have times, 0 is under 1 µs, unless the work could never be done in that."""
    is_small = (node.number("num_ops") or 0) <= _FLOPS_IN_A_US
    is_small &= (node.number("tensor_size") or 0) <= _BYTES_IN_A_US
    return bool(node.duration_us) or (node.type == NodeType.COMP and has_times and is_small)


def flaws_of(nodes: Sequence[Node], is_recorded: bool) -> dict[str, list[str]]:
    """The names of the nodes with each flaw. Call it before their dependencies are resolved."""
    ids, has_times = {node.id for node in nodes}, times_kernels(nodes)
    found: dict[str, list[str]] = defaultdict(list)
    for node in nodes:
        if node.type == NodeType.COLLECTIVE and _lacks_kind(node, is_recorded):
            found[_NO_KIND].append(node.name)
        # PyTorch's converter leaves edges to the nodes that it drops, and times every kernel.
        for flaw in () if is_recorded else _generated_flaws(node, ids, has_times):
            found[flaw].append(node.name)
    return found


def _lacks_kind(node: Node, is_recorded: bool) -> bool:
    if node.number("is_cpu_op") or node.number("comm_type") in KINDS or collective_kind(node.name):
        return False
    if "comm_type" in node.attributes and not node.duration_us and not is_recorded:
        given = node.attributes["comm_type"]
        raise InputError(
            f'"{node.name[:60]}" has no time, and its comm_type {given!r:.20} '
            f"is none of Chakra's, which are 0 to {max(KINDS)}. Correct it."
        )
    return True


def _generated_flaws(node: Node, ids: set[int], has_times: bool) -> Iterator[str]:
    if any(each not in ids or each == node.id for each in node.data_deps + node.ctrl_deps):
        yield _DANGLING
    is_work = NodeType.MEM_LOAD <= node.type <= NodeType.COLLECTIVE
    if not is_work or node.number("is_cpu_op") or node.number(IS_IDLE) or is_timed(node, has_times):
        return
    # A barrier has no size, and a recv takes that of its send.
    needs_size = node.type != NodeType.RECV and node.number("comm_type") != BARRIER
    if node.type == NodeType.COMP and has_times:
        yield _PRICED
    elif needs_size and all(node.number(key) is None for key in _SIZES):
        yield _NO_SIZE
