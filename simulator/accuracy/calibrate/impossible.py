"""Measured rows that are faster than their hardware can be.

times.csv:14: 1.0 GiB in 90.0 µs is faster than nvlink allows, at a line rate of 450 GB/s a GPU.
"""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from simulator.accuracy.calibrate.collectives import Timed
from simulator.accuracy.calibrate.matmuls import beats_peak
from simulator.base.errors import InputError
from simulator.base.units import format_bytes, format_us
from simulator.formats.measurements.records import MatmulTime
from simulator.hardware.cluster import Link
from simulator.hardware.gpu import Gpu

R = TypeVar("R", Timed, tuple[str, MatmulTime])
# For a time that was printed with few digits.
_ROUNDING = 1.02
_ADVICE = "Check the units, and describe the cluster with --set cluster.gpu=NAME and the like."


def possible(rows: Sequence[R], gpu: Gpu, warnings: list[str]) -> list[R]:
    """A few impossible rows are left out. If most are, the others cannot be trusted either."""
    problems = [_over_line_rate(r) if isinstance(r, Timed) else _over_peak(r[1], gpu) for r in rows]
    faulty = [(row, problem) for row, problem in zip(rows, problems, strict=True) if problem]
    if faulty:
        (row, problem), count = faulty[0], f"{len(faulty):,} of {len(rows):,}"
        if 2 * len(faulty) > len(rows):
            problem = f"{problem} {count} rows are impossible. {_ADVICE}"
            raise InputError(problem, row[0], row[1].line)
        warnings.append(f"{row[0]}:{row[1].line}: {problem} Such rows were left out: {count}.")
    return [row for row, problem in zip(rows, problems, strict=True) if not problem]


def _over_peak(time: MatmulTime, gpu: Gpu) -> str:
    tflops = time.work.flops / time.time_us / 1e6
    return f"a matmul at {tflops:,.0f} TFLOP/s beats {gpu.name}'s peak." * beats_peak(time, gpu)


def _over_line_rate(row: Timed) -> str:
    time_us = row.time.time_us or 0.0
    for link, size_bytes in _least_traffic(row):
        if time_us * _ROUNDING < link.transfer_us(size_bytes):
            limit = "the stated NICs allow" if link.name == "nic" else f"{link.name} allows"
            return (
                f"{format_bytes(row.time.size_bytes)} in {format_us(time_us)} is faster than "
                f"{limit}, at a line rate of {link.bytes_per_s / 1e9:,.3g} GB/s a GPU."
            )
    return ""


def _least_traffic(row: Timed) -> Iterator[tuple[Link, float]]:
    """What one GPU's link must carry under any algorithm, even one that reduces in the switch."""
    time, cluster = row.time, row.setting.cluster
    if time.backend == "deepep":  # It sends a token once for all its experts on a GPU.
        return
    per_domain = min(cluster.nvlink_domain, time.ranks)
    # Beside it, a NIC of any make brings in no more than that link does.
    yield cluster.local_link, time.size_bytes * (1 - 1 / time.ranks) / (1 + row.is_across)
    if row.is_across and not any(what.startswith("nic_gbps") for what in row.setting.assumed):
        yield cluster.network_link, time.size_bytes * (1 - per_domain / time.ranks) / per_domain
