"""What a page is made of. All text here is plain: it is escaped where it is drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from simulator.reports.tables import Table

INK, MUTED, RULE = "#1c2430", "#5d6878", "#e3e7ec"
# Blue against vermilion, and the rest by lightness, so that no colour vision is needed.
COMPUTE, EXPOSED, IDLE, HOST, TRANSFER, COPY, PAUSE = PARTS = (
    "compute",
    "exposed communication",
    "waiting for other ranks",
    "waiting for the host",
    "transfer",
    # A trace has these two, the second in place of the wait for other ranks.
    "copies",
    "otherwise idle",
)
PART_COLOURS = dict(
    zip(
        PARTS,
        ("#3f6fa6", "#e2600e", "#cfd4db", "#454c57", "#9cc7e4", "#2f8f73", "#cfd4db"),
        strict=True,
    )
)
# Okabe and Ito's palette for colour-blind readers, without its yellow.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#454c57")
MARKERS = ("o", "s", "D", "^")

Values = Sequence[float | None]


class TimeUnit(NamedTuple):
    name: str
    us: float


def time_unit(longest_us: float) -> TimeUnit:
    if longest_us >= 1e7:
        return TimeUnit("s", 1e6)
    return TimeUnit("ms", 1e3) if longest_us >= 2e3 else TimeUnit("µs", 1.0)


@dataclass(frozen=True)
class Axis:
    # With its unit.
    title: str
    log: bool = False
    from_zero: bool = False
    # Places and their labels, where the numbers alone would not do.
    ticks: Sequence[tuple[float, str]] = ()
    # Each tick is a row, one below the other from 0 down, and none may be left out.
    names_rows: bool = False


@dataclass(frozen=True)
class Series:
    # Empty for one that the legend leaves out.
    name: str
    x: Values
    y: Values
    colour: str = PALETTE[0]
    # A line style of matplotlib's, or "steps"; a marker of matplotlib's, or "ring".
    line: str = "solid"
    marker: str = ""
    hover: Sequence[str] = ()


class Rule(NamedTuple):
    """A labelled line across a chart, at a value of one axis."""

    axis: Literal["x", "y"]
    at: float
    label: str


@dataclass(frozen=True)
class Lines:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    rules: Sequence[Rule] = ()


@dataclass(frozen=True)
class Bars:
    """One bar for each label, made of parts."""

    title: str
    axis: str
    labels: Sequence[str]
    parts: dict[str, Sequence[float]]
    # What stands at each bar's end.
    ends: Sequence[str] = ()
    rules: Sequence[Rule] = ()
    # With a name for what the labels count, the bars stand upright, side by side.
    across: str = ""


@dataclass(frozen=True)
class HeatMap:
    title: str
    x: Axis
    y: Axis
    scale: str
    # By y, then x. The ticks of both axes name every cell.
    values: Sequence[Values]
    more_is_better: bool = False
    # The x and y of the cells to cross out.
    crossed: Sequence[tuple[int, int]] = ()


@dataclass(frozen=True)
class Lane:
    """One stream's spans, in the order of time. Its lists go by span."""

    name: str
    is_compute: bool
    starts: list[float] = field(default_factory=list)
    ends: list[float] = field(default_factory=list)
    # An index into PARTS, and one into the track's `tips`.
    parts: list[int] = field(default_factory=list)
    tips: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Track:
    """One schedule's lanes."""

    name: str
    lanes: Sequence[Lane]
    # What to say of a span: its name, and further lines.
    tips: Sequence[Sequence[str]]
    # What had to be left out or summed.
    remark: str = ""


@dataclass(frozen=True)
class Timelines:
    title: str
    unit: TimeUnit
    end: float
    tracks: Sequence[Track]
    memory: Lines | None = None

    @property
    def rows(self) -> list[list[tuple[float, float]]]:
        """For each track, each lane's top and bottom, in heights of a compute lane."""
        rows: list[list[tuple[float, float]]] = []
        bottom = 0.0
        for track in self.tracks:
            scale = 0.7 if len(track.lanes) > 8 else 1.0
            bottom += 0.7 * bool(track.name)
            rows.append([])
            for lane in track.lanes:
                top = bottom + (0.16 if lane.is_compute else 0.06)
                bottom = top + scale * (1.0 if lane.is_compute else 0.5)
                rows[-1].append((top, bottom))
        return rows

    @property
    def seen_parts(self) -> list[str]:
        """Those that are wide enough, all told, to deserve a place in the legend."""
        widths = [0.0] * len(PARTS)
        for lane in (lane for track in self.tracks for lane in track.lanes):
            for part, start, end in zip(lane.parts, lane.starts, lane.ends, strict=True):
                widths[part] += end - start
        return [part for part, width in zip(PARTS, widths, strict=True) if width > 5e-4 * self.end]


Chart = Lines | Bars | HeatMap | Timelines


class Tile(NamedTuple):
    label: str
    value: str
    remark: str = ""


@dataclass(frozen=True)
class Section:
    heading: str
    items: Sequence[Chart | Table]
    lead: str = ""


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    findings: Sequence[str]
    sections: Sequence[Section]
    tiles: Sequence[Tile] = ()
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Picture:
    """The part of a page that one figure can hold."""

    title: str
    finding: str
    charts: Sequence[Chart]
