"""A timeline as lanes of spans, of a size that a browser can hold however long the step is."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import islice

import numpy as np

from simulator.base.units import format_us
from simulator.execution.occupancy import Occupancy
from simulator.execution.timeline import RankTimeline, Span, Timeline
from simulator.graph import COMPUTE_STREAM, Kind
from simulator.graph.recorded import Part, part_of
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.names import clipped, name_of, route_of, work_of
from simulator.reports.tables import percent
from simulator.views.drawing.charts import (
    COMPUTE,
    COPY,
    EXPOSED,
    HOST,
    IDLE,
    PARTS,
    PAUSE,
    TRANSFER,
    Lane,
    TimeUnit,
    Track,
)
from simulator.views.drawing.slices import Slicer, occupancy_slices

MOST_SPANS = 200_000
MOST_LANES = 32
MOST_RANKS = 16
_SLICES = 800
_LONGEST_LINE = 300
# What a compute lane shows: of a schedule, as the slicer orders them, and of a trace.
_OF_A_SCHEDULE = COMPUTE, EXPOSED, IDLE, HOST
_OF_A_TRACE = dict(zip(Part, (COMPUTE, EXPOSED, COPY, HOST, PAUSE), strict=True))

Explainer = Callable[[RankTimeline], StepBreakdown]


def make_track(
    name: str, timeline: Timeline, unit: TimeUnit, explainer: Explainer | None = None
) -> Track:
    """With an `explainer`, each span can say what it is, and each wait why it happens."""
    ranks = _shown_ranks(timeline)
    counts = [sum(span.runs for span in rank.distinct_spans()) for rank in ranks]
    most = MOST_SPANS if sum(counts) <= MOST_SPANS else MOST_SPANS // len(ranks)
    tips: dict[Hashable, tuple[int, Sequence[str]]] = {}
    lanes: list[Lane] = []
    for rank, count in zip(ranks, counts, strict=True):
        drawer = _Drawer(timeline, rank, unit, tips, explainer(rank) if explainer else None)
        if rank.occupancy:
            drawer.draw_trace(rank.occupancy, islice(rank.spans(), most), count <= most)
        else:
            for span in islice(rank.spans(), most):
                drawer.draw(span)
        if count > most:
            drawer.sum_up_the_rest()
        lanes += drawer.finish()
    remarks = []
    if len(lanes) > MOST_LANES:
        lanes = [lane for lane in lanes if lane.is_compute]
        remarks.append("Only compute streams are drawn: `lhsim run --trace` has the others.")
    if len(ranks) < len(timeline.ranks):
        remarks.append(f"{len(ranks)} of the {len(timeline.ranks):,} distinct ranks are drawn.")
    if max(counts) > most:
        remarks.append(
            f"The step has {sum(counts):,} spans. A rank's first {most:,} are drawn, and the rest "
            f"is summed in {_SLICES} slices of time."
        )
    return Track(name, lanes, [lines for _, lines in tips.values()], " ".join(remarks))


def _shown_ranks(timeline: Timeline) -> list[RankTimeline]:
    ranks = timeline.ranks
    if len(ranks) <= MOST_RANKS:
        return list(ranks)
    spread = {ranks[round(i)].rank for i in np.linspace(0, len(ranks) - 1, MOST_RANKS - 1)}
    return [rank for rank in ranks if rank.rank in spread or rank is timeline.busiest]


class _Drawer:
    """One rank's lanes."""

    def __init__(
        self,
        timeline: Timeline,
        rank: RankTimeline,
        unit: TimeUnit,
        tips: dict[Hashable, tuple[int, Sequence[str]]],
        breakdown: StepBreakdown | None,
    ) -> None:
        self._timeline, self._rank, self._unit = timeline, rank, unit
        self._tips, self._breakdown = tips, breakdown
        # To a hundredth of a µs, which keeps a page small.
        self._digits = 2 + round(np.log10(unit.us))
        self._lanes: dict[str, Lane] = {}
        self._lane(COMPUTE_STREAM)
        # How far each stream has been drawn.
        self._drawn_us = {COMPUTE_STREAM: 0.0}

    def _lane(self, stream: str) -> Lane:
        if stream not in self._lanes:
            is_compute, several = stream == COMPUTE_STREAM, len(self._timeline.ranks) > 1
            name = f"rank {self._rank.rank}" if is_compute and several else stream
            self._lanes[stream] = Lane(name, is_compute)
        return self._lanes[stream]

    def _add(self, stream: str, part: str, start_us: float, end_us: float, tip: int) -> None:
        start = round(start_us / self._unit.us, self._digits)
        end = round(end_us / self._unit.us, self._digits)
        if end > start:
            lane = self._lane(stream)
            lane.starts.append(start)
            lane.ends.append(end)
            lane.parts.append(PARTS.index(part))
            lane.tips.append(tip)
            self._drawn_us[stream] = end_us

    def _tip(self, key: Hashable, lines: Callable[[], Sequence[str]]) -> int:
        if key not in self._tips:
            self._tips[key] = len(self._tips), [clipped(s, _LONGEST_LINE) for s in lines() if s]
        return self._tips[key][0]

    def draw(self, span: Span) -> None:
        stream = span.stream
        if stream != COMPUTE_STREAM:
            self._add(stream, TRANSFER, span.start_us, span.end_us, self._about(span))
            return
        if span.start_us > span.ready_us:
            self._add(stream, HOST, span.ready_us, span.start_us, self._about(span))
        if span.op.kind is Kind.KERNEL:
            self._add(stream, COMPUTE, span.start_us, span.end_us, self._about(span))
        elif span.awaits and span.duration_us > 0:
            met_us = span.start_us + span.idle_us
            self._add(stream, IDLE, span.start_us, met_us, self._about(span.awaits, why=False))
            self._add(stream, EXPOSED, met_us, span.end_us, self._about(span.awaits))

    def draw_trace(self, occupancy: Occupancy, spans: Iterable[Span], is_whole: bool) -> None:
        """The compute lane shows what the whole GPU did, whichever stream did it."""
        by_position: dict[int, Span] = {}
        for span in spans:
            by_position.setdefault(span.position, span)
            if span.stream != COMPUTE_STREAM:
                part = COPY if part_of(span.op) is Part.COPY else TRANSFER
                self._add(span.stream, part, span.start_us, span.end_us, self._about(span))
        steps = self._rank.frame.steps
        for start_us, end_us, part_there, step, _ in occupancy.stretches:
            if not is_whole and steps[step].position not in by_position:
                break
            tip = self._about(by_position[steps[step].position], part_there is Part.COMMUNICATION)
            self._add(COMPUTE_STREAM, _OF_A_TRACE[part_there], start_us, end_us, tip)

    def _about(self, span: Span, why: bool = True) -> int:
        op, key, breakdown = span.op, (span.computation, span.position), self._breakdown
        if breakdown is None:
            return 0
        exposure = breakdown.exposures.get(key) if why else None

        def lines() -> list[str]:
            place, cluster = breakdown.place(key), self._timeline.cluster
            route = f" ({route_of(op, cluster)})" if op.kind is Kind.START else ""
            return [
                name_of(op),
                f"Why exposed: {exposure.reason}: {exposure.why}." if exposure else "",
                f"{op.name}: {work_of(op)}{route}",
                place.block + ("" if place.layer is None else f", number {place.layer}"),
                op.label,
                span.cost.why and f"Price: {span.cost.why}" + " (a guess)" * span.cost.guessed,
            ]

        return self._tip((key, self._rank.rank if exposure else None), lines)

    def sum_up_the_rest(self) -> None:
        frame, parts = self._rank.frame, list(_OF_A_SCHEDULE)
        edges_us = np.linspace(self._drawn_us[COMPUTE_STREAM], frame.duration_us, _SLICES + 1)
        streams = sorted({span.stream for span in self._rank.distinct_spans()} - {COMPUTE_STREAM})
        slices = Slicer(streams).slices(frame, edges_us.tolist())
        if occupancy := self._rank.occupancy:
            slices = np.hstack([occupancy_slices(occupancy, edges_us), slices[:, len(parts) :]])
            parts = list(_OF_A_TRACE.values())
        for start_us, end_us, parts_us in zip(edges_us, edges_us[1:], slices, strict=False):
            start_us, length_us = float(start_us), float(end_us - start_us)
            shares = [min(float(us) / length_us, 1.0) if length_us else 0.0 for us in parts_us]
            named = zip([*parts, *streams], shares, strict=True)
            lines = [f"A slice of {format_us(length_us)}, summed"]
            lines += [f"{name}: {percent(share)}" for name, share in named if share > 5e-4]
            tip = self._tip(tuple(lines), lines.copy)
            for stream, share in zip(streams, shares[len(parts) :], strict=True):
                free_us = max(start_us, self._drawn_us.get(stream, 0.0))
                self._add(stream, TRANSFER, free_us, start_us + share * length_us, tip)
            for part, share in zip(parts, shares, strict=False):
                self._add(COMPUTE_STREAM, part, start_us, start_us + share * length_us, tip)
                start_us += share * length_us

    def finish(self) -> list[Lane]:
        rank, tip = self._rank, self._tip("end", lambda: ["After this rank's last op"])
        exposed_us = rank.frame.duration_us + rank.tail_idle_us
        self._add(COMPUTE_STREAM, IDLE, rank.frame.duration_us, exposed_us, tip)
        self._add(COMPUTE_STREAM, EXPOSED, exposed_us, rank.end_us, tip)
        self._add(
            COMPUTE_STREAM,
            PAUSE if rank.occupancy else IDLE,
            rank.end_us,
            self._timeline.step_time_us,
            tip,
        )
        return list(self._lanes.values())
