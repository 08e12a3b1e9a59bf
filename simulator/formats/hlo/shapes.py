"""Shapes as HLO prints them: `(bf16[8,<=128]{0,1:S(5)}, token[])`."""

import math
import re

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo.scanning import integer_list, without_comments
from simulator.graph import Shape, dtype_bits

_TOKEN = re.compile(r"([a-z]\w*+\s*+\[[^\]]*+\](?:\s*+\{[^}]*+\})?|b?\(|\))[\s,]*+")
_ARRAY = re.compile(r"(\w+)\s*\[([^\]]*)\]\s*(?:\{([^:}]*):?([^}]*)\})?")
_DIMENSION = re.compile(r"\s*(?:<=)?\s*(-?[0-9]{1,30})\s*")
# Tiles, memory space, element size, padding, splits and sparse formats.
_LAYOUT_DETAIL = re.compile(r"(?:SC|[TSELMD#*])(?:\([^()]*+\))++")
_HOST_MEMORY = "S(5)"
_MAX_ELEMENTS = 1 << 63
_MAX_RANK = 64


class ShapeTable(dict[str, Shape]):
    """Text to shape. A module repeats a few hundred shapes, so each is read once."""

    def __init__(self) -> None:
        # Element types that we do not know, with the width that we took for each.
        self.guessed_bits: dict[str, int] = {}
        self.unknown_layouts: dict[str, None] = {}

    def __missing__(self, text: str) -> Shape:
        plain = without_comments(text).strip()
        shape = self[text] = self._array(plain) if _ARRAY.fullmatch(plain) else self._tuple(plain)
        return shape

    def _tuple(self, text: str) -> Shape:
        stack: list[tuple[str, list[Shape]]] = [("", [])]
        at = 0
        while token := _TOKEN.match(text, at):
            at = token.end()
            if token[1].endswith("("):
                stack.append((token[1], []))
                if len(stack) > limits.MAX_NESTING:
                    raise InputError(f"a tuple nests over the limit of {limits.MAX_NESTING} deep.")
            elif token[1] != ")":
                stack[-1][1].append(self.get(token[1]) or self._array(token[1]))
            elif len(stack) > 1:
                opener, parts = stack.pop()
                is_buffer = opener == "b(" and len(parts) == 1
                stack[-1][1].append(parts[0] if is_buffer else Shape.of_parts(*parts))
            else:
                raise _unreadable(text)
        if at < len(text) or len(stack) > 1 or len(stack[0][1]) != 1:
            raise _unreadable(text)
        return stack[0][1][0]

    def _array(self, text: str) -> Shape:
        match = _ARRAY.fullmatch(text)
        if not match:
            raise _unreadable(text)
        dtype, sizes, order, details = match.groups("")
        dims = _dimensions(sizes, text)
        layout = tuple(integer_list(order.strip()[: 4 * _MAX_RANK]))
        if layout and sorted(layout) != list(range(len(dims))):
            raise InputError(f"the layout of {text[:80]} must name each dimension once.")
        if rest := _LAYOUT_DETAIL.sub("", details).strip():
            self.unknown_layouts.setdefault(rest[:40])
        is_row_major = layout in ((), tuple(reversed(range(len(dims)))))
        shape = self[text] = Shape(
            self._dtype(dtype), dims, (), None if is_row_major else layout, _HOST_MEMORY in details
        )
        return shape

    def _dtype(self, dtype: str) -> str:
        try:
            dtype_bits(dtype)
        except InputError:
            width = re.search(r"[1-9][0-9]{0,2}", dtype)
            self.guessed_bits[dtype] = int(width[0]) if width else 32
            return f"u{self.guessed_bits[dtype]}"
        return dtype


def _dimensions(sizes: str, text: str) -> tuple[int, ...]:
    if "?" in sizes:
        raise InputError(f"{text[:80]} has a dimension of unknown size. Compile with fixed shapes.")
    matches = [_DIMENSION.fullmatch(size) for size in sizes.split(",")] if sizes.strip() else []
    dims = tuple(int(match[1]) for match in matches if match)
    if len(dims) < len(matches) or len(dims) > _MAX_RANK:
        raise _unreadable(text)
    if min(dims, default=0) < 0:
        raise InputError(f"{text[:80]} has a negative size. Dimensions are 0 or more.")
    if math.prod(filter(None, dims)) >= _MAX_ELEMENTS:
        raise InputError(f"{text[:80]} has more elements than any array can. Check its sizes.")
    return dims


def _unreadable(text: str) -> InputError:
    return InputError(f'cannot read the shape "{text[:80]}". A shape is like bf16[8,128]{{1,0}}.')


def first_array(shape: Shape) -> Shape:
    while shape.parts:
        shape = shape.parts[0]
    return shape


def minor_to_major(shape: Shape) -> tuple[int, ...]:
    return shape.layout or tuple(reversed(range(len(shape.dims))))


def shape_text(shape: Shape) -> str:
    if shape.is_tuple:
        return f"({', '.join(map(shape_text, shape.parts))})"
    layout = ",".join(map(str, minor_to_major(shape))) + f":{_HOST_MEMORY}" * shape.on_host
    return f"{shape.dtype}[{','.join(map(str, shape.dims))}]" + (f"{{{layout}}}" if layout else "")
