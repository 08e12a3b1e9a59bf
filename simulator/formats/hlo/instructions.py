"""The instructions of one computation, read from text and linked to their operands."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from simulator.base.errors import InputError, unknown
from simulator.formats.hlo.scanning import (
    NAME,
    STRING,
    ScanError,
    integer_list,
    scan_attributes,
    skip_blanks,
    skip_brackets,
    without_comments,
)
from simulator.graph import Shape

# Whether it is the root, name, shape, opcode, what stands in its parentheses, its attributes.
Fields = tuple[str, str, str, str, str, str]

METADATA = re.compile(rf',\s*+metadata=\{{(?:op_name=({STRING}))?((?:[^"{{}}]++|{STRING})*+)\}}')
_PRINTED = re.compile(
    rf"^  (ROOT |)%?({NAME}) = ([^\s(]\S*+|\([^\n]*?\)) ([a-z][\w\-]*+)\(([^()\n]*+)\)(,.*|)$", re.M
)
_START = re.compile(rf"(ROOT\s++|)%?({NAME})\s*+=")
_OPCODE = re.compile(r"([a-zA-Z][\w\-]*+)\s*+(?=\()")
_ELEMENT_TYPE = re.compile(r"\w*+\s*+")
# From JAX 0.11 on, dumps write an element of a tuple as %x#1, and of a nested one as %x#1#2.
_REFERENCE = re.compile(rf"{NAME}(?:#[0-9]{{1,9}}+)*+")
_REFERENCES = re.compile(rf"\s*+(?:%?{_REFERENCE.pattern}\s*+(?:,\s*+|$))*+")
_PRINTED_SHAPE = re.compile(r"\b[a-z]\w*+\[[^\[\]]*+\](?:\s*+\{[^{}]*+\})?|\bb(?=\()")
_EMPTIED_TUPLE = re.compile(r"\([\s,(]*+[\s,()]*\)")
_OP_NAME = re.compile(rf"\bop_name=({STRING})")
# Words, lists and iota groups: nearly every value, and none that needs brackets counted.
_PLAIN_ATTRIBUTE = re.compile(
    r", ([\w\-]++)="
    r'([\w%.\-]++|\{(?:[^{}"]++|\{[^{}"]*+\})*+\}|"[^"\\]*+"|\[[\d,\[\]<=T()]*[\])])(?=, |$)'
)
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)", re.S)
_LITERAL_OPERANDS = ("parameter", "constant")
_KIND_BY_NAME = {"loop": "kLoop", "wrapped": "kLoop", "input": "kInput"}


@dataclass(slots=True, eq=False)
class Instruction:
    name: str
    shape: Shape
    opcode: str
    operands: list["Instruction"]
    # Values are as written, and the dictionary may be shared: never change it.
    attributes: dict[str, str]
    line: int
    label: str = ""
    # A parameter's number or a constant's value.
    literal: str = ""
    after: tuple["Instruction", ...] = ()
    # The body of a fusion that we made, which no text holds.
    fused: "Block | None" = None
    # The name that XLA's scheduler knew it by, if that is another.
    scheduling_name: str = ""

    def numbers(self, key: str) -> list[int]:
        return integer_list(self.attributes.get(key, ""))

    def names(self, key: str) -> list[str]:
        listed = without_comments(self.attributes.get(key, ""))
        return _references(listed.removeprefix("{").removesuffix("}"), listed)

    @property
    def target(self) -> str:
        return self.attributes.get("custom_call_target", "").strip('"')

    @property
    def fusion_kind(self) -> str:
        """As XLA's scheduler saw it: later passes make some kCustom, and leave their names."""
        kind = self.attributes.get("kind", "")
        return _KIND_BY_NAME.get(self.name.partition("_")[0], kind) if kind == "kCustom" else kind

    @property
    def config(self) -> str:
        return self.attributes.get("backend_config", "")


@dataclass(slots=True, eq=False)
class Block:
    """A computation, in an order in which each instruction follows its predecessors."""

    name: str
    instructions: list[Instruction]
    root: Instruction

    def parameters(self) -> list[Instruction]:
        found = [each for each in self.instructions if each.opcode == "parameter"]
        return sorted(found, key=lambda each: int(each.literal))


def printed_fields(text: str, start: int, end: int, count: int) -> list[Fields] | None:
    """The fast way, for `count` lines just as XLA prints them; None if any is not."""
    fields = _PRINTED.findall(text, start, end)
    return fields if len(fields) == count else None


def scan_fields(text: str, at: int) -> Iterator[tuple[int, int, Fields]]:
    """The way for any spelling: each instruction up to the closing brace, with its extent."""
    while not text.startswith("}", at := skip_blanks(text, at)):
        start = _START.match(text, at)
        if not start:
            raise ScanError('expected an instruction, "name = shape opcode(operands)", or "}".', at)
        shape_at = skip_blanks(text, start.end())
        shape_end = _skip_shape(text, shape_at)
        opcode = _OPCODE.match(text, opcode_at := skip_blanks(text, shape_end))
        if not opcode:
            raise ScanError(f'expected a shape and "opcode(" after "{start[2]} =".', opcode_at)
        close = skip_brackets(text, opcode.end())
        end = scan_attributes(text, close)[1]
        inside = text[opcode.end() + 1 : close - 1]
        shape = text[shape_at:shape_end]
        yield at, end, (start[1], start[2], shape, opcode[1], inside, text[close:end])
        at = end


def _skip_shape(text: str, at: int) -> int:
    """A shape may be left out, and "b(" opens a buffer's."""
    if _OPCODE.match(text, at) and not text.startswith("b(", at):
        return at
    element_type = _ELEMENT_TYPE.match(text, at)
    assert element_type
    if not text.startswith(("[", "("), element_type.end()):
        return at
    end = skip_brackets(text, element_type.end())
    layout = skip_blanks(text, end)
    return skip_brackets(text, layout) if text.startswith("{", layout) else end


def operand_names(opcode: str, inside: str) -> list[str]:
    if opcode in _LITERAL_OPERANDS:
        return []
    plain = without_comments(inside)
    if "[" in plain or "(" in plain:
        plain = _EMPTIED_TUPLE.sub("", _PRINTED_SHAPE.sub("", plain))
    return _references(plain, inside)


def _references(text: str, written: str) -> list[str]:
    if not _REFERENCES.fullmatch(text):
        shown = " ".join(written.split())[:80]
        raise InputError(f'cannot read "{shown}" as names of ops, such as "%a, %b#1".')
    return _REFERENCE.findall(text)


def read_attributes(text: str) -> tuple[dict[str, str], str, str]:
    """An instruction's attributes, less its metadata; the op_name and scheduling_name in that."""
    metadata = METADATA.search(text)
    if not metadata:
        head, key, config = text.partition(", backend_config=")
        if not key or head.count('"') % 2:
            return _attributes(text), "", ""
        return _attributes(head) | _attributes(key + config), "", ""
    label = metadata[1] or (match[1] if (match := _OP_NAME.search(metadata[2])) else "")
    attributes = _attributes(text[: metadata.start()])
    if metadata.end() < len(text):
        # Backend configs are long, stand last and repeat, so they are looked up by themselves.
        attributes = attributes | _attributes(text[metadata.end() :])
    return (
        attributes,
        unquote(label),
        metadata[2].partition('scheduling_name="')[2].partition('"')[0],
    )


@lru_cache(maxsize=4096)
def _attributes(text: str) -> dict[str, str]:
    pieces = _PLAIN_ATTRIBUTE.split(text)
    plain = dict(zip(pieces[1::3], pieces[2::3], strict=True))
    if len(plain) == len(pieces) // 3 and not any(pieces[::3]):
        return plain
    attributes, end = scan_attributes(text)
    if skip_blanks(text, end) < len(text):
        raise InputError(f'expected ", key=value" at "{text[end : end + 40].strip()}".')
    return attributes


def unquote(text: str) -> str:
    """A string's content, with C escapes undone."""
    text = text[1:-1] if text.startswith('"') else text
    if "\\" not in text:
        return text
    return _ESCAPE.sub(_unescape, text.encode(errors="replace")).decode(errors="replace")


def _unescape(escape: re.Match[bytes]) -> bytes:
    if len(escape[1]) == 3:
        return bytes([int(escape[1], 8)])
    return {b"n": b"\n", b"t": b"\t", b"r": b"\r"}.get(escape[1], escape[1])


def add_element(named: dict[str, Instruction], name: str, line: int) -> Instruction:
    """The get-tuple-element that `x#1` stands for, made once. A KeyError if x is not yet known."""
    whole = named[name.partition("#")[0]]
    for index in name.split("#")[1:]:
        parts, own = whole.shape.parts, f"{whole.name}#{index}"
        if own not in named:
            if int(index) >= len(parts):
                raise InputError(f'"{whole.name}" is no tuple with an element {index}.', line=line)
            shape, attributes = parts[int(index)], {"index": index}
            named[own] = Instruction(own, shape, "get-tuple-element", [whole], attributes, line)
        whole = named[own]
    return whole


def link_late(
    named: dict[str, Instruction],
    late: list[tuple[Instruction, list[str]]],
    source: str,
    unprinted: dict[str, int] | None = None,
) -> list[Instruction]:
    """Link the instructions that name later ones, and put all in an order that can run.

    If `unprinted` is given, it takes the control predecessors that are defined nowhere.
    """

    def find(name: str, line: int) -> Instruction:
        try:
            return add_element(named, name, line)
        except KeyError as missing:
            known = named if len(named) < 2000 else ()
            advice = "Define it in the same computation."
            raise InputError(
                unknown("operand", missing.args[0], known, advice), source, line
            ) from None

    for instruction, names in late:
        controls = instruction.names("control-predecessors")
        if unprinted is not None:
            for name in controls:
                if name.partition("#")[0] not in named:
                    unprinted.setdefault(name, instruction.line)
            controls = [name for name in controls if name.partition("#")[0] in named]
        instruction.operands = [find(name, instruction.line) for name in names]
        instruction.after = tuple(find(name, instruction.line) for name in controls)
    return topological(list(named.values()), source)


def topological(instructions: list[Instruction], source: str) -> list[Instruction]:
    """The given order, but with each predecessor moved up before its first successor."""
    placed: dict[Instruction, None] = {}
    for first in instructions:
        path = {first: iter((*first.operands, *first.after))}
        stack = [first]
        while stack:
            waiting = next((each for each in path[stack[-1]] if each not in placed), None)
            if waiting is None:
                placed[stack.pop()] = None
            elif waiting in path:
                names = [each.name for each in stack[stack.index(waiting) :]]
                shown = names if len(names) <= 8 else [*names[:7], "…"]
                cycle = " → ".join([*shown, waiting.name])
                problem = f"a cycle, in which each op waits for the next: {cycle}. Remove an edge."
                raise InputError(problem, source, waiting.line)
            else:
                path[waiting] = iter((*waiting.operands, *waiting.after))
                stack.append(waiting)
    return list(placed)
