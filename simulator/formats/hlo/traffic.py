"""What a fused kernel reads, writes and computes.

The use count of an op is how often each of its elements is computed or read: under 1 below a
slice, over 1 below a broadcast. A real kernel reads and computes an element about once, as
repeats come from a cache or a register; XLA's roofline wants the count itself.
"""

import math
from collections.abc import Callable

from simulator.formats.hlo.instructions import Block, Instruction
from simulator.formats.hlo.opcodes import DEFAULT_WEIGHT, ELEMENTWISE, WEIGHTS
from simulator.formats.hlo.scanning import config_value, integers
from simulator.formats.hlo.shapes import first_array, minor_to_major
from simulator.graph import Alias, FusionDetail, Kernel, Read, Shape, ShapePath, dtype_bits

Reducers = Callable[[Instruction], Block]

_SAME_INDEX = ELEMENTWISE | {"tuple", "get-tuple-element"}
_IN_PLACE = ("dynamic-update-slice", "scatter")
_SLOW = {"divide", "remainder", "sqrt", "rsqrt", "cbrt", "power", "sine", "cosine", "tan", "atan2"}
_SLOW |= {"exponential", "exponential-minus-one", "log", "log-plus-one", "logistic", "tanh", "erf"}
_WARP = 32
_MAX_USES = 1e15
# XLA's transpose kernel wants both swapped extents this large, or half that with this area.
_TILE_EDGE, _TILE_AREA = 16, 256


def fused_kernel(
    block: Block, kind: str, reducer: Reducers, config: str = ""
) -> tuple[Kernel, tuple[Alias, ...]]:
    """The kernel of a fusion's body, and the results that it writes in place."""
    results = _results(block.root)
    in_place = {op for _, op in results if op.opcode in _IN_PLACE}
    uses = use_counts(block, in_place)
    parameters = block.parameters()
    read_bytes = {each: each.shape.size_bytes * min(uses[each], 1) for each in parameters}
    written_bytes = spared_bytes = 0
    aliases = []
    for path, op in results:
        if op not in in_place:
            written_bytes += op.shape.size_bytes
            continue
        for index, (buffer, update) in enumerate(_updates(op)):
            source, within = _source(buffer)
            if source.opcode != "parameter":
                written_bytes += buffer.shape.size_bytes
                continue
            touched = min(update.shape.size_bytes, buffer.shape.size_bytes)
            written_bytes += touched
            if op.opcode == "scatter":
                read_bytes[source] = min(read_bytes[source], touched)
                spared_bytes += buffer.shape.size_bytes - touched
            output = (*path, index) if op.shape.is_tuple else path
            aliases.append(Alias(output, int(source.literal), within))
    flops = weighted = slow = 0.0
    for op in block.instructions:
        if op.operands and uses[op]:
            own, own_weighted = _flops(op, reducer)
            flops += own * min(uses[op], 1)
            weighted += own_weighted * uses[op]
            slow += own * min(uses[op], 1) * (op.opcode in _SLOW)
    reads = tuple(
        Read(each.shape.size_bytes, dtype_bits(first_array(each.shape).dtype) / 8, uses[each])
        for each in parameters
    )
    threads = _threads(block, results, kind)
    strided, is_coalesced = _strided(block)
    detail = FusionDetail(
        reads,
        weighted,
        threads,
        is_coalesced,
        spared_bytes,
        slow_flops=round(slow),
        strided_elements=round(sum(op.shape.elements * min(uses[op], 1) for op in strided)),
        narrow_atomics=sum(map(_narrow_atomics, in_place)),
        held_elements=_held_elements(block, config) if kind == "kCustom" else 0,
    )
    kernel = Kernel(round(sum(read_bytes.values())), written_bytes, round(flops), detail)
    return kernel, tuple(aliases)


def use_counts(block: Block, in_place: set[Instruction]) -> dict[Instruction, float]:
    """Paths add up, but those that differ only in elementwise ops index alike and count once."""
    origins: dict[Instruction, set[Instruction]] = {block.root: {block.root}}
    origin_uses = {block.root: 1.0}
    uses = {}
    for op in reversed(block.instructions):
        own = origins.pop(op, set())
        count = uses[op] = min(math.fsum(map(origin_uses.__getitem__, own)), _MAX_USES)
        if op.opcode in _SAME_INDEX:
            for operand in op.operands:
                origins.setdefault(operand, set()).update(own)
            continue
        for index, operand in enumerate(op.operands):
            origins.setdefault(operand, set()).add(operand)
            share = count * _factor(op, index, op in in_place)
            origin_uses[operand] = origin_uses.get(operand, 0.0) + share
    return uses


def _factor(op: Instruction, index: int, in_place: bool) -> float:
    opcode = op.opcode
    if index == 0 and opcode in ("broadcast", "slice", "dynamic-slice", "gather"):
        return op.shape.elements / max(op.operands[0].shape.elements, 1)
    if index == 0 and opcode == "dynamic-update-slice":
        updated = op.operands[1].shape.elements / max(op.shape.elements, 1)
        return 0.0 if in_place else max(1 - updated, 0.0)
    if opcode == "reduce" and index >= len(op.operands) // 2:
        return first_array(op.shape).elements
    return 1.0


def _results(root: Instruction) -> list[tuple[ShapePath, Instruction]]:
    if root.opcode == "tuple":
        return [((index,), _uncast(each)) for index, each in enumerate(root.operands)]
    return [((), _uncast(root))]


def _uncast(op: Instruction) -> Instruction:
    while op.opcode == "bitcast":
        op = op.operands[0]
    return op


def _source(op: Instruction) -> tuple[Instruction, ShapePath]:
    within: ShapePath = ()
    while (op := _uncast(op)).opcode == "get-tuple-element":
        within, op = (*op.numbers("index"), *within), op.operands[0]
    return op, within


def _updates(op: Instruction) -> list[tuple[Instruction, Instruction]]:
    """Each buffer that the op writes into, with what it writes there."""
    if op.opcode == "dynamic-update-slice":
        return [(op.operands[0], op.operands[1])]
    count = len(op.operands) // 2
    return list(zip(op.operands[:count], op.operands[count + 1 :], strict=True))


def _flops(op: Instruction, reducer: Reducers) -> tuple[int, int]:
    """Plain, and in XLA's weights."""
    opcode = op.opcode
    if opcode in ELEMENTWISE:
        elements = op.shape.elements
        return elements * (opcode != "copy"), elements * _weight(op)
    if opcode == "concatenate":
        axis = op.numbers("dimensions")[0]
        ragged = axis > 0 and op.operands[0].shape.dims[axis] % 32
        return 0, op.shape.elements * (400 if ragged else 6)
    if opcode == "reduce":
        steps = max(op.operands[0].shape.elements - first_array(op.shape).elements, 0)
    elif opcode == "reduce-window":
        sizes = op.attributes.get("window", "").partition("size=")[2].rstrip("}").partition(" ")[0]
        window = math.prod(int(size) for size in sizes.split("x") if size)
        steps = first_array(op.shape).elements * max(window - 1, 0)
    elif opcode == "scatter":
        steps = op.operands[-1].shape.elements
    elif opcode == "sort":
        elements = op.operands[0].shape.elements
        return (elements * elements.bit_length(),) * 2
    else:
        return 0, 0
    body = [each for each in reducer(op).instructions if each.opcode in ELEMENTWISE]
    return steps * len(body), steps * sum(map(_weight, body))


def _weight(op: Instruction) -> int:
    if op.opcode == "copy":
        return 0
    return WEIGHTS.get(op.shape.dtype, {}).get(op.opcode, DEFAULT_WEIGHT)


def _threads(block: Block, results: list[tuple[ShapePath, Instruction]], kind: str) -> int:
    """One for each element of the first result, of an update, or of a row reduction's input."""
    if not results:
        return 1
    first = results[0][1]
    if first.opcode in _IN_PLACE:
        return max(_updates(first)[0][1].shape.elements, 1)
    if kind == "kInput":
        for op in reversed(block.instructions):
            if op.opcode == "reduce" and _innermost(op.operands[0].shape) in op.numbers(
                "dimensions"
            ):
                return max(op.operands[0].shape.elements, 1)
    return max(first_array(first.shape).elements, 1)


def _innermost(shape: Shape) -> int | None:
    return next((axis for axis in minor_to_major(shape) if shape.dims[axis] > 1), None)


def physical_order(op: Instruction) -> list[int]:
    """The operand's dimensions over 1, as a transpose or copy lays them out, innermost first."""
    order = op.numbers("dimensions") if op.opcode == "transpose" else range(len(op.shape.dims))
    return [order[axis] for axis in minor_to_major(op.shape) if op.shape.dims[axis] > 1]


def moves_nothing(op: Instruction) -> bool:
    source = op.operands[0].shape
    return physical_order(op) == [axis for axis in minor_to_major(source) if source.dims[axis] > 1]


def _held_elements(block: Block, config: str) -> int:
    tile, warps = (integers(config_value(config, key)) for key in ("sizes", "num_warps"))
    if not (tile and warps):
        return 0
    reduced = sum(
        op.operands[0].shape.elements for op in block.instructions if op.opcode == "reduce"
    )
    blocks = max(first_array(block.root.shape).elements / max(math.prod(tile), 1), 1)
    return round(reduced / blocks / (_WARP * max(warps[0], 1)))


def _narrow_atomics(op: Instruction) -> int:
    if op.opcode != "scatter" or op.attributes.get("unique_indices") == "true":
        return 0
    return sum(each.shape.elements for _, each in _updates(op) if dtype_bits(each.shape.dtype) < 32)


def _strided(block: Block) -> tuple[list[Instruction], bool]:
    """The transposes that change the innermost dimension with no tiles to do it in, and whether
    XLA takes the fusion as coalesced: it does if any is tiled. Only like ones share the tiles."""
    strided = [
        op
        for op in block.instructions
        if op.opcode == "transpose"
        and physical_order(op)[:1] not in ([], [_innermost(op.operands[0].shape)])
        and not _is_generated(op.operands[0])
    ]
    heroes = _heroes(block) if strided else ()
    tiled = next((op for op in reversed(strided) if op in heroes and _is_tiled(op)), None)
    if tiled is None:
        return strided, not strided
    return [op for op in strided if op not in heroes or op.shape.dims != tiled.shape.dims], True


def _is_generated(op: Instruction) -> bool:
    while len(op.operands) == 1 and op.opcode != "broadcast":
        op = op.operands[0]
    return op.opcode in ("broadcast", "iota")


def _heroes(block: Block) -> set[Instruction]:
    """The ops from which only elementwise ops and bitcasts lead to a result."""
    found = {block.root}
    for op in reversed(block.instructions):
        if op in found and (op.opcode in _SAME_INDEX or op.opcode == "bitcast"):
            found.update(op.operands)
    return found


def _is_tiled(op: Instruction) -> bool:
    source = op.operands[0].shape
    edges = source.dims[physical_order(op)[0]], source.dims[_innermost(source) or 0]
    return min(edges) >= _TILE_EDGE // 2 and math.prod(edges) >= _TILE_AREA
