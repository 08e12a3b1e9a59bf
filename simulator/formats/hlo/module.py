"""A module's text, cut into computations. Each is parsed when it is first asked for."""

import re
from collections.abc import Hashable, Sequence
from itertools import count
from typing import NamedTuple

from simulator.base import limits
from simulator.base.errors import InputError, unknown
from simulator.formats.hlo import vocabulary
from simulator.formats.hlo.implied_shapes import implied_shape
from simulator.formats.hlo.instructions import (
    METADATA,
    Block,
    Fields,
    Instruction,
    add_element,
    link_late,
    operand_names,
    printed_fields,
    read_attributes,
    scan_fields,
)
from simulator.formats.hlo.scanning import (
    NAME,
    ScanError,
    scan_attributes,
    skip_blanks,
    skip_brackets,
    without_comments,
)
from simulator.formats.hlo.shapes import ShapeTable

_HEADER = re.compile(r"HloModule\s++%?([^\s,]++)")
_FRAME_TABLE = re.compile(
    r"(?:FileNames|FunctionNames|FileLocations|StackFrames)\b(?:\s*+\d++ [^\n]*+)*+"
)
_PRINTED_OPENING = re.compile(rf"(ENTRY |)%?({NAME}) (?:\([^\n{{]*+)?\{{(?=\n)")
_OPENING = re.compile(rf"(ENTRY\s++|)%?({NAME})")
_RESULT = re.compile(r"\w++\[[^\]]*+\](?:\{[\d,\s]*+(?::[^}]*+)?\})?")
_UNLIKE_PRINTED = re.compile(rf"\n(?!  (?:ROOT )?%?{NAME} = )")
_DEFINITION = re.compile(r" = [(\s]*+(?:\)|[a-z]\w*+\[)")
_NAMES = re.compile(r"(%[\w.\-]++)")
_CALLEE = re.compile(rf"(?:to_apply|calls)=%({NAME})")
_NUMBER = re.compile(r"\s*[0-9]{1,9}\s*")
# Only people write these, and each costs a search of the text.
_MAX_INLINE = 1000
_TOO_MANY_OPS = f"the module is over the limit of {limits.MAX_OPS:,} ops."
_TRUNCATED = "The module is truncated: copy or dump it again."


class Span(NamedTuple):
    """What lies between a computation's braces."""

    start: int
    end: int
    line: int
    # The number of instructions if each has a line to itself, else None.
    printed_lines: int | None


class Module:
    def __init__(self, text: str, source: str) -> None:
        self.text = text
        self.source = source
        self.name = "module"
        self.attributes: dict[str, str] = {}
        self.header_end = 0
        self.entry = ""
        self.spans: dict[str, Span] = {}
        self.shapes = ShapeTable()
        self.entry_is_assumed = False
        # Words of the computations read so far, each with the first line that it stands on.
        self.unknown_opcodes: dict[str, int] = {}
        # Control predecessors that a compact dump names and does not define.
        self.unprinted_elements: dict[str, int] = {}
        self.unknown_attributes: dict[str, int] = {}
        self._blocks: dict[str, Block] = {}
        self._counted = (0, 1)
        self._scanned_ops = 0
        self._inline_names: dict[str, str] = {}
        try:
            self._cut()
        except ScanError as error:
            raise self._located(error) from None

    def block(self, name: str, caller: Instruction | None = None) -> Block:
        if name not in self._blocks:
            self._blocks[name] = self._parse(name, self._span(name, caller))
        return self._blocks[name]

    def callee(self, caller: Instruction, key: str) -> Block:
        return caller.fused or self.block(self.callee_name(caller, key), caller)

    def callee_name(self, caller: Instruction, key: str) -> str:
        value = caller.attributes.get(key, "")
        name = self._inline(value, caller) if "=" in value else value.strip("%{} ")
        if not name:
            raise self.error(f'"{caller.name}" lacks its "{key}=" computation.', caller)
        return name

    def check_callee(self, caller: Instruction, key: str) -> None:
        self._span(self.callee_name(caller, key), caller)

    def _inline(self, body: str, caller: Instruction) -> str:
        """A name for a computation that stands in its caller's attribute."""
        if body not in self._inline_names:
            at = self.text.find(body)
            if at < 0 or len(self._inline_names) >= _MAX_INLINE:
                raise self.error(f'give the computation in "{caller.name}" a name.', caller)
            name = self._inline_names[body] = f"{caller.name}:{len(self._inline_names)}"
            self.spans[name] = Span(at + 1, at + len(body) - 1, self.line_at(at), None)
        return self._inline_names[body]

    def structure(self, name: str, caller: Instruction, depth: int = 0) -> Hashable:
        """A key that computations share if they differ only in their names and metadata."""
        span = self._span(name, caller)
        text = METADATA.sub("", self.text[span.start : span.end])
        pieces = _NAMES.split(text)
        first_use: dict[str, int] = {}
        wiring = tuple(map(first_use.setdefault, pieces[1::2], count()))
        callees = _CALLEE.findall(text) if "y=%" in text or "s=%" in text else ()
        if callees and (depth > 1 or len(callees) > 16):
            return name
        inner = tuple(self.structure(callee, caller, depth + 1) for callee in callees)
        return "%".join(pieces[::2]), wiring, inner

    def error(self, problem: str, instruction: Instruction | None = None) -> InputError:
        return InputError(problem, self.source, instruction.line if instruction else 1)

    def line_at(self, offset: int) -> int:
        """Cheap for offsets that come in order."""
        known, line = self._counted if self._counted[0] <= offset else (0, 1)
        self._counted = (offset, line + self.text.count("\n", known, offset))
        return self._counted[1]

    def _span(self, name: str, caller: Instruction | None) -> Span:
        if name not in self.spans:
            known = self.spans if len(self.spans) < 2000 else ()
            raise self.error(unknown("computation", name, known, "Define it."), caller)
        return self.spans[name]

    def _located(self, error: ScanError) -> InputError:
        end = len(self.text.rstrip())
        on_last_line = self.text.find("\n", error.offset, end) < 0
        if error.offset >= end or (on_last_line and not self.text.endswith("}", 0, end)):
            problem = f"the text ends in the middle of the module. {_TRUNCATED}"
            return InputError(problem, self.source, self.line_at(end))
        return InputError(error.problem, self.source, self.line_at(error.offset))

    def _cut(self) -> None:
        text = self.text
        at = skip_blanks(text, 0)
        if header := _HEADER.match(text, at):
            self.name = header[1]
            self.attributes, at = scan_attributes(text, header.end())
            self.header_end = at
            for key in self.attributes:
                if key not in vocabulary.MODULE_ATTRIBUTES:
                    self.unknown_attributes[key] = self.line_at(header.start())
        if text.count(" = ") > limits.MAX_OPS:
            raise InputError(_TOO_MANY_OPS, self.source, 1)
        while (at := skip_blanks(text, at)) < len(text):
            if text[at] in "FS" and (table := _FRAME_TABLE.match(text, at)):
                at = table.end()
                continue
            span = self._cut_computation(at)
            at = span.end + 1
            if not text.startswith("\n\n%", at):
                attributes, at = scan_attributes(text, at)
                for key in attributes.keys() - {"execution_thread"}:
                    self.unknown_attributes[key] = self.line_at(span.end)
        # XLA then takes the last computation. But it prints an ENTRY, and a header like this.
        if not self.entry and self.spans and not self.attributes:
            self.entry, self.entry_is_assumed = next(reversed(self.spans)), True
        if not self.entry:
            problem = f"the text ends with no ENTRY computation. {_TRUNCATED}"
            raise InputError(problem, self.source, self.line_at(len(text.rstrip())))

    def _cut_computation(self, at: int) -> Span:
        text = self.text
        opening = _PRINTED_OPENING.match(text, at)
        start = opening.end() if opening else self._skip_signature(at)
        opening = opening or _OPENING.match(text, at)
        assert opening
        if opening[2] in self.spans:
            raise ScanError(f'two computations are named "{opening[2]}". Rename one.', at)
        if opening[1] and self.entry:
            raise ScanError("a second ENTRY computation. A file holds one module.", at)
        self.entry = opening[2] if opening[1] else self.entry
        line = self.line_at(start)
        span = self._printed_span(start, line)
        if span is None:
            end = start
            for first, last, _ in scan_fields(text, start):
                end, self._scanned_ops = last, self._scanned_ops + 1
                if self._scanned_ops > limits.MAX_OPS:
                    raise ScanError(_TOO_MANY_OPS, first)
            span = Span(start, skip_blanks(text, end), line, None)
        self.spans[opening[2]] = span
        return span

    def _skip_signature(self, at: int) -> int:
        text = self.text
        opening = _OPENING.match(text, at)
        brace = skip_blanks(text, opening.end()) if opening else at
        if opening and opening[2] == "HloModule" and self.spans:
            raise ScanError("a second module starts here. A file holds one module.", at)
        if opening and text.startswith("(", brace):
            brace = skip_blanks(text, skip_brackets(text, brace))
            if text.startswith("->", brace):
                brace = skip_blanks(text, brace + 2)
                if text.startswith("(", brace):
                    brace = skip_brackets(text, brace)
                elif result := _RESULT.match(text, brace):
                    brace = result.end()
                brace = skip_blanks(text, brace)
        if not opening or not text.startswith("{", brace):
            raise ScanError('expected a computation, such as "ENTRY main { … }".', brace)
        return brace + 1

    def _printed_span(self, start: int, line: int) -> Span | None:
        """Find the closing brace without parsing, if the lines are as XLA prints them."""
        text = self.text
        stop = _UNLIKE_PRINTED.search(text, start) if text.startswith("\n", start) else None
        if not stop or not text.startswith("}", end := stop.end()):
            return None
        lines = text.count("\n", start, end) - 1
        if text.count(" = ", start, end) != lines != len(_DEFINITION.findall(text, start, end)):
            return None
        self._counted = (end, line + lines + 1)
        return Span(start, end, line, lines)

    def _fields(self, span: Span) -> tuple[list[Fields], Sequence[int]]:
        if span.printed_lines and (
            fields := printed_fields(self.text, span.start, span.end, span.printed_lines)
        ):
            return fields, range(span.line + 1, span.line + 1 + len(fields))
        self._counted = (span.start, span.line)
        try:
            found = list(scan_fields(self.text, span.start))
        except ScanError as error:
            raise InputError(error.problem, self.source, self.line_at(error.offset)) from None
        return [fields for _, _, fields in found], [self.line_at(at) for at, _, _ in found]

    def _parse(self, name: str, span: Span) -> Block:
        named: dict[str, Instruction] = {}
        late = []
        root = None
        line = span.line
        shapes = self.shapes
        try:
            for fields, line in zip(*self._fields(span), strict=True):
                is_root, own, shape, opcode, inside, rest = fields
                if own in named:
                    raise InputError(f'two ops are named "{own}". Rename one.')
                attributes, label, scheduling_name = read_attributes(rest)
                each = Instruction(own, shapes[shape or "()"], opcode, [], attributes, line, label)
                if scheduling_name != own:
                    each.scheduling_name = scheduling_name
                names = operand_names(opcode, inside)
                if not names:
                    each.literal = _literal(opcode, inside)
                try:
                    each.operands = [named.get(n) or add_element(named, n, line) for n in names]
                    if "control-predecessors" in attributes:
                        controls = each.names("control-predecessors")
                        each.after = tuple(add_element(named, n, line) for n in controls)
                except KeyError:
                    late.append((each, names))
                if not shape:
                    if len(each.operands) < len(names):
                        link_late(named, [(each, names)], self.source)
                    each.shape = implied_shape(each)
                named[own] = each
                if (
                    opcode not in vocabulary.OPCODES
                    or not attributes.keys() <= vocabulary.ATTRIBUTES
                ):
                    self._note_unknown_words(each)
                if is_root and root:
                    raise InputError(f'"{name}" has a second ROOT. Keep one.')
                root = each if is_root else root
            is_compact = late and any("#" in each for each in named)
            unprinted = self.unprinted_elements if is_compact else None
            ordered = link_late(named, late, self.source, unprinted) if late else [*named.values()]
        except InputError as error:
            raise InputError(error.problem, self.source, error.line or line) from None
        if not named:
            raise InputError(f'the computation "{name}" has no ops. Add one.', self.source, line)
        return Block(name, ordered, root or each)

    def _note_unknown_words(self, op: Instruction) -> None:
        if op.opcode not in vocabulary.OPCODES:
            self.unknown_opcodes.setdefault(op.opcode, op.line)
        for key in sorted(op.attributes.keys() - vocabulary.ATTRIBUTES):
            self.unknown_attributes.setdefault(key, op.line)


def _literal(opcode: str, inside: str) -> str:
    literal = without_comments(inside).strip()
    if opcode == "parameter" and not _NUMBER.fullmatch(literal):
        raise InputError("a parameter takes its number, as in parameter(0).")
    return literal
