"""A module's text in a new order. All else stays as it was, so XLA reads it as it did before."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from simulator.base.errors import InputError, unknown
from simulator.formats.hlo import stages
from simulator.formats.hlo.collectives import KINDS
from simulator.formats.hlo.instructions import Block, Fields, Instruction, scan_fields
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.reader import load_module
from simulator.formats.hlo.shapes import shape_text

_SYNC_MARK = re.compile(r'(is_sync\\?"\s*:\s*)true')
_UNSCHEDULED = re.compile(r",\s*is_scheduled=false")


def write_hlo(
    source_text: str,
    op_names: Mapping[str, Sequence[str]],
    source: str = "<text>",
    keep_sync_marks: bool = False,
) -> str:
    """`op_names` is `Schedule.op_names()` for the graph that was read from this text."""
    module = load_module(source_text, source)
    if not stages.is_compiled(module):
        raise InputError(
            "only a compiled module can be written in a new order, as this one's fusions are our "
            f"estimate. {stages.HOW_TO_GET_HLO}",
            source,
        )
    for name in op_names:
        if name not in module.spans:
            raise InputError(unknown("computation", name, module.spans), source)
    text = module.text
    pieces, at = [_header(module)], module.header_end
    for name, span in list(module.spans.items()):
        if name in op_names:
            body = _body(module, module.block(name), op_names[name], keep_sync_marks)
            pieces += text[at : span.start], body if keep_sync_marks else _cleared(body)
            at = span.end
    # XLA's scheduler's input would otherwise be read back as waiting to be scheduled.
    mark = "" if stages.states_final_order(module) else f"\n{stages.FINAL_ORDER}\n"
    return "".join([*pieces, text[at:], mark])


def _cleared(body: str) -> str:
    """The marks describe the old order, in which nothing ran beside those collectives."""
    return _SYNC_MARK.sub(r"\1false", body)


def _header(module: Module) -> str:
    header = _UNSCHEDULED.sub("", module.text[: module.header_end])
    if not header:
        return f"HloModule {module.name}, is_scheduled=true\n\n"
    return header if stages.is_scheduled(module) else f"{header}, is_scheduled=true"


def _body(module: Module, block: Block, names: Sequence[str], keep_sync_marks: bool) -> str:
    written, fields_of = {}, {}
    for start, end, fields in scan_fields(module.text, module.spans[block.name].start):
        # A root that is one only by standing last may not stay last.
        is_unmarked_root = fields[1] == block.root.name and not fields[0]
        written[fields[1]] = "ROOT " * is_unmarked_root + module.text[start:end]
        fields_of[fields[1]] = fields
    _check_order(module, block, names)
    # An element that is written as %x#1 has no line.
    lines = [name for name in names if "#" not in name]
    by_name = {op.name: op for op in block.instructions}
    for name, following in pairwise(lines):
        # The reader made a plain collective a pair. It stays plain if nothing runs beside it.
        plain = by_name.get(name.removesuffix(".start")) if name not in by_name else None
        if plain and plain.opcode in KINDS and following != plain.name and not keep_sync_marks:
            written |= _as_pair(plain, fields_of, is_root=plain is block.root)
    return "".join(f"\n  {written[name]}" for name in lines if name in written) + "\n"


def _as_pair(op: Instruction, fields_of: Mapping[str, Fields], is_root: bool) -> dict[str, str]:
    """The lines of a start and a done that do what a plain collective does."""
    shape, (*_, inside, attributes) = _shape_text(op, fields_of), fields_of[op.name]
    operands = [_shape_text(each, fields_of) for each in op.operands]
    own_pair = op.opcode in ("all-gather", "collective-permute") and len(operands) == 1
    echo = operands[0] if own_pair else f"({', '.join(operands)})"
    both = shape if op.opcode == "all-reduce" else f"({echo}, {shape})"
    return {
        f"{op.name}.start": f"%{op.name}.start = {both} {op.opcode}-start({inside}){attributes}",
        op.name: f"{'ROOT ' * is_root}%{op.name} = {shape} {op.opcode}-done(%{op.name}.start)",
    }


def _shape_text(op: Instruction, fields_of: Mapping[str, Fields]) -> str:
    """As written, or for an op that has no shape of its own in the text, as we read it."""
    return (op.name in fields_of and fields_of[op.name][2]) or shape_text(op.shape)


def _check_order(module: Module, block: Block, names: Sequence[str]) -> None:
    by_name = {op.name: op for op in block.instructions}
    placed: set[Instruction] = set()
    for name in names:
        is_start = name not in by_name
        op = by_name.get(name.removesuffix(".start") if is_start else name)
        if op is None or op in placed:
            problem = f'the order of "{block.name}" names "{name}" twice, or the module lacks it.'
            raise InputError(f"{problem} Give the text that was scheduled.", module.source)
        if early := next((each for each in (*op.operands, *op.after) if each not in placed), None):
            raise module.error(
                f'the order puts "{name}" before "{early.name}", which it needs.', op
            )
        if not is_start:
            placed.add(op)
    if missing := next((op for op in block.instructions if op not in placed), None):
        raise module.error(f'the order leaves out "{missing.name}".', missing)
