"""Each cost model's time against size for a step's main collectives, over measured points."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from simulator.base.units import format_bytes, format_us
from simulator.costs.hardware import stored
from simulator.costs.hardware.collectives.curves import Curve
from simulator.costs.hardware.collectives.pricing import case_of
from simulator.costs.model import CostModel, GraphDependent
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.execution.timeline import Timeline
from simulator.graph import COMPUTE_STREAM, Collective, Op
from simulator.graph.builder import groups_for
from simulator.hardware.cluster import Cluster
from simulator.reports.explain.names import route_of
from simulator.views.drawing.charts import INK, PALETTE, Axis, Lines, Rule, Section, Series

_MOST_CHARTS = 4
_OCTAVES = range(12, 33)
_TICKS = [(float(2**n), format_bytes(2**n).replace(".0", "")) for n in _OCTAVES[::4]]
_LEAD = (
    "One collective on an idle machine. Rings are published measurements of the same GPU and "
    "layout, where lhsim holds any; the hardware model is fitted to them."
)


def cost_section(timeline: Timeline, models: Sequence[CostModelLike]) -> Section:
    graph, cluster = timeline.schedule.graph, timeline.cluster
    named: dict[str, CostModel] = {}
    for each in models:
        model: Any = load_cost_model(each)
        if (name := model.name) not in named:
            is_dependent = isinstance(model, GraphDependent)
            named[name] = model.for_graph(graph, cluster)[0] if is_dependent else model
    own = _main_collectives(timeline)
    # Across nodes little is measured, so the same kinds are shown inside one node as well.
    inside = [_inside_a_node(op, work, cluster) for op, work in own if not _measured(work, cluster)]
    layouts = {(work.kind, route_of(op, cluster)) for op, work in own[: _MOST_CHARTS - 1]}
    extra = [
        (op, work)
        for op, work in inside
        if _measured(work, cluster) and (work.kind, route_of(op, cluster)) not in layouts
    ][:1]
    charts = [
        _chart(op, work, named, cluster, True) for op, work in own[: _MOST_CHARTS - len(extra)]
    ]
    charts += [_chart(op, work, named, cluster, False) for op, work in extra]
    return Section("What the cost models believe", charts, _LEAD)


def _main_collectives(timeline: Timeline) -> list[tuple[Op, Collective]]:
    """For each kind and route, the longest first, the op that takes the most time."""
    times_us: dict[tuple[str, str], Counter[Collective]] = {}
    ops: dict[Collective, Op] = {}
    for span in timeline.busiest.distinct_spans():
        op, work = span.op, span.op.work
        is_priced = isinstance(work, Collective) and op.given_us is None
        if span.stream != COMPUTE_STREAM and isinstance(work, Collective) and is_priced:
            ops[work] = op
            layout = work.kind, route_of(op, timeline.cluster)
            times_us.setdefault(layout, Counter())[work] += span.duration_us * span.runs  # type: ignore[assignment]
    main = (
        each.most_common(1)[0][0] for each in sorted(times_us.values(), key=lambda c: -c.total())
    )
    return [(ops[work], work) for work in main if work.group_size > 1]


def _inside_a_node(op: Op, work: Collective, cluster: Cluster) -> tuple[Op, Collective]:
    gpus = cluster.gpus_per_node
    work = replace(work, groups=groups_for(work.kind, gpus, gpus))
    return op._replace(work=work), work


def _measured(work: Collective, cluster: Cluster) -> Curve | None:
    case = case_of(work, cluster)
    table = stored.load(stored.table_path(f"collectives_{case.family}"))
    same = (each for each in table.get("curves", ()) if each["gpu"] == cluster.gpu.name)
    for curve in map(Curve.model_validate, same):
        at, nic_rate = case.span.at, cluster.network_link.bytes_per_s
        same_network = curve.domains == 1 or curve.nic_bytes_per_s == nic_rate
        if (
            case.takes(curve)
            and (curve.ranks, curve.domains) == (at.ranks, at.domains)
            and same_network
        ):
            return curve
    return None


def _chart(
    op: Op, work: Collective, models: dict[str, CostModel], cluster: Cluster, in_step: bool
) -> Lines:
    series = list(_curves(op, work, models, cluster))
    if curve := _measured(work, cluster):
        points = [
            p for p in zip(curve.size_bytes, curve.time_us, strict=True) if p[0] >= 2 ** _OCTAVES[0]
        ]
        series.append(replace(_series("measured", points), colour=INK, line="", marker="ring"))
    size = work.buffer_bytes
    rules = [Rule("x", size, f"this step: {format_bytes(size)}")] if in_step and size else []
    title = f"{work.kind}: {route_of(op, cluster)}" + " (not in this step)" * (not in_step)
    x = Axis("size, as nccl-tests counts it", log=True, ticks=_TICKS)
    return Lines(title, x, Axis("time, µs", log=True), series, rules)


def _curves(
    op: Op, work: Collective, models: dict[str, CostModel], cluster: Cluster
) -> Iterator[Series]:
    sizes = [2**octave for octave in _OCTAVES]
    # Without its name and hints, a profile cannot take it for the op that it was made from.
    ops = [
        op._replace(
            name="", hints=(), work=replace(work, buffer_bytes=size, first_operand_bytes=None)
        )
        for size in sizes
    ]
    for place, (name, model) in enumerate(models.items()):
        costs = (model.price(each, cluster) for each in ops)
        points = [
            (size, c.time_us) for size, c in zip(sizes, costs, strict=True) if c and c.time_us
        ]
        # Models often agree, and dashes let the one underneath show.
        line = ("solid", "dashed", "dotted")[place % 3]
        yield replace(_series(name, points), colour=PALETTE[place % len(PALETTE)], line=line)


def _series(name: str, points: Sequence[tuple[int, float]]) -> Series:
    hover = [f"{name}\n{format_bytes(size)}: {format_us(time_us)}" for size, time_us in points]
    return Series(
        name, [size for size, _ in points], [time_us for _, time_us in points], hover=hover
    )
