"""A step breakdown in words and tables, short enough for a screen or two. JSON holds every row."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeVar

from simulator.base.text import counted, some_of
from simulator.base.units import format_bytes, format_us
from simulator.execution.timeline import RankTimeline, Timeline
from simulator.graph import Kind, Op
from simulator.graph.recorded import Part, part_of
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.layers import BY_STRUCTURE
from simulator.reports.explain.names import clipped, idle_name, name_of, plain, program_name
from simulator.reports.explain.sums import Sum, most_exposed
from simulator.reports.tables import Table, percent
from simulator.scheduling.memory import MemoryUse

T = TypeVar("T")
_ROWS = 6
_NUMBER = re.compile(r"(?<![a-zA-Z\d])\d+")
# Less than this prints as zero.
_SEEN_US = 0.05
_SEEN_SHARE = 0.0005


def listed(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def summary(timeline: Timeline, rank: RankTimeline) -> str:
    step_us = timeline.step_time_us
    totals = rank.totals(step_us)
    waits = [
        (idle_name(timeline.is_trace), totals.idle_us),
        ("waiting for the host", totals.host_us),
    ]
    parts = [
        f"{format_us(time_us)} ({percent(time_us / step_us)}) {what}"
        for what, time_us in (
            ("of compute", totals.compute_us),
            ("of exposed communication", totals.exposed_comm_us),
            ("of copies", totals.copy_us),
            *(waits[::-1] if timeline.is_trace else waits),
        )
        if time_us > _SEEN_SHARE * step_us
    ]
    said = f"The step takes {format_us(step_us)}" + (f": {listed(parts)}." if parts else ".")
    if len(by_stage := timeline.exposed_by_stage_us) == 1:
        return said
    own = [each.entry for each in timeline.schedule.graph.programs].index(rank.program.entry)
    word, worst = program_name(timeline.is_trace), by_stage.index(max(by_stage))
    return (
        f"{said} That is on {word} {own}. {word.capitalize()} {worst} has the most "
        f"exposed communication, {format_us(max(by_stage))}."
    )


def findings(breakdown: StepBreakdown) -> Iterator[str]:
    yield summary(breakdown.timeline, breakdown.rank)
    totals = breakdown.rank.totals(breakdown.timeline.step_time_us)
    if not breakdown.exposures:
        if totals.comm_us:
            yield f"All {format_us(totals.comm_us)} of communication is hidden."
        return
    family, worst = max(breakdown.collectives.items(), key=lambda pair: pair[1].exposed_us)
    reasons = [
        f"{reason} ({format_us(time_us)})"
        for reason, time_us in breakdown.reasons_us.items()
        if time_us >= 0.005 * totals.exposed_comm_us
    ]
    yield (
        f"Most exposed is {clipped(str(family), 70)}, with {format_us(worst.exposed_us)}. "
        f"Why communication is exposed: {listed(reasons)}."
    )


def _first(
    rows: Sequence[tuple[T, Sum]], most: int = _ROWS
) -> tuple[Sequence[tuple[T, Sum]], list[Sum]]:
    """Some rows and the others, of which there is never just one."""
    shown = len(rows) if len(rows) <= most + 1 else most
    return rows[:shown], [each for _, each in rows[shown:]]


def by_layer(breakdown: StepBreakdown) -> Table:
    step_us = breakdown.timeline.step_time_us or 1.0
    blocks = [pair for pair in breakdown.blocks.items() if pair[1].time_us]
    shown, rest = _first(sorted(blocks, key=lambda pair: -pair[1].time_us), 8)
    names = {name for name, _ in shown}
    waits = any(each.idle_us + each.host_us > _SEEN_SHARE * step_us for _, each in blocks)
    copies = any(each.copy_us > _SEEN_SHARE * step_us for _, each in blocks)

    def row(name: str, sums: Sequence[Sum], repeats: int = 0) -> list[str]:
        time_us = sum(each.time_us for each in sums)
        return [
            clipped(name),
            f"{repeats:,} × {format_us(time_us / repeats)}" if repeats > 1 else "",
            format_us(time_us),
            percent(time_us / step_us),
            format_us(sum(each.compute_us for each in sums)),
            format_us(sum(each.exposed_us for each in sums)),
            *[format_us(sum(each.copy_us for each in sums))] * copies,
            *[format_us(sum(each.idle_us + each.host_us for each in sums))] * waits,
        ]

    rows = [row(name, [each], breakdown.repeats_of(name)) for name, each in blocks if name in names]
    rows += [row(f"{len(rest):,} others", rest)] if rest else []
    rows += [row("step", [each for _, each in blocks])] if len(rows) > 1 else []
    header = [
        "part",
        "each",
        "time",
        "share",
        "compute",
        "exposed",
        *["copies"] * copies,
        *["waiting"] * waits,
    ]
    return Table("By layer", header, rows, caption=" ".join(_about_layers(breakdown)))


def _about_layers(breakdown: StepBreakdown) -> Iterator[str]:
    layers = {place: each for place, each in breakdown.layers.items() if place.layer is not None}
    if any(place.found_by == BY_STRUCTURE for place in layers):
        yield "The layers were found from the graph's repeated structure."
    if layers and (worst := max(layers, key=lambda p: layers[p].exposed_us)):
        exposed_us = layers[worst].exposed_us
        if exposed_us >= _SEEN_US:
            where = f"number {worst.layer} of the {worst.block}"
            yield f"Most exposed is {where}, with {format_us(exposed_us)}."


def by_rank(breakdown: StepBreakdown) -> Table:
    timeline = breakdown.timeline
    ranks = [breakdown.rank, *(rank for rank in timeline.ranks if rank is not breakdown.rank)][:8]
    rows = []
    for rank in sorted(ranks, key=lambda rank: rank.rank):
        totals = rank.totals(timeline.step_time_us)
        times_us = [totals.compute_us, totals.exposed_comm_us, totals.idle_us, totals.host_us]
        times_us += [totals.copy_us] * timeline.is_trace
        rows.append([f"{rank.rank:,}", f"{rank.count:,}", *map(format_us, times_us)])
    waits = (
        ["idle", "for the host", "copies"]
        if timeline.is_trace
        else ["for other ranks", "for the host"]
    )
    header = "rank", "like it", "compute", "exposed", *waits
    more = len(timeline.ranks) - len(ranks)
    caption = (
        f"The other tables are those of rank {breakdown.rank.rank}, which computes for longest."
    )
    return Table("By rank", header, rows, caption=caption + f" {more:,} more roles." * (more > 0))


def by_collective(breakdown: StepBreakdown) -> Table:
    shown, rest = _first(list(breakdown.collectives.items()))
    waits = any(each.idle_us >= _SEEN_US for each in breakdown.collectives.values())

    def figures(sums: Sequence[Sum]) -> list[str]:
        runs = sum(each.runs for each in sums)
        size_bytes = sum(each.size_bytes for each in sums) / (runs or 1)
        return [
            f"{runs:,} × {format_bytes(size_bytes)}",
            format_us(sum(each.comm_us for each in sums)),
            format_us(sum(each.exposed_us for each in sums)),
            *[format_us(sum(each.idle_us for each in sums))] * waits,
        ]

    rows = [
        [clipped(str(family)), family.kind, family.route, *figures([each])]
        for family, each in shown
    ]
    rows += [[f"{len(rest):,} others", "", "", *figures(rest)]] if rest else []
    header = ["name", "kind", "over", "mean size", "time", "exposed", *["waiting"] * waits]
    return Table("By collective", header, rows, text_columns=3)


def why_exposed(breakdown: StepBreakdown) -> Table:
    rows = []
    for family, each in list(breakdown.collectives.items())[: _ROWS + 1]:
        if each.exposed_us >= _SEEN_US and (key := most_exposed(each.keys, breakdown.exposures)):
            worst = breakdown.exposures[key]
            op = ", ".join([worst.entry.op.name, *origin_of(worst.entry.op, breakdown)])
            rows.append([clipped(str(family)), f"{worst.reason}: {worst.why} ({op})"])
    return Table("Why, for the most exposed op of each", (), rows, text_columns=2)


def origin_of(start: Op, breakdown: StepBreakdown) -> list[str]:
    """XLA keeps the name and line of only one of the collectives that it combines."""
    source, parts, _ = breakdown.origin(start)
    if parts == 1:
        return [clipped(source, 60)] * bool(source)
    return [f"combined from {parts:,}", *[f"one of them at {clipped(source, 60)}"] * bool(source)]


def by_kernel(breakdown: StepBreakdown) -> Table:
    step_us = breakdown.timeline.step_time_us or 1.0
    shown, rest = _first(list(breakdown.kernels.items()), 5)

    def figures(sums: Sequence[Sum]) -> list[str]:
        time_us = sum(each.compute_us + each.copy_us for each in sums)
        runs = sum(each.runs for each in sums)
        return [f"{runs:,}", format_us(time_us), percent(time_us / step_us)]

    rows = [[clipped(name), clipped(kind, 28), *figures([each])] for (name, kind), each in shown]
    rows += [[f"{len(rest):,} others", "", *figures(rest)]] if rest else []
    stretch_us = breakdown.stretch_us
    caption = f"Kernels take {format_us(stretch_us)} longer than they would on an undisturbed GPU."
    header = "name", "kind", "count", "time", "share"
    return Table("By kernel", header, rows, 2, caption=caption * (stretch_us >= _SEEN_US))


def critical_path(breakdown: StepBreakdown) -> Table:
    step_us = breakdown.timeline.step_time_us or 1.0
    parts = [
        f"{kind} {format_us(time_us)} ({percent(time_us / step_us)})"
        for kind, time_us in breakdown.path_us.items()
        if time_us > _SEEN_SHARE * step_us
    ]
    rows = [["made of", some_of(parts, 5)]] if parts else []
    transfers = [each for each in breakdown.path if each.op.kind is Kind.START and each.time_us]
    if breakdown.timeline.is_trace:
        transfers = [each for each in transfers if part_of(each.op) is not Part.COMPUTE]
    longest = sorted(transfers, key=lambda each: -each.time_us)[:3]
    if longest:
        named = [f"{each.op.name} ({format_us(each.time_us)})" for each in longest]
        rows.append(["longest transfers", ", ".join(named)])
    ranks = [f"{rank:,}" for rank in sorted({each.rank for each in breakdown.path})]
    rows += [["through ranks", some_of(ranks, 8)]] if len(breakdown.timeline.ranks) > 1 else []
    ops = counted(sum(each.runs for each in breakdown.path), "op")
    return Table(f"Critical path: {ops}", (), rows, text_columns=2)


def by_link(breakdown: StepBreakdown) -> Table:
    rows = [
        [
            load.link,
            format_bytes(load.size_bytes),
            format_us(load.busy_us),
            percent(load.busy_share),
        ]
        for load in breakdown.links
    ]
    return Table("By link, for one GPU and direction", ("link", "bytes", "busy", "share"), rows)


def memory_peak(memory: MemoryUse) -> Table:
    sizes: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for buffer in memory.live_at_peak:
        name = _NUMBER.sub("*", plain(buffer.label) or plain(buffer.name) or buffer.name)
        sizes[name] += buffer.size_bytes
        counts[name] += 1
    groups = [(clipped(name), counts[name], size) for name, size in sizes.most_common()]
    if len(groups) > 6:
        _, rest_counts, rest_sizes = zip(*groups[5:], strict=True)
        groups[5:] = [(f"{len(rest_counts):,} others", sum(rest_counts), sum(rest_sizes))]
    rows = [
        [name, f"{count:,}", format_bytes(size), percent(size / memory.total_bytes)]
        for name, count, size in groups
    ]
    return Table(
        f"Live at the memory peak: {format_bytes(memory.total_bytes)}",
        ("defined by", "buffers", "size", "share"),
        rows,
        caption=f"The peak is at {memory.peak_op.name} ({clipped(name_of(memory.peak_op))}). "
        f"The step's inputs hold {format_bytes(memory.parameter_bytes)} throughout.",
    )
