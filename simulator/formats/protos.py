"""Protobuf messages, of which each reader declares the fields that it needs:

    Profile { repeated Cost costs = 1 }
    Cost { bytes name = 1; double cost_us = 2 }

A field that is only ever read as text needs no number. Profilers write names that are not UTF-8,
so binary formats declare their strings as bytes.
"""

import re
from functools import cache
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike

# Its class is made at run time, so its fields have no static types.
Message = Any
_FIELD = re.compile(r"(repeated )?(\w+) (\w+)(?: = (\d+))?")


@cache
def message_class(schema: str) -> Message:
    """That of the schema's first message. Its pool is its own, so no name clashes with JAX's."""
    from google.protobuf import descriptor_pb2, message_factory

    file, spec = (
        descriptor_pb2.FileDescriptorProto(name="lhsim"),
        descriptor_pb2.FieldDescriptorProto,
    )
    for title, body in re.findall(r"(\w+) \{(.*?)\}", schema, re.DOTALL):
        fields = file.message_type.add(name=title).field
        for place, (repeated, kind, name, number) in enumerate(_FIELD.findall(body), 1):
            field = fields.add(name=name, number=int(number or place))
            field.label = spec.LABEL_REPEATED if repeated else spec.LABEL_OPTIONAL
            if kind.islower():
                field.type = spec.Type.Value(f"TYPE_{kind.upper()}")
            else:
                field.type, field.type_name = spec.TYPE_MESSAGE, kind
    return message_factory.GetMessages([file])[file.message_type[0].name]


def parse_binary(schema: str, data: bytes, path: PathLike, problem: str) -> Message:
    from google.protobuf.message import DecodeError

    try:
        return message_class(schema).FromString(data)
    except DecodeError:
        raise InputError(problem, path) from None


def parse_text(schema: str, text: str, path: PathLike, advice: str, whole: bool) -> Message:
    """If the schema is `whole`, a field that it lacks is an error."""
    from google.protobuf import text_format

    try:
        return text_format.Merge(text, message_class(schema)(), allow_unknown_field=not whole)
    except text_format.ParseError as error:
        # Its message begins with the place, and may quote the whole line.
        problem = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))[:200].rstrip(".")
        line = error.GetLine()
        raise InputError(f"not a valid text proto: {problem}. {advice}", path, line) from None
    except RecursionError:
        raise InputError(f"its braces nest too deep. {advice}", path) from None


def text_of(string: bytes) -> str:
    return string.decode(errors="replace")


def bytes_of(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
