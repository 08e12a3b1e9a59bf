"""Where each transfer of a module came from: the user's line, and what XLA did to it since."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from simulator.formats.hlo.instructions import Block, unquote
from simulator.formats.hlo.module import Module
from simulator.formats.hlo.scanning import STRING
from simulator.graph import Collective, CollectiveKind, Computation, Kind
from simulator.graph.graph import Origin

_COMBINED = (CollectiveKind.ALL_GATHER, CollectiveKind.ALL_REDUCE, CollectiveKind.REDUCE_SCATTER)
_FRAME = re.compile(r"\bstack_frame_id=(\d{1,9})")
_INLINE = re.compile(rf"\bsource_file=({STRING}) source_line=(\d{{1,9}})")
_TABLES = {
    "FileNames": rf"(\d{{1,9}}) ({STRING})()",
    "FileLocations": r"(\d{1,9}) \{file_name_id=(\d{1,9}) function_name_id=\d+ line=(\d{1,9})",
    "StackFrames": r"(\d{1,9}) \{file_location_id=(\d{1,9}) parent_frame_id=(\d{1,9})",
}
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")


def origins_of(
    module: Module, blocks: Sequence[Block], computations: Mapping[str, Computation]
) -> dict[str, Origin]:
    found, text = {}, _Text(module)
    for block in blocks:
        starts = [op for op in computations[block.name].ops if op.kind is Kind.START]
        named = {each.name: each for each in block.instructions} if starts else {}
        for op in starts:
            if not (own := named.get(op.name) or named.get(op.name.removesuffix(".start"))):
                continue
            wraps = own.opcode == "async-start"
            both = [own, module.callee(own, "calls").root] if wraps else [own]
            is_combined = isinstance(op.work, Collective) and op.work.kind in _COMBINED
            found[op.name] = Origin(
                next(filter(None, (text.source_at(each.line) for each in both)), ""),
                max(len(own.operands), 1) if is_combined else 1,
                any('"is_pipelined":true' in each.config for each in both),
            )
    return found


class _Text:
    def __init__(self, module: Module) -> None:
        self._text = module.text
        self._head_end = min(span.start for span in module.spans.values())
        self._known: dict[str, str] = {}

    @cached_property
    def _lines(self) -> list[str]:
        return self._text.split("\n")

    @cached_property
    def _tables(self) -> dict[str, dict[int, tuple[str, str]]]:
        tables = {}
        for title, row in _TABLES.items():
            body = self._text[: self._head_end].partition(f"\n{title}\n")[2].partition("\n\n")[0]
            tables[title] = {int(n): (a, b) for n, a, b in re.findall(f"^{row}", body, re.M)}
        return tables

    def source_at(self, line: int) -> str:
        text = self._lines[line - 1]
        if not (frame := _FRAME.search(text)):
            inline = _INLINE.search(text)
            return f"{unquote(inline[1])}:{inline[2]}" if inline else ""
        if frame[1] not in self._known:
            stack = list(self._stack(int(frame[1])))
            own = (each for each in stack if not _LIBRARY.search(each))
            self._known[frame[1]] = next(own, stack[0] if stack else "")
        return self._known[frame[1]]

    def _stack(self, frame: int) -> Iterator[str]:
        """The innermost first."""
        files, locations, frames = self._tables.values()
        # XLA prints each parent's number one too high, which shows in the first frame.
        offset = int(frames[1][1]) if 1 in frames else 0
        while frame in frames:
            location, parent = map(int, frames[frame])
            if location in locations and int(locations[location][0]) in files:
                file, line = locations[location]
                yield f"{unquote(files[int(file)][0])}:{line}"
            frame = parent - offset if parent - offset < frame else 0
