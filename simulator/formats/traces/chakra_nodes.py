"""Chakra's execution trace on the wire: a GlobalMetadata, then Nodes, each after its length.

Field numbers are those of MLCommons' et_def.proto. docs/traces.md says why its library is not used.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import lru_cache
from itertools import starmap

from simulator.formats import wire
from simulator.graph import CollectiveKind

SCHEMA_VERSION = "0.0.4"
# After the prefix of the ranks' files, the name of the file of communicator groups.
GROUPS_SUFFIX = ".comm_groups.json"


class NodeType(IntEnum):
    METADATA = 1
    MEM_LOAD = 2
    MEM_STORE = 3
    COMP = 4
    SEND = 5
    RECV = 6
    COLLECTIVE = 7


COMM_TYPES = {
    CollectiveKind.ALL_REDUCE: 0,
    CollectiveKind.REDUCE: 1,
    CollectiveKind.ALL_GATHER: 2,
    CollectiveKind.BROADCAST: 5,
    CollectiveKind.ALL_TO_ALL: 6,
    CollectiveKind.REDUCE_SCATTER: 7,
}
# Gather, scatter, reduce-scatter-block and barrier read as the kind that they are like.
KINDS = {number: kind for kind, number in COMM_TYPES.items()} | {
    3: CollectiveKind.ALL_GATHER,
    4: CollectiveKind.REDUCE_SCATTER,
    8: CollectiveKind.REDUCE_SCATTER,
    9: CollectiveKind.ALL_REDUCE,
}

_INT32, _INT64, _UINT32, _UINT64, _BOOL, _STRING = 7, 9, 11, 13, 27, 29
# The type in which ASTRA-sim's feeder looks for each attribute that we write.
_ATTRIBUTE_FIELDS = {
    **dict.fromkeys(["comm_src", "comm_dst", "comm_tag"], _INT32),
    **dict.fromkeys(["comm_type", "comm_size", "num_ops", "stream"], _INT64),
    "tensor_size": _UINT64,
    "is_cpu_op": _BOOL,
    "pg_name": _STRING,
}


@dataclass(slots=True)
class Node:
    id: int
    name: str
    type: int
    data_deps: list[int]
    duration_us: int = 0
    attributes: Mapping[str, int | str] = field(default_factory=dict)
    ctrl_deps: list[int] = field(default_factory=list)
    start_us: int = 0
    # The values of its inputs and of its outputs, as PyTorch prints them.
    values: str = ""

    def number(self, name: str) -> int | None:
        value = self.attributes.get(name)
        return value if isinstance(value, int) and value < 1 << 62 else None


def decode_nodes(data: bytes) -> list[Node]:
    messages = wire.sized_messages(data[1:] if data.startswith(b"\0") else data)
    if not data.startswith(b"\0"):
        next(messages, None)
    return list(map(_node, messages))


def _node(message: wire.Message) -> Node:
    return Node(
        message.number(1),
        message.text(2),
        message.number(3),
        message.repeated(5),
        message.number(7),
        dict(_decode_attribute(bytes(each)) for each in message.bodies.get(10, ())),
        message.repeated(4),
        message.number(6),
        " ".join(each.text(1) for side in (8, 9) for each in message.messages(side)),
    )


@lru_cache(maxsize=4096)
def _decode_attribute(data: bytes) -> tuple[str, int | str]:
    attribute = wire.Message(memoryview(data))
    for kind in (_INT64, _UINT64, _BOOL, _INT32, _UINT32):
        if kind in attribute.numbers:
            return attribute.text(1), attribute.number(kind)
    return attribute.text(1), attribute.text(_STRING)


def encode_nodes(nodes: Iterable[Node]) -> bytes:
    parts = [wire.sized(wire.encode(1, SCHEMA_VERSION))]
    for node in nodes:
        fields = [wire.encode(1, node.id), wire.encode(2, node.name), wire.encode(3, node.type)]
        fields += [wire.encode(5, each) for each in node.data_deps]
        fields.append(wire.encode(7, node.duration_us))
        fields += starmap(_encode_attribute, node.attributes.items())
        parts.append(wire.sized(b"".join(fields)))
    return b"".join(parts)


@lru_cache(maxsize=4096)
def _encode_attribute(name: str, value: int | str) -> bytes:
    return wire.encode(10, wire.encode(1, name) + wire.encode(_ATTRIBUTE_FIELDS[name], value))
