"""Any file of measurements, told by its content."""

from simulator.base.errors import InputError
from simulator.base.files import PathLike, decode_text, read_bytes
from simulator.formats.measurements import parquet
from simulator.formats.measurements.nccl_tests import (
    is_nccl_tests_log,
    is_surely_a_log,
    read_nccl_tests,
)
from simulator.formats.measurements.nccl_tests_json import as_log, is_nccl_tests_json
from simulator.formats.measurements.plain_table import UNKNOWN_FORMAT, is_header, read_plain_table
from simulator.formats.measurements.records import Answers, Measurements
from simulator.formats.measurements.xla_perf_table import is_xla_perf_table, read_xla_perf_table
from simulator.formats.tables import check_lines, has_header, parse_table


def read_measurements(path: PathLike, answers: Answers) -> Measurements:
    data = read_bytes(path)
    if data.startswith(parquet.MAGIC):
        return read_plain_table(parquet.parse_parquet(data, path), answers)
    if data.startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer, not the table. Run `git lfs pull`.", path)
    text = decode_text(data, path)
    check_lines(text, path)
    if is_nccl_tests_json(text):
        return read_nccl_tests(as_log(text, path), path, answers)
    if has_header(text, is_header):
        # With tabs between its words, a log's header passes for a table's.
        if is_surely_a_log(text):
            return read_nccl_tests(text, path, answers)
    else:
        if is_xla_perf_table(text):
            return read_xla_perf_table(text, path)
        if is_nccl_tests_log(text):
            return read_nccl_tests(text, path, answers)
        if text.strip():
            raise InputError(UNKNOWN_FORMAT, path)
    return read_plain_table(parse_table(text, path, is_header), answers)
