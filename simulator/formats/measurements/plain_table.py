"""Tables of collective or matmul times: aiconfigurator's, XLA's as CSV, or anyone's own.

    collective, ranks, size (MiB), time (ms)        m, n, k, dtype, time_us

A column's name or its cells give its unit. Where neither does, the user is asked.
"""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from simulator.base.errors import InputError
from simulator.base.units import parse_bytes, parse_us
from simulator.formats.column_units import TIME_UNITS
from simulator.formats.measurements.collective_table import RANKS, on_its_cluster
from simulator.formats.measurements.records import (
    Answers,
    CollectiveTime,
    MatmulTime,
    Measurements,
    gpu_of_arch,
    parse_dtype,
    parse_kind,
    parse_matmul,
)
from simulator.formats.tables import Row, Table
from simulator.graph import dtype_bits

_TIME = re.compile(
    r"(?:(?:out_of_place|oop|gpu|kernel)_)?(?:(?:avg|average|mean|median|p50)_)?"
    r"(?:(?:time|latency|duration|elapsed)(?:_in)?(?:_(\w+))?|(?:t_)?([num]s))"
)
_SIZE = re.compile(
    r"(?:(?:message|msg|buffer|transfer|data|payload|tensor|num)_)?"
    r"(?:size(?:_in)?(?:_(\w+))?|(n?bytes))"
)
_RATES = ("throughput_bytes_per_s", "flops_per_s")
_KIND = ("collective", "collective_type", "coll", "op_name", "op", "operation", "kind")
_DTYPE = ("dtype", "dtypes", "gemm_dtype", "nccl_dtype", "allreduce_dtype", "type", "precision")
# time_min is the least of several times, and not in minutes.
_LONG_UNITS = TIME_UNITS | {"nbytes": "b", "min": "?"}
# These say what was timed, and nothing that lhsim could use.
_OF_AICONFIGURATOR = ("framework", "version", "op_name", "kernel_source")
# XLA's tables were measured on one node of this many GPUs.
_XLA_GPUS = 8

UNKNOWN_FORMAT = (
    "this is no nccl-tests log, XLA perf table or table of times. A table needs a column "
    "such as `time_us`, with `bytes` or with `m`, `n` and `k`."
)

Cell = Callable[[Row], float]


def is_header(names: Collection[str]) -> bool:
    is_timed = any(_TIME.fullmatch(name) or name in _RATES for name in names)
    return is_timed and (set("mnk") <= set(names) or any(map(_SIZE.fullmatch, names)))


def read_plain_table(table: Table, answers: Answers) -> Measurements:
    if not is_header(table.columns):
        raise table.error(UNKNOWN_FORMAT)
    sign = _first(table, _DTYPE[2:5]) if "latency" in table.columns else ""
    answers, notes = _in_aiconfigurators_units(table, answers, sign) if sign else (answers, [])
    name = "aiconfigurator" if sign else "table"
    read = _matmuls if set("mnk") <= table.columns.keys() else _collectives
    timed = _only_timed(table, _time_column(table))
    found = read(timed, answers, name)
    if untimed := len(table.records) - len(timed.records):
        found.notes.append(f"{untimed:,} row(s) without a time were left out.")
    found.notes.extend(notes + table.unread_notes(*(sign, *_OF_AICONFIGURATOR) if sign else ()))
    return found


def _in_aiconfigurators_units(
    table: Table, answers: Answers, sign: str
) -> tuple[Answers, list[str]]:
    """Its collectors count elements and milliseconds, and say so nowhere.

    A table that shares only the column `sign` with theirs may be anyone's, so there the flags hold.
    """
    is_surely = "kernel_source" in table.columns
    notes = []
    taken = {"time": "ms", "size": "elements"}
    for what, pattern, said, parse in (
        ("time", _TIME, answers.time_unit, parse_us),
        ("size", _SIZE, answers.size_unit, parse_bytes),
    ):
        if said and not is_surely:
            taken[what] = said
        elif any(map(pattern.fullmatch, table.columns)):
            column, unit = _quantity(table, pattern, None, parse)
            is_open = unit is None and not column.endswith("elements")
            is_doubted = not is_surely or said not in (None, taken[what])
            if is_open and is_doubted and not all(row.quantity(column) for row in table.rows):
                flag = f"--{what}-unit"
                notes.append(
                    f"`{column}` is taken to be in {taken[what]}, since the column `{sign}` marks "
                    "a table of aiconfigurator's. "
                    + (f"{flag} does not apply." if is_surely else f"If it is not, give {flag}.")
                )
    return answers._replace(time_unit=taken["time"], size_unit=taken["size"]), notes


def _time_column(table: Table) -> str:
    if any(map(_TIME.fullmatch, table.columns)):
        return _quantity(table, _TIME, None, parse_us)[0]
    return _first(table, _RATES)


def _only_timed(table: Table, column: str) -> Table:
    """A run that failed leaves its time empty."""
    rows = [row for row in table.rows if not row.is_empty(column)]
    return replace(table, records=[(row.line, row.cells) for row in rows])


def _first(table: Table, names: Sequence[str]) -> str:
    return next((name for name in names if name in table.columns), "")


def _located(row: Row, column: str, parse: Callable[[str], float]) -> float:
    try:
        return parse(row.text(column))
    except InputError as error:
        raise row.error(column, error.problem) from None


def _quantity(
    table: Table, pattern: re.Pattern[str], said: str | None, parse: Callable[[str], float]
) -> tuple[str, float | None]:
    """The column, and its unit in what `parse` returns: None unless its name or the user says."""
    matches = list(filter(None, map(pattern.fullmatch, table.columns)))
    for match in matches:
        unit = next(filter(None, match.groups()), "")
        try:
            return match[0], float(parse(f"1{_LONG_UNITS.get(unit, unit or '?')}"))
        except InputError:
            continue
    if not said:
        return matches[0][0], None
    return matches[0][0], float(parse(f"1{_LONG_UNITS.get(said, said)}"))


def _reader(column: str, unit: float | None, parse: Callable[[str], float], question: str) -> Cell:
    def read(row: Row) -> float:
        if quantity := row.quantity(column):
            return _located(row, column, lambda _: parse(f"{quantity[0]} {quantity[1]}"))
        value = row.number(column)
        if unit is None:
            raise row.table.error(f'what is the unit of "{column}"? {question}')
        return value * unit

    return read


def _time_reader(table: Table, answers: Answers) -> Callable[[Row, float], float]:
    """From a row and its bytes or FLOPs to its time."""
    if not any(map(_TIME.fullmatch, table.columns)):
        rate = _first(table, _RATES)
        return lambda row, amount: amount / row.positive(rate) * 1e6
    column, unit = _quantity(table, _TIME, answers.time_unit, parse_us)
    read = _reader(column, unit, parse_us, "Give --time-unit ns, us, ms or s.")

    def time_us(row: Row, amount: float) -> float:
        if not 1e-3 <= (value := read(row)) <= 1e12:
            raise row.error(column, f"no kernel takes {value:g} µs. Check the cell and its unit.")
        return value

    return time_us


def _size_reader(table: Table, answers: Answers) -> Cell:
    said = answers.size_unit
    column, unit = _quantity(table, _SIZE, None if said == "elements" else said, parse_bytes)
    question = "Give --size-unit B, KiB, MiB, MB and so on, or elements."
    if unit is None and (said == "elements" or column.endswith("elements")):
        dtype = _first(table, _DTYPE)
        if not dtype:
            raise table.error("how wide is an element? Add a `dtype` column.")
        return lambda row: row.integer(column) * _located(row, dtype, _element_bytes)
    if unit == 1 and not any(row.quantity(column) for row in table.rows):
        return lambda row: row.integer(column)
    return _reader(column, unit, parse_bytes, question)


def _element_bytes(name: str) -> float:
    return dtype_bits(parse_dtype(name)) / 8


def _collectives(table: Table, answers: Answers, name: str) -> Measurements:
    size_of, time_of = _size_reader(table, answers), _time_reader(table, answers)
    is_custom = "allreduce_dtype" in table.columns
    kinds, counts = _first(table, _KIND), _first(table, RANKS)
    said = answers.collective or ("all-reduce" if is_custom else "")
    if not (kinds or said):
        raise table.error("which collective is this? Add a column `collective`, or --collective.")
    if not (counts or answers.ranks or "gpus_per_node" in table.columns):
        raise table.error("how many GPUs took part? Add a column `ranks`, or --group-size N.")
    found = Measurements(name, [], [], [])
    eager = [row for row in table.rows if is_custom and "eager" in row.text("backend")]
    if eager:
        found.notes.append(f"{len(eager):,} rows timed outside a CUDA graph were left out.")
    if empty := sum(not round(size_of(row)) for row in table.rows):
        found.notes.append(f"{empty:,} row(s) of 0 bytes were left out.")
    for row in table.rows:
        size_bytes = round(size_of(row))
        if not 0 <= size_bytes <= 2**50:
            raise row.error("", f"no buffer holds {size_bytes:.3g} bytes. Check its unit.")
        if not size_bytes or (is_custom and "eager" in row.text("backend")):
            continue
        try:
            kind = parse_kind(row.text(kinds) or said)
        except InputError as error:
            raise row.error(kinds, error.problem) from None
        ranks = row.optional_integer(counts, 1) or (_XLA_GPUS if row.text("permute_kind") else 0)
        ranks = ranks or (0 if row.text("gpus_per_node") else answers.ranks or 0)
        time = CollectiveTime(row.line, kind, size_bytes, time_of(row, size_bytes), ranks)
        time = on_its_cluster(row, time._replace(backend="trtllm" if is_custom else ""))
        found.collectives.append(time._replace(gpu=time.gpu or gpu_of_arch(row.text("arch"))))
    return found


def _matmuls(table: Table, answers: Answers, name: str) -> Measurements:
    time_of, dtypes = _time_reader(table, answers), _first(table, _DTYPE)
    batches = _first(table, ("batch", "b"))
    found = Measurements(name, [], [], [] if dtypes else ["It names no dtype, so bf16 is assumed."])
    for row in table.rows:
        m, n, k = (row.integer(side, 1) for side in "mnk")
        try:
            work = parse_matmul(
                m, n, k, row.optional_integer(batches, 1) or 1, row.text(dtypes) or "bf16"
            )
        except InputError as error:
            raise error if error.file else row.error(dtypes, error.problem) from None
        # These time a linear layer, from a 16-bit input.
        is_layer = name == "aiconfigurator" or "trtllm" in row.text("backend")
        gpu = row.text("gpu") or row.text("device") or gpu_of_arch(row.text("arch"))
        quantises = is_layer and dtype_bits(work.lhs_dtype) < 16
        found.matmuls.append(MatmulTime(row.line, work, time_of(row, work.flops), gpu, quantises))
    return found
