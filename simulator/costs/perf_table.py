"""XLA's measured tables, read as XLA reads them: collectives inside a node, and matmuls."""

import math
from functools import cache
from itertools import product
from typing import Any, ClassVar, Literal

from simulator.base.bundled import bundled_path
from simulator.base.files import read_text
from simulator.base.text import counted
from simulator.base.units import format_bytes
from simulator.costs.model import Cost
from simulator.costs.spread import NodeOptions, Spread, spread, transfer_bytes
from simulator.formats.xla_release import Release
from simulator.graph import Collective, CollectiveKind, Groups, Matmul, Op, dtype_bits
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import Gpu

_MEASURED_GPUS = 8
_BATCHES = 1, 4
_EXTENTS = 256, 4096
_MUTUAL = "two_way_all_mutual"
_BF16 = "bf16", "bf16", "bf16"


class PerfTable(NodeOptions):
    by_work: ClassVar[bool] = True

    # Whose tables to read, if not those of the cluster's GPU.
    arch: Literal["sm_90", "sm_100"] | None = None

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        work, release = op.work, self.xla_release
        tables = release.tables[self.arch] if self.arch else tables_of(cluster.gpu, release)
        if not (op.does_work and tables):
            return None
        if isinstance(work, Matmul) and _is_known_as_matmul(op, work):
            return _matmul(work, tables["matmuls"])
        if not isinstance(work, Collective) or not self._has_row(work, cluster):
            return None
        if not op.is_collective_fusion:
            return _collective(work, tables["collectives"], release)
        strategy, formula = op.hint("kernel_strategy"), release.collective_fusions
        return _shots(work, strategy, cluster.gpu, formula) if strategy and formula else None

    def _has_row(self, work: Collective, cluster: Cluster) -> bool:
        if spread(work.groups, self.partition_gpus(cluster)) is not Spread.INSIDE:
            return False
        if self.xla_release.tables_reach_beyond_a_node:
            return True
        if not work.groups.are_pairs:
            return spread(work.groups, self.node_gpus(cluster)) is Spread.INSIDE
        # Told of smaller nodes, XLA takes its other measured permutes to have crossed them.
        smaller = (self.gpus_per_node or _MEASURED_GPUS) < _MEASURED_GPUS
        return not smaller or _permute_pattern(work.groups) == _MUTUAL


def tables_of(gpu: Gpu, release: Release) -> dict[str, str]:
    """The names of the tables that XLA uses for this GPU; none if it lacks either."""
    by_arch = release.tables.get(gpu.arch.removesuffix("a"), {})
    return release.tables.get(gpu.device_name, by_arch)


def _is_known_as_matmul(op: Op, work: Matmul) -> bool:
    """XLA's estimator knows neither another library's matmul, nor cuBLAS inside a fusion."""
    is_plain_cublas = op.opcode == "custom-call" and op.target.startswith("__cublas")
    return not work.convolution and (is_plain_cublas or not op.custom_call)


def _collective(work: Collective, table: str, release: Release) -> Cost | None:
    """Nothing is interpolated: the nearest row's throughput is applied to the true size."""
    rows = _collective_rows(table, work.kind)
    own = _pattern(work.groups)
    if work.groups.are_pairs or own in rows:
        rows = {own: rows[own]} if own in rows else {}
    size_bytes = transfer_bytes(work)

    def distance(point: tuple[str, int]) -> tuple[int, ...]:
        """XLA takes bytes and ranks for two axes of one plane. A tie goes up."""
        ranks = int(point[0].rpartition("x")[2]) if point[0][0].isdecimal() else 0
        return (point[1] - size_bytes) ** 2 + (ranks - work.group_size) ** 2, -point[1], -ranks

    most_bytes = release.largest_table_bytes or math.inf
    points = [(key, size) for key, row in rows.items() for size in row if size <= most_bytes]
    if not points:
        return None
    pattern, column = min(points, key=distance)
    rate = rows[pattern][column]
    ranks = pattern.rpartition("x")[2]
    among = f"{ranks} GPUs" if ranks.isdecimal() else f"{pattern.replace('_', ' ')} pairs"
    why = f"XLA's table: {rate / 1e9:,.4g} GB/s, as for {format_bytes(column)} on {among}"
    return Cost(size_bytes / rate * 1e6, why)


def _shots(work: Collective, strategy: str, gpu: Gpu, formula: dict[str, Any]) -> Cost:
    """XLA's own all-reduce kernel: each GPU reads all of its peers' buffers, or a share twice."""
    ranks, shots = work.group_size, 1 if strategy.endswith("ONE_SHOT") else 2
    sent_bytes = (ranks - 1) * work.buffer_bytes * (1 if shots == 1 else 2 / ranks)
    link_s = sent_bytes / (formula["nvlink_efficiency"] * (gpu.nvlink_bytes_per_s or math.inf))
    memory_s = 2 * work.buffer_bytes / gpu.memory_bytes_per_s
    barrier_us = formula["barrier_us"].get(gpu.device_name, formula["barrier_us"]["other"])
    time_us = formula["launch_us"] + shots * barrier_us + (link_s + memory_s) * 1e6
    return Cost(time_us, f"XLA's NVLink formula for an all-reduce in {counted(shots, 'shot')}")


@cache
def _collective_rows(table: str, kind: CollectiveKind) -> dict[str, dict[int, float]]:
    rows = _table("xla_collectives").items()
    return {key[2]: row for key, row in rows if key[:2] == (table, kind)}


def _pattern(groups: Groups) -> str:
    if groups.are_pairs:
        return _permute_pattern(groups)
    count, size = len(groups.members), groups.size
    return f"{count}x{size}" if groups == Groups.strided(count * size, size) else ""


def _permute_pattern(pairs: Groups) -> str:
    edges = set(pairs.members)
    if not {source for source, _ in edges} & {target for _, target in edges}:
        return "one_way"
    mutual = all((target, source) in edges for source, target in edges)
    return _MUTUAL if mutual else "two_way_non_mutual"


def _matmul(work: Matmul, name: str) -> Cost:
    table = _table("xla_matmuls")
    dtypes = work.lhs_dtype, work.rhs_dtype, work.out_dtype
    measured = (name, *dtypes, "1", "256", "256") in table
    # For other types XLA stretches both the matmul and the bf16 grid, and so its FLOPs too.
    stretch, grid = (1, 1) if measured else (-(-dtype_bits(work.out_dtype) // 8), 2)
    dims = work.batch, work.m * stretch, work.n * stretch, work.k * stretch
    low, high = (extent * grid for extent in _EXTENTS)
    corners = product(
        _powers_around(dims[0], *_BATCHES), *(_powers_around(dim, low, high) for dim in dims[1:])
    )
    rates = weights = 0.0
    for corner in corners:
        batch, m, n, k = corner
        row = table[
            name, *(dtypes if measured else _BF16), *map(str, (batch, m // grid, n // grid))
        ]
        weight = 1 / (1 + sum((a - b) ** 2 for a, b in zip(corner, dims, strict=True)))
        rates += weight * row[k // grid]
        weights += weight
    flops_per_s = rates / weights
    why = f"XLA's table: {flops_per_s / 1e12:,.4g} TFLOP/s"
    if not measured:
        why += f"; it lacks {'×'.join(dtypes[:2])}→{dtypes[2]}, and counts {stretch**3}× the FLOPs"
    return Cost(work.flops * stretch**3 / flops_per_s * 1e6, why, guessed=not measured)


def _powers_around(value: int, low: int, high: int) -> tuple[int, int]:
    value = min(max(value, low), high)
    return 1 << (value.bit_length() - 1), 1 << (value - 1).bit_length()


@cache
def _table(name: str) -> dict[tuple[str, ...], dict[int, float]]:
    """Rates by their row's leading columns, then by size."""
    lines = read_text(bundled_path(f"models/tables/{name}.csv")).splitlines()
    _, *rows = (line.split(",") for line in lines if not line.startswith("#"))
    return {tuple(key): dict(map(_rate, rates.split())) for *key, rates in rows}


def _rate(cell: str) -> tuple[int, float]:
    size, _, rate = cell.partition(":")
    return int(size), float(rate)
