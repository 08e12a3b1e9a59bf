"""Ops with every field spelled out, so that any graph can be stored and read back whole.

{"name": "w.start", "kind": "start", "shape": "bf16[4096,4096]", "opcode": "all-gather-start",
 "collective": {"kind": "all-gather", "buffer_bytes": 33554432, "groups": 0}}
"""

import re
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from pydantic import Field

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.spec import Microseconds
from simulator.formats.graph_file.short import Entry, Names
from simulator.graph import (
    COLLECTIVE_STREAM,
    NOTHING,
    Alias,
    Attention,
    Collective,
    Groups,
    HostCopy,
    Kernel,
    Kind,
    Matmul,
    Op,
    Role,
    Shape,
)
from simulator.graph.builder import GraphBuilder
from simulator.graph.checks import check_work

_WORK_KEYS = {
    Matmul: "matmul",
    Attention: "attention",
    Kernel: "kernel",
    Collective: "collective",
    HostCopy: "host_copy",
}
_PLAIN = (
    "opcode",
    "target",
    "label",
    "aliases",
    "number",
    "calls",
    "trips",
    "stream",
    "sync",
    "hints",
    "slowdown",
    "background",
    "host_waits",
    "role",
)
_ARRAY = re.compile(r"(\w+)\[((?:\d{1,20},?)*+)\](?:\{((?:\d{1,3},?)*+)\})?( on host)?")


class ExactOp(Entry):
    kind: Kind
    shape: Any = None
    matmul: Matmul | None = None
    attention: Attention | None = None
    kernel: Kernel | None = None
    collective: Collective | None = None
    host_copy: HostCopy | None = None
    opcode: str = ""
    target: str = ""
    aliases: tuple[Alias, ...] = ()
    number: int = Field(default=0, ge=0)
    calls: Names = ()
    trips: int | None = Field(default=None, ge=0, le=limits.MAX_TRIPS)
    stream: str = COLLECTIVE_STREAM
    sync: bool = False
    host_time: Microseconds | None = None
    pause: Microseconds = 0.0
    hints: tuple[tuple[str, str], ...] = ()
    slowdown: float = Field(default=1.0, gt=0, le=1e6)
    background: bool = False
    host_waits: bool = False
    role: Role = Role.PLAIN

    def add_to(self, builder: GraphBuilder) -> None:
        works = [work for key in _WORK_KEYS.values() if (work := getattr(self, key))]
        if len(works) > 1 or (self.kind in (Kind.KERNEL, Kind.START) and not works):
            raise InputError(f"a {self.kind} needs one of {', '.join(_WORK_KEYS.values())}.")
        if bool(self.calls) != (self.kind in (Kind.LOOP, Kind.CALL, Kind.CONDITIONAL)):
            raise InputError("loops, calls and conditionals need `calls`, and no other op has any.")
        if self.kind in (Kind.ELEMENT, Kind.DONE) and not self.inputs:
            raise InputError(f"a {self.kind} needs an input.")
        if any(not 0 <= alias.operand < len(self.inputs) for alias in self.aliases):
            raise InputError("an alias names an input that the op lacks.", key=("aliases",))
        for work in works:
            check_work(work, builder.devices)
        builder.add(
            self.name,
            self.kind,
            *self.inputs,
            after=self.after,
            shape=NOTHING if self.shape is None else _read_shape(self.shape),
            work=works[0] if works else None,
            given_us=self.time,
            host_us=self.host_time,
            pause_us=self.pause,
            **{key: getattr(self, key) for key in _PLAIN},
        )


def with_groups(entry: dict[str, Any], table: Sequence[Groups]) -> dict[str, Any]:
    """An entry whose collective has, for its number in the file's table, the groups themselves."""
    collective = entry.get("collective")
    if not isinstance(collective, dict):
        return entry
    collective = _with_own_groups(collective, table)
    if isinstance(others := collective.get("grouped_with"), list):
        collective["grouped_with"] = [_with_own_groups(each, table) for each in others]
    return entry | {"collective": collective}


def _with_own_groups(collective: Any, table: Sequence[Groups]) -> dict[str, Any]:
    number = collective.get("groups") if isinstance(collective, dict) else None
    if type(number) is not int or not 0 <= number < len(table):
        problem = "give the position of an entry in the file's `groups`."
        raise InputError(problem, key=("collective", "groups"))
    return {**collective, "groups": table[number]}


def describe_op(op: Op, ops: Sequence[Op], table: dict[Groups, int]) -> dict[str, Any]:
    """The entry for an op, without the fields that have their default. `table` grows."""
    entry = {
        "name": op.name,
        "kind": str(op.kind),
        "inputs": [ops[position].name for position in op.operands] or None,
        "after": [ops[position].name for position in op.after] or None,
        "shape": None if op.shape == NOTHING else _describe_shape(op.shape),
        "time": None if op.given_us is None else f"{op.given_us!r} us",
        "host_time": None if op.host_us is None else f"{op.host_us!r} us",
        "pause": f"{op.pause_us!r} us" if op.pause_us else None,
    }
    if op.work:
        entry[_WORK_KEYS[type(op.work)]] = _describe(op.work, table)
    for key in _PLAIN:
        if getattr(op, key) != Op._field_defaults[key]:
            entry[key] = _describe(getattr(op, key), table)
    return {key: value for key, value in entry.items() if value is not None}


def _describe(value: Any, table: dict[Groups, int]) -> Any:
    if isinstance(value, Groups):
        return table.setdefault(value, len(table))
    if is_dataclass(value):
        changed = (f.name for f in fields(value) if getattr(value, f.name) != f.default)
        return {name: _describe(getattr(value, name), table) for name in changed}
    if isinstance(value, tuple):
        return [_describe(each, table) for each in value]
    return str(value) if isinstance(value, str) else value


def _describe_shape(shape: Shape) -> Any:
    if shape.is_tuple:
        return [_describe_shape(part) for part in shape.parts]
    layout = "" if shape.layout is None else f"{{{','.join(map(str, shape.layout))}}}"
    return f"{shape.dtype}[{','.join(map(str, shape.dims))}]{layout}{' on host' * shape.on_host}"


def _read_shape(text: Any, depth: int = 0) -> Shape:
    if isinstance(text, list) and depth < limits.MAX_NESTING:
        return Shape.of_parts(*(_read_shape(part, depth + 1) for part in text))
    match = _ARRAY.fullmatch(text) if isinstance(text, str) and len(text) < 200 else None
    if not match:
        raise InputError('write a shape like "bf16[8,4096]", or a list of them.', key=("shape",))
    dims, layout = (tuple(map(int, re.findall(r"\d+", part or ""))) for part in match.group(2, 3))
    return Shape(match[1], dims, (), None if match[3] is None else layout, bool(match[4]))
