"""Chakra's execution trace on the wire: a GlobalMetadata, then Nodes, each after its length.

Fields are those of MLCommons' et_def.proto. They are declared here, since `mlc-chakra` 1.0.0
installs about 100 packages, JupyterLab among them.
"""

import io
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from google.protobuf import proto
from google.protobuf.message import DecodeError

from simulator.base.errors import InputError
from simulator.formats.protos import Message, bytes_of, message_class, text_of
from simulator.graph import CollectiveKind

SCHEMA_VERSION = b"0.0.4"
# After the prefix of the ranks' files, the name of the file of communicator groups.
GROUPS_SUFFIX = ".comm_groups.json"
# Our own attribute, on a compute node that only holds the GPU for as long as it stood idle.
IS_IDLE = "lhsim_idle"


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
BARRIER = 9
# Gather, scatter, reduce-scatter-block and barrier read as the kind that they are like.
KINDS = {number: kind for kind, number in COMM_TYPES.items()} | {
    3: CollectiveKind.ALL_GATHER,
    4: CollectiveKind.REDUCE_SCATTER,
    8: CollectiveKind.REDUCE_SCATTER,
    BARRIER: CollectiveKind.ALL_REDUCE,
}

_METADATA = "GlobalMetadata { bytes version = 1 }"
_NODE = """
Node {
  uint64 id = 1; bytes name = 2; uint64 type = 3;
  repeated uint64 ctrl_deps = 4; repeated uint64 data_deps = 5;
  uint64 start_time_micros = 6; uint64 duration_micros = 7;
  IOInfo inputs = 8; IOInfo outputs = 9; repeated Attribute attr = 10
}
IOInfo { bytes values = 1 }
Attribute {
  bytes name = 1; int32 int32_val = 7; int64 int64_val = 9; uint32 uint32_val = 11;
  uint64 uint64_val = 13; bool bool_val = 27; bytes string_val = 29; BoolList bool_list = 28
}
BoolList { repeated bool values = 1 }
"""
# The type in which ASTRA-sim's feeder looks for each attribute that we write.
_ATTRIBUTE_FIELDS = {
    **dict.fromkeys(["comm_src", "comm_dst", "comm_tag"], "int32_val"),
    **dict.fromkeys(["comm_type", "comm_size", "num_ops", "stream", "rf_id"], "int64_val"),
    "tensor_size": "uint64_val",
    **dict.fromkeys(["is_cpu_op", IS_IDLE], "bool_val"),
    "pg_name": "string_val",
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
        return value if isinstance(value, int) and 0 <= value < 1 << 62 else None


def decode_nodes(data: bytes) -> list[Node]:
    stream, nodes = io.BytesIO(data), []
    try:
        proto.parse_length_prefixed(message_class(_METADATA), stream)
        while (message := proto.parse_length_prefixed(message_class(_NODE), stream)) is not None:
            # Each byte of a hole in the file would pass for a node.
            if not message.ByteSize():
                raise DecodeError
            nodes.append(_node(message))
    except (DecodeError, ValueError, OverflowError):
        raise InputError("not a Chakra execution trace, or truncated. Copy it again.") from None
    return nodes


def _node(message: Message) -> Node:
    return Node(
        message.id,
        text_of(message.name),
        message.type,
        list(message.data_deps),
        message.duration_micros,
        {text_of(each.name): _value(each) for each in message.attr},
        list(message.ctrl_deps),
        message.start_time_micros,
        text_of(message.inputs.values + b" " + message.outputs.values),
    )


def _value(attribute: Message) -> int | str:
    if flags := attribute.bool_list.values:
        return "".join("01"[flag] for flag in flags)
    numbers = (value for _, value in attribute.ListFields() if isinstance(value, int))
    return next(numbers, text_of(attribute.string_val))


def encode_nodes(nodes: Iterable[Node]) -> bytes:
    stream = io.BytesIO()
    proto.serialize_length_prefixed(message_class(_METADATA)(version=SCHEMA_VERSION), stream)
    for node in nodes:
        try:
            proto.serialize_length_prefixed(_message(node), stream)
        except ValueError:
            raise InputError(f'"{node.name[:60]}" is too large for Chakra to count.') from None
    return stream.getvalue()


def _message(node: Node) -> Message:
    message = message_class(_NODE)(id=node.id, name=bytes_of(node.name), type=node.type)
    message.data_deps.extend(node.data_deps)
    message.duration_micros = node.duration_us
    if node.start_us:
        message.start_time_micros = node.start_us
    for name, value in node.attributes.items():
        held = bytes_of(value) if isinstance(value, str) else value
        setattr(message.attr.add(name=name.encode()), _ATTRIBUTE_FIELDS[name], held)
    return message
