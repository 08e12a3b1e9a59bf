"""XLA's perf tables as text protos, as its collective_perf_table_gen and matmul_perf_table_gen
write them, or as they stand in its sources.

    entries { key: "sm_90" value { entries { instruction { ... } network_throughput_...: 1 } } }
    entries { key: "sm_90" value { entries { b: 1 m: 256 n: 256 k: 256 flops { key: ... } } } }
"""

import math
import re
from collections.abc import Iterator

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.base.files import PathLike
from simulator.formats.measurements.records import (
    CollectiveTime,
    MatmulTime,
    Measurements,
    find_kind,
    gpu_of_arch,
    parse_matmul,
)
from simulator.formats.protos import Message, parse_text
from simulator.graph import CollectiveKind, dtype_bits

_START = re.compile(r"^[ \t]*entries[ \t]*:?[ \t]*[{<]", re.MULTILINE)
_TABLE = """
Table { repeated Device entries }
Device { string key; Entries value }
Entries { repeated Entry entries }
Entry {
  Op instruction; uint64 network_throughput_bytes_per_sec;
  uint64 b; uint64 m; uint64 n; uint64 k; repeated Rate flops
}
Rate { string key; uint64 value }
Op {
  string opcode; Shape shape; repeated Pair source_target_pairs; Op collective_device_list;
  Iota iota_replica_group_list; Iota iota_collective_device_list; repeated Group replica_groups
}
Shape { string element_type; repeated uint64 dimensions; repeated Shape tuple_shapes }
Pair { uint64 source; uint64 target }
Iota { uint64 num_devices_per_group }
Group { repeated uint64 replica_ids }
"""


def is_xla_perf_table(text: str) -> bool:
    return bool(_START.search(text))


def read_xla_perf_table(text: str, path: PathLike) -> Measurements:
    text = _table_in(text)
    table = parse_text(_TABLE, text, path, "Is the file cut short?", whole=False)
    entry_lines, rate_lines = _lines_of("entries", text), _lines_of("flops", text)
    found = Measurements("XLA perf table", [], [], [])
    skipped = 0
    for device in table.entries:
        gpu, line = gpu_of_arch(device.key), next(entry_lines, 1)
        for entry in device.value.entries:
            line = next(entry_lines, line)
            try:
                matmuls = [_matmul(entry, r, gpu, next(rate_lines, line)) for r in entry.flops]
                collective = _collective(entry, gpu, line)
            except InputError as error:
                raise InputError(error.problem, path, line) from None
            found.matmuls.extend(matmuls)
            found.collectives.extend([collective] if collective else [])
            skipped += not (matmuls or collective)
    if not (found.matmuls or found.collectives):
        raise InputError("no entry has `network_throughput_bytes_per_sec` or `flops { }`.", path)
    if skipped:
        found.notes.append(f"{skipped:,} entries time neither a collective nor a matmul.")
    return found


def _table_in(text: str) -> str:
    """Without the C++ source or the page around it. The lines stay, so that their numbers do."""
    at = start.start() if (start := _START.search(text)) else 0
    text = "\n" * text.count("\n", 0, at) + text[at:].partition(')pb"')[0]
    end = max(text.rfind("}"), text.rfind(">")) + 1
    text = text if "{" in text[end:] else text[:end]
    # Dtypes are read by name, as each release adds some. An op's own `flops` is no table of rates.
    return re.sub(r"(element_type\s*:\s*)(\w+)", r'\1"\2"', re.sub(r"flops *: *\d+", "", text))


def _lines_of(field: str, text: str) -> Iterator[int]:
    """Where each message of a field opens. A parsed message does not know."""
    opening = re.compile(rf"\b{field}[\s:]*(?:[{{<]|$)")
    for number, line in enumerate(text.split("\n"), 1):
        if field in line:
            yield from (number for _ in opening.findall(line.partition("#")[0]))


def _positive(message: Message, field: str) -> int:
    """A proto leaves a zero out."""
    if not getattr(message, field):
        raise InputError(f"this entry needs `{field}`, above zero.")
    return int(getattr(message, field))


def _matmul(entry: Message, rate: Message, gpu: str, line: int) -> MatmulTime:
    m, n, k, batch = (_positive(entry, side) for side in "mnkb")
    work = parse_matmul(m, n, k, batch, rate.key)
    return MatmulTime(line, work, work.flops / _positive(rate, "value") * 1e6, gpu)


def _collective(entry: Message, gpu: str, line: int) -> CollectiveTime | None:
    op = entry.instruction
    kind = find_kind(op.opcode.removesuffix("-start"))
    if not (kind and entry.HasField("network_throughput_bytes_per_sec")):
        return None
    size_bytes = sum(
        math.prod(array.dimensions[:64]) * dtype_bits(array.element_type.lower()) // 8
        for array in op.shape.tuple_shapes or [op.shape]
    )
    ranks = _ranks(op)
    size_bytes *= ranks if kind is CollectiveKind.REDUCE_SCATTER else 1
    if not 0 < size_bytes <= limits.MAX_RANKS << 32:
        raise InputError("this entry's shape has no size that a collective could have.")
    time_us = size_bytes / _positive(entry, "network_throughput_bytes_per_sec") * 1e6
    return CollectiveTime(line, kind, size_bytes, time_us, ranks, gpu=gpu)


def _ranks(op: Message) -> int:
    if pairs := op.source_target_pairs:
        return len({end for pair in pairs for end in (pair.source, pair.target)})
    for holder in (op.collective_device_list, op):
        for iota in filter(
            holder.HasField, ["iota_replica_group_list", "iota_collective_device_list"]
        ):
            return _positive(getattr(holder, iota), "num_devices_per_group")
        if holder.replica_groups:
            return len(holder.replica_groups[0].replica_ids)
    raise InputError("this entry has no replica groups.")
