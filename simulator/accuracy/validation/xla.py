"""lhsim beside real XLA, on modules for which the oracle recorded XLA's own costs and order.

module                       collective  matmul  fusions  lhs step  in place  memory  final
moe_4layer_2x8.b200.lhs_sol       0.00%   0.00%   -0.07%    +0.00%    100.0%   -2.9%  -2.9%
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.bundled import bundled_path
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_text
from simulator.base.spec import parse_spec
from simulator.costs.model import Cost
from simulator.costs.prices import Prices, price_graph
from simulator.costs.registry import load_cost_model
from simulator.execution.engine import execute
from simulator.execution.settings import ExecutionSettings
from simulator.formats.hlo.files import read_hlo
from simulator.formats.xla_release import release_of
from simulator.graph import Collective, Graph, Kind, Matmul, Op
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table
from simulator.scenario.overrides import apply_overrides
from simulator.scenario.xla_flags import read_xla_flags
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.problem import Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.schedule import Schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.scheduling.xla_timeline import timeline_prices, timeline_schedule

DEFAULT_MANIFEST = bundled_path("../shared/data/hlo/manifest.json").resolve()
# XLA's timeline adds 1 µs a dependency, which a GPU does not. Only a long step dwarfs that.
_LONG_US = 10_000
# XLA rounds each time to a quarter of a nanosecond, and some are sums of several.
_ROUNDING_US = 0.001
# JSON key → heading and format.
_COLUMNS = {
    "worst_collective_error": ("collective", ".2%"),
    "worst_matmul_error": ("matmul", ".2%"),
    "fusion_sum_error": ("fusions", "+z.2%"),
    "lhs_step_error": ("lhs step", "+z.2%"),
    "same_position_share": ("in place", ".1%"),
    "peak_memory_error": ("memory", "+z.1%"),
    "final_memory_error": ("final", "+z.1%"),
}
_CAPTION = (
    "collective, matmul: the worst op's error. fusions: the error of their sum. lhs step: our "
    "order against XLA's, under the same costs. in place: the ops in XLA's position, given XLA's "
    "costs. memory: our order's peak against XLA's buffer assignment. final: the same for XLA's "
    "final module, which holds what its later passes changed."
)


class PricedTwice(NamedTuple):
    op: Op
    ours_us: float
    xla_us: float


def validate_xla(manifest: PathLike | None = None) -> Validation:
    """A row for each module of an oracle's manifest that has a timeline."""
    path = Path(manifest or DEFAULT_MANIFEST)
    if manifest is None and not path.exists():
        problem = (
            "this suite needs the modules compiled by XLA, which do not ship with lhsim. "
            "docs/accuracy.md has its figures. If you have that corpus, name its manifest.json."
        )
        raise InputError(problem)
    data = read_document(path).data
    try:
        rows = [check_module(row, path.parent) for row in data["modules"] if row.get("timeline")]
    except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
        problem = f"not a manifest of the XLA oracle, or a timeline is damaged ({error})."
        raise InputError(problem, path) from None
    if not rows:
        raise InputError("no module in this manifest has a timeline. Compile with lhs_sol.", path)
    title = "XLA's order under our costs, beside the end of XLA's own timeline"
    return Validation(title, "us", rows, extra_tables=[_parity_table(rows)])


def check_module(row: Mapping[str, Any], folder: Path) -> Check:
    """One row of a manifest, under the flags that it was compiled with."""
    nodes, gpus = map(int, row["topology"].split("x"))
    cluster = Cluster(gpu=row["target"], nodes=nodes, gpus_per_node=gpus, nvlink_domain=gpus)
    graph = read_hlo(folder / row["before_lhs"], cluster.devices)
    timeline = _read_timeline(folder / row["timeline"], row["lhs"]["estimator"])
    scenario = apply_overrides(
        {}, read_xla_flags(" ".join(row["flags"]), graph.xla_releases).settings
    )
    settings = parse_spec(SchedulerSettings, Document(scenario.get("scheduler", {})))
    streams = ExecutionSettings(comm_streams=settings.overlap_limit)

    prices = price_graph(graph, cluster, load_cost_model(scenario.get("estimator", "xla")))
    xla_prices = replace(
        timeline_prices(graph, timeline, prices), model=prices.model, base=prices.base
    )
    xla_order = timeline_schedule(graph, timeline)
    our_order = make_schedule(Problem(graph, cluster, prices, settings))
    fed_order = make_schedule(Problem(graph, cluster, xla_prices, settings))

    def step_us(order: Schedule, under: Prices = prices) -> float:
        return execute(order, cluster, under, streams).step_time_us

    peak_bytes, xla_bytes = peak_memory(our_order).total_bytes, row["buffer_bytes"]["total"]
    extra: dict[str, Any] = {"xla_release": release_of(graph).name}
    extra |= _cost_errors(_priced_twice(graph, prices, xla_prices, timeline["computations"])) | {
        "lhs_step_error": _error(step_us(our_order), step_us(xla_order)),
        "same_position_share": _same_position_share(fed_order, xla_order),
        "peak_memory_bytes": peak_bytes,
        "peak_memory_error": _error(peak_bytes, xla_bytes),
        "final_memory_error": _error(_peak_as_given(folder / row["path"], cluster), xla_bytes),
    }
    measured_us = row["xla_estimate"]["entry_total"]
    return Check(
        f"{row['name']}.{row['target']}.{row['variant']}",
        step_us(xla_order, _entry_alone(graph, prices)),
        measured_us,
        "over 10 ms" if (measured_us or 0) > _LONG_US else "under 10 ms",
        extra,
    )


def _read_timeline(path: Path, estimator: str) -> dict[str, Any]:
    """Another pass records the S-curve's latencies, even if the SoL estimator is disabled."""
    timeline: dict[str, Any] = json.loads(read_text(path))
    column = timeline["columns"].index("sol_latency_us")
    for computation in timeline["computations"].values() if estimator == "approximate" else ():
        for instruction in computation["instructions"]:
            instruction[column] = None
    return timeline


def _priced_twice(
    graph: Graph, ours: Prices, xla: Prices, computations: Iterable[str]
) -> list[PricedTwice]:
    return [
        PricedTwice(op, our.time_us, its.time_us)
        for name in computations
        if name in graph.computations
        for op, our, its in zip(
            graph.computations[name].ops, ours.costs[name], xla.costs[name], strict=True
        )
    ]


def _cost_errors(ops: Sequence[PricedTwice]) -> dict[str, float | None]:
    # XLA's timeline lacks the latency of its own all-reduce kernels.
    working = [each for each in ops if each.op.does_work and not each.op.is_collective_fusion]
    fusions = [
        each
        for each in working
        if each.op.kind is Kind.KERNEL
        and each.op.opcode == "fusion"
        and not isinstance(each.op.work, Matmul)
    ]
    return {
        "worst_collective_error": _worst(e for e in working if isinstance(e.op.work, Collective)),
        "worst_matmul_error": _worst(e for e in working if isinstance(e.op.work, Matmul)),
        "fusion_sum_error": _error(sum(e.ours_us for e in fusions), sum(e.xla_us for e in fusions)),
    }


def _worst(ops: Iterable[PricedTwice]) -> float | None:
    return max(
        (max(abs(ours - xla) - _ROUNDING_US, 0) / max(xla, _ROUNDING_US) for _, ours, xla in ops),
        default=None,
    )


def _error(ours: float, xla: float) -> float | None:
    return ours / xla - 1 if xla else None


def _same_position_share(ours: Schedule, xla: Schedule) -> float:
    same = [
        mine == its
        for name, order in xla.orders.items()
        for mine, its in zip(ours.orders[name], order, strict=True)
    ]
    return sum(same) / len(same)


def _peak_as_given(module: Path, cluster: Cluster) -> int:
    graph = read_hlo(module, cluster.devices)
    orders = {name: range(len(each.ops)) for name, each in graph.computations.items()}
    return peak_memory(Schedule(graph, orders, keeps_sync_marks=True)).total_bytes


def _entry_alone(graph: Graph, prices: Prices) -> Prices:
    """XLA's timeline of the entry counts nothing for what runs inside a loop or a branch."""
    costs = {name: [Cost(0.0)] * len(each) for name, each in prices.costs.items()}
    return replace(prices, costs=costs | {graph.entry.name: prices.costs[graph.entry.name]})


def _parity_table(rows: Sequence[Check]) -> Table:
    def cell(row: Check, key: str) -> str:
        return "" if row.extra[key] is None else format(row.extra[key], _COLUMNS[key][1])

    header = ("module", "JAX", *(heading for heading, _ in _COLUMNS.values()))
    cells = [
        (row.id, row.extra["xla_release"], *(cell(row, key) for key in _COLUMNS)) for row in rows
    ]
    return Table("Parity with XLA", header, cells, caption=_CAPTION)
