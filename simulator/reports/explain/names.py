"""What to call an op: its user's own name, without what tracing and compiling added.

jit(step)/transpose(jvp(Model))/layers_7/checkpoint/mlp/dot  →  Model/layers_*/mlp/dot
"""

import re
from functools import lru_cache

from simulator.base.units import format_bytes
from simulator.graph import Attention, Collective, HostCopy, Matmul, Op
from simulator.hardware.cluster import Cluster

FORWARD, BACKWARD = "forward", "backward"

_LAYER = re.compile(
    r"(?<![a-z])((?:layer|block)s?[_./ '\[\]-]{0,3}|h[._])(\d{1,9})(?!\d)", re.IGNORECASE
)
_BACKWARD = re.compile(r"transpose\(|(?<![a-z])(backward|bwd)(?![a-z])", re.IGNORECASE)
_TRANSFORM = re.compile(r"\b(?:transpose|jvp|vmap)\(([^()]*)\)")
_PLUMBING = re.compile(r"p?jit\(.*\)|shard_map|while|body|cond|closed_call|checkpoint|remat2?|")
_SERIAL = re.compile(r"(\.(\d+|clone|start|done))+$")


@lru_cache(maxsize=4096)
def plain(label: str) -> str:
    """A label that its like in every layer shares."""
    # An op that was merged from several lists their labels, as "a;b" or "(a:b)".
    label = label.partition(";")[0]
    if label.startswith("(") and ":" in label:
        label = label.lstrip("(").partition(":")[0]
    while (inner := _TRANSFORM.sub(r"\1", label)) != label:
        label = inner
    scopes = [scope for scope in label.split("/") if not _PLUMBING.fullmatch(scope)]
    label = "/".join(scopes).replace("rematted_computation", "recompute")
    return without_serial(_LAYER.sub(r"\1*", label))


def without_serial(name: str) -> str:
    return _SERIAL.sub("", name)


def name_of(op: Op) -> str:
    return plain(op.label) or plain(op.name) or op.name


@lru_cache(maxsize=4096)
def layer_number(label: str) -> int | None:
    match = _LAYER.search(label)
    return int(match[2]) if match else None


def is_backward(op: Op) -> bool:
    if isinstance(op.work, Attention) and op.work.backward:
        return True
    return bool(_BACKWARD.search(op.label))


def kind_of(op: Op) -> str:
    """What it does, in a word or two."""
    match op.work:
        case Collective(kind=kind):
            return str(kind)
        case HostCopy(to_host=to_host):
            return "copy to host" if to_host else "copy from host"
        case Matmul():
            return "matmul"
        case Attention(backward=backward):
            return "attention backward" if backward else "attention"
    return (op.target if op.opcode == "custom-call" else op.opcode) or "kernel"


def work_of(op: Op) -> str:
    """Its kind and size, which two compiles of one program agree on, whatever they call it."""
    match op.work:
        case Matmul(m=m, n=n, k=k, batch=batch, lhs_dtype=dtype):
            sides = " × ".join(map(str, [batch] * (batch > 1) + [max(m, n), min(m, n), k]))
            return f"matmul {sides} {dtype}"
        case Collective() | HostCopy():
            return f"{kind_of(op)} {format_bytes(size_of(op))}"
    return kind_of(op)


def size_of(op: Op) -> int:
    if isinstance(op.work, Collective):
        return sum(each.buffer_bytes for each in op.work.members)
    return op.work.size_bytes if isinstance(op.work, HostCopy) else 0


def route_of(op: Op, cluster: Cluster) -> str:
    """Whom a transfer joins, and over what: "8 GPUs, nvlink"."""
    if not isinstance(op.work, Collective):
        return "host" if isinstance(op.work, HostCopy) else op.stream
    return " + ".join(
        dict.fromkeys(
            f"{'pairs' if groups.are_pairs else f'{groups.size:,} GPUs'}, "
            + cluster.slowest_link(groups).name
            for groups in (each.groups for each in op.work.members)
        )
    )


def idle_name(is_trace: bool) -> str:
    """A trace does not say what an idle GPU waited for, unless that was the host."""
    return "otherwise idle" if is_trace else "waiting for other ranks"


def program_name(is_trace: bool) -> str:
    """What runs a program of its own."""
    return "rank" if is_trace else "stage"


def clipped(text: str, most: int = 44) -> str:
    """The end of a long name, which is its telling part."""
    return text if len(text) <= most else "…" + text[1 - most :]
