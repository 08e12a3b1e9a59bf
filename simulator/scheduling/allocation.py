"""The room that XLA's allocator gives a compiled module's temporaries.

That differs from the peak of live bytes in three ways:

- a loop fusion overwrites a like operand that nothing else still needs;
- output buffer reuse: a temporary may take a result's buffer before that result is written, and
  if that buffer is a donated parameter's, after the parameter's last use;
- the rest get fixed offsets in one heap, the largest first, which leaves gaps.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from simulator.graph import Graph, Kernel
from simulator.scheduling.lifetimes import Lifetimes

# Only the largest buffers are placed one by one. The others are taken to fit into the gaps.
_MOST_PLACED = 512
_MOST_REUSED = 4096

Column = NDArray[np.int64]
# Sums of bytes are held in floats, which are exact up to 8 PiB and never wrap around.
ByteColumn = NDArray[np.float64]


class _Spans(NamedTuple):
    """Buffers with their first and last moment, on one clock for all computations."""

    sizes: ByteColumn
    firsts: Column
    lasts: Column

    def only(self, which: NDArray[np.bool_] | Column) -> "_Spans":
        return _Spans(self.sizes[which], self.firsts[which], self.lasts[which])


def heap_bytes(graph: Graph, lifetimes: Mapping[str, Lifetimes]) -> int:
    spans, is_result = _all_spans(graph, lifetimes)
    temporaries = spans.only(~is_result & (spans.sizes > 0))
    largest_first = np.lexsort((temporaries.firsts - temporaries.lasts, -temporaries.sizes))
    rest = _without_output_reuse(
        temporaries.only(largest_first), _vacancies(lifetimes[graph.entry.name], spans)
    )
    count = int(spans.lasts.max(initial=0)) + 2
    changes = np.bincount(rest.firsts, rest.sizes, count) - np.bincount(
        rest.lasts + 1, rest.sizes, count
    )
    return int(max(changes.cumsum().max(), _packed_bytes(rest)))


def _all_spans(
    graph: Graph, lifetimes: Mapping[str, Lifetimes]
) -> tuple[_Spans, NDArray[np.bool_]]:
    """Each callee's ops lie, once, inside its caller's. Also says which are the step's results."""
    lengths: dict[str, int] = {}
    for name, each in graph.computations.items():
        lengths[name] = len(each.ops) + sum(lengths[c] for op in each.callers for c in op.calls)
    offsets, parts = {graph.entry.name: 0}, []
    for name in filter(offsets.__contains__, reversed(list(graph.computations))):
        own = lifetimes[name]
        places, first, last = own.places, list(own.first), own.last
        widths = np.ones(len(places), dtype=np.int64)
        for position, callees in own.callers:
            widths[places[position]] += sum(lengths[callee] for callee in callees)
        begins = offsets[name] + widths.cumsum() - widths
        for position, callees in own.callers:
            offset = int(begins[places[position]]) + 1
            for callee in callees:
                offsets[callee], offset = offset, offset + lengths[callee]
        own_sizes = list(own.sizes)
        _overwrite(own, own_sizes, first)
        sizes, is_result = np.array(own_sizes, dtype=float), np.zeros(len(own_sizes), dtype=bool)
        is_result[list(own.buffers.results)] = name == graph.entry.name
        parts.append((sizes, begins[first], (begins + widths - 1)[last], is_result))
    sizes, firsts, lasts, is_result = map(np.concatenate, zip(*parts, strict=True))
    return _Spans(sizes, firsts, lasts), is_result


def _vacancies(entry: Lifetimes, spans: _Spans) -> _Spans:
    """Each result's buffer, with the moments in which it holds nothing. The entry's come first."""
    buffers = entry.buffers
    results = sorted(buffers.results - buffers.inputs)
    sizes, firsts = spans.sizes[results], np.zeros(len(results), dtype=np.int64)
    for index, result in enumerate(results):
        if (donated := buffers.written_into.get(result)) is not None:
            sizes[index], firsts[index] = buffers.sizes[donated], spans.lasts[donated] + 1
    lasts = spans.firsts[results] - 1
    return _Spans(sizes, firsts, lasts).only((sizes > 0) & (firsts <= lasts))


def _overwrite(lifetimes: Lifetimes, sizes: list[int], first: list[int]) -> None:
    """Join each loop fusion's result with an operand that it reads once and is the last to read."""
    ops, buffers, last = lifetimes.computation.ops, lifetimes.buffers, lifetimes.last
    for op, result in zip(ops, buffers.values, strict=True):
        if op.target != "kLoop" or not isinstance(result, int) or op.aliases:
            continue
        reads = op.work.fusion.reads if isinstance(op.work, Kernel) and op.work.fusion else ()
        for operand, read in zip(op.operands, reads, strict=False):
            if read.size_bytes != op.shape.size_bytes or read.uses != 1:
                continue
            given = buffers.values[operand]
            if (
                isinstance(given, int)
                and buffers.definers[given] == operand
                and ops[operand].shape.dtype == op.shape.dtype
                and sizes[given] == sizes[result] > 0
                and last[given] == first[result]
                and given not in buffers.results
            ):
                first[result], sizes[given] = first[given], 0
                break


def _without_output_reuse(temporaries: _Spans, results: _Spans) -> _Spans:
    """Those that find no result's buffer that is large enough and free for all their life."""
    results = results.only(results.sizes.argsort())
    stays = np.ones(len(temporaries.sizes), dtype=bool)
    small_enough = np.flatnonzero(temporaries.sizes <= results.sizes.max(initial=0))[:_MOST_REUSED]
    homes, firsts, lasts = np.zeros((3, len(small_enough)), dtype=np.int64)
    count = 0
    # Results that hold next to nothing, such as a loss, are not worth the search.
    worthwhile = results.sizes.sum() > temporaries.sizes.max(initial=0) / 100
    for index in small_enough if worthwhile else ():
        size, first, last = (column[index] for column in temporaries)
        is_free = (results.sizes >= size) & (results.firsts <= first) & (results.lasts >= last)
        is_free[homes[:count][(firsts[:count] <= last) & (lasts[:count] >= first)]] = False
        if is_free.any():
            homes[count], firsts[count], lasts[count] = is_free.argmax(), first, last
            stays[index], count = False, count + 1
    return temporaries.only(stays)


def _packed_bytes(spans: _Spans) -> float:
    """The height of the heap when each buffer in turn takes the smallest gap that holds it."""
    sizes, firsts, lasts = (column[:_MOST_PLACED] for column in spans)
    offsets, height = np.zeros(len(sizes)), 0.0
    for index, size in enumerate(sizes):
        others = ((firsts[:index] <= lasts[index]) & (lasts[:index] >= firsts[index])).nonzero()[0]
        others = others[offsets[others].argsort()]
        floors = np.concatenate(([0.0], np.maximum.accumulate(offsets[others] + sizes[others])))
        gaps = np.concatenate((offsets[others], [height])) - floors
        fitting = (gaps >= size).nonzero()[0]
        offsets[index] = floors[fitting[gaps[fitting].argmin()] if len(fitting) else -1]
        height = max(height, offsets[index] + size)
    return height
