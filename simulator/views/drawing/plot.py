"""A picture as PNG, SVG or PDF, drawn by matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, NullFormatter
from matplotlib.transforms import Bbox

from simulator.base.text import printable
from simulator.views.drawing.charts import (
    COMPUTE,
    EXPOSED,
    INK,
    MUTED,
    PALETTE,
    PART_COLOURS,
    PARTS,
    RULE,
    Axis,
    Bars,
    Chart,
    HeatMap,
    Lane,
    Lines,
    Picture,
    Rule,
    Timelines,
)

_WIDTH_INCHES, _DOTS_PER_INCH = 9.0, 150
_STYLE: dict[Any, Any] = {
    # A name between dollar signs is a name.
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": MUTED,
    "axes.axisbelow": True,
    "axes.grid": True,
    "grid.color": RULE,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.hashsalt": "lhsim",
    "pdf.fonttype": 42,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.{size}.size": 0 for axis in "xy" for size in ("major", "minor")},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
}
_MARKERS = {
    "circle": "o",
    "square": "s",
    "diamond": "D",
    "triangle": "^",
    "ring": "o",
    "cross": "x",
}
_LINES = {"": "none", "solid": "-", "steps": "-", "dash": "--", "dot": ":"}
_LANE_INCHES, _MEMORY_INCHES = 0.36, 1.3
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_COLUMNS = 600
# A transfer too short for its column is still drawn this high.
_LEAST_SEEN = 0.15


def draw(picture: Picture, file_format: str) -> bytes:
    """The same picture always gives the same bytes."""
    finding = [
        line
        for part in picture.finding.split("\n")[:2]
        for line in textwrap.wrap(printable(part), 125, max_lines=3, placeholder=" …")
    ]
    title = textwrap.wrap(printable(picture.title), 80, max_lines=2, placeholder=" …")
    title_inches = 0.04 + 0.22 * len(title)
    heights = [0.1 + title_inches + 0.17 * len(finding), *map(_height_inches, picture.charts)]
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        # A letter that the font lacks is drawn as a box, which says enough.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH_INCHES, sum(heights)), _DOTS_PER_INCH, layout="constrained")
        head, *panels = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)[
            :, 0
        ]
        top = 1 - 0.08 / heights[0]
        head.text(0.01, top, "\n".join(title), size=12, weight="bold", va="top")
        head.text(0.01, top - title_inches / heights[0], "\n".join(finding), color=MUTED, va="top")
        for panel, chart in zip(panels, picture.charts, strict=True):
            _draw_chart(panel, chart)
        return _saved(figure, file_format)


def _saved(figure: Figure, file_format: str) -> bytes:
    ConstrainedLayoutEngine(w_pad=0.1).execute(figure)
    figure.set_layout_engine("none")
    # The solver's last digits differ from run to run, and would reach the file.
    for panel in figure.subfigs:
        panel.bbox_relative.set_points(panel.bbox_relative.get_points().round(6))
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position(original=True).get_points().round(6)))
    output = io.BytesIO()
    figure.savefig(output, format=file_format, metadata=_UNDATED.get(file_format))
    return output.getvalue()


def _height_inches(chart: Chart) -> float:
    if isinstance(chart, Timelines):
        return 0.85 + _lay_out(chart)[1] * _LANE_INCHES + _MEMORY_INCHES * bool(chart.memory)
    if isinstance(chart, Bars) and not chart.across:
        return 0.9 + 0.25 * (len(chart.labels) + bool(chart.title))
    return 3.6


def _short(text: str, most: int = 60) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= most else text[: most - 1] + "…"


def _draw_chart(panel: SubFigure, chart: Chart) -> None:
    if isinstance(chart, Timelines):
        _timelines(panel, chart)
        return
    axes = panel.subplots()
    if chart.title:
        panel.suptitle(_short(chart.title, 100), x=0.01, ha="left", size=9.5, weight="bold")
    if isinstance(chart, Lines):
        _lines(axes, chart)
        if len(named := [line for line in axes.lines if line.get_gid()]) > 1:
            # Older matplotlib drops a name that starts with "_", so the names go in afterwards.
            legend = axes.legend(named, [" "] * len(named), loc="upper left", bbox_to_anchor=(1, 1))
            for line, text in zip(named, legend.get_texts(), strict=True):
                text.set_text(line.get_gid())
                line.set_gid(None)
    elif isinstance(chart, Bars):
        _bars(axes, chart)
    else:
        _heat_map(panel, axes, chart)


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    drawn = getattr(axes, f"{name}axis")
    axes.set(**{f"{name}label": _short(axis.title, 70)})
    if axis.log:
        axes.set(**{f"{name}scale": "log"})
    low, high = drawn.get_view_interval()
    plain = FuncFormatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))
    drawn.set_major_formatter(plain)
    drawn.set_minor_formatter(plain if axis.log and high < 8 * low else NullFormatter())
    if axis.from_zero:
        axes.set(**{f"{name}lim": (0, high)})
    if ticks := axis.ticks[:: math.ceil(len(axis.ticks) / 12) or 1]:
        labels = [_short(label, 24) for _, label in ticks]
        is_crowded = name == "x" and len(labels) * max(map(len, labels)) > 90
        slant = {"rotation": 30, "ha": "right"} if is_crowded else {}
        drawn.set_ticks([at for at, _ in ticks], labels, **slant)
        drawn.set_ticks([], minor=True)


def _rules(axes: Axes, rules: Sequence[Rule]) -> None:
    for on, at, label in rules:
        (axes.axvline if on == "x" else axes.axhline)(at, color=INK, lw=0.8, ls=":")
        place = (at, 1.0) if on == "x" else (0.0, at)
        system = axes.get_xaxis_transform() if on == "x" else axes.get_yaxis_transform()
        ha, va, shift = ("right", "top", (-3, -2)) if on == "x" else ("left", "bottom", (3, 1))
        style: dict[str, Any] = {"ha": ha, "va": va, "color": MUTED, "size": 8.5}
        axes.annotate(_short(label), place, shift, system, "offset points", **style)


def _lines(axes: Axes, chart: Lines) -> None:
    for series in chart.series:
        many = len(series.x) > 300 and series.marker
        axes.plot(
            np.array(series.x, dtype=float),
            np.array(series.y, dtype=float),
            color=series.colour,
            linestyle=_LINES[series.line],
            linewidth=1.0 if series.line == "steps" or not series.name else 1.6,
            drawstyle="steps-post" if series.line == "steps" else "default",
            marker=_MARKERS.get(series.marker),
            markersize=2.5 if many else 7 if series.marker == "cross" else 4.5,
            fillstyle="none" if series.marker == "ring" else "full",
            alpha=0.6 if many else 1,
            gid=_short(series.name),
        )
    _rules(axes, chart.rules)
    for x, y, label in chart.notes:
        axes.annotate(
            _short(label), (x, y), (0, -7), "data", "offset points", ha="center", va="top"
        )
    axes.margins(y=0.1)
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)


def _part_legend(axes: Axes, parts: Sequence[str]) -> None:
    handles = [Patch(color=PART_COLOURS.get(part, PALETTE[0])) for part in parts]
    place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0}
    axes.legend(handles, parts, ncols=len(parts), handlelength=1, columnspacing=1.2, **place)


def _bars(axes: Axes, chart: Bars) -> None:
    places, ends = np.arange(len(chart.labels)), np.zeros(len(chart.labels))
    for part, values in chart.parts.items():
        axes.barh(places, values, 0.7, left=ends, color=PART_COLOURS.get(part, PALETTE[0]))
        ends += values
    for place, text in enumerate(chart.ends):
        style: dict[str, Any] = {"va": "center", "bbox": {"color": "w", "pad": 1}}
        axes.annotate(text, (ends[place], place), (4, 0), "data", "offset points", **style)
    _rules(axes, chart.rules)
    _set_axis(axes, "x", Axis(chart.axis))
    axes.set_yticks(places, list(map(_short, chart.labels)), color=INK)
    room = 1 + 0.015 * max(map(len, chart.ends), default=0)
    axes.set(
        xlim=(0, room * ends.max() or 1), ylim=(len(ends) - 0.5, -1.2 if chart.rules else -0.5)
    )
    axes.grid(False, axis="y")
    if len(chart.parts) > 1:
        _part_legend(axes, list(chart.parts))


def _heat_map(panel: SubFigure, axes: Axes, chart: HeatMap) -> None:
    values = np.array(chart.values, dtype=float)
    colours = LinearSegmentedColormap.from_list("", ["#eef5fb", "#6aaed6", "#08306b"])
    colours = colours.reversed() if chart.more_is_better else colours
    image = axes.imshow(values, colours, aspect="auto", origin="lower", interpolation="nearest")
    panel.colorbar(image, ax=axes, label=chart.scale, pad=0.02).outline.set_linewidth(0)
    if values.shape[1] <= 12 and values.shape[0] <= 14:
        for row, column in np.argwhere(~np.isnan(values)):
            value = values[row, column]
            is_dark = colours(image.norm(value))[1] < 0.55
            text = f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
            axes.text(column, row, text, ha="center", va="center", color="w" if is_dark else INK)
        for row, column in np.argwhere(np.isnan(values)):
            axes.text(column, row, "failed", ha="center", va="center", color=MUTED)
    if chart.crossed:
        x, y = np.array(chart.crossed).T
        crosses = axes.plot(x + 0.36, y + 0.28, "x", color=PART_COLOURS[EXPOSED], markersize=5)
        axes.legend(
            crosses,
            ["does not fit in memory"],
            loc="lower right",
            bbox_to_anchor=(1, 1),
            borderaxespad=0,
        )
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    axes.grid(False)


def _lay_out(chart: Timelines) -> tuple[list[list[tuple[float, float]]], float]:
    """For each track, each lane's top and height; and the height of all, in compute lanes."""
    rows: list[list[tuple[float, float]]] = []
    top = 0.0
    for track in chart.tracks:
        scale = 0.7 if len(track.lanes) > 8 else 1.0
        top += 0.7 * bool(track.name)
        rows.append([])
        for lane in track.lanes:
            top += 0.16 if lane.is_compute else 0.06
            rows[-1].append((top, scale * (1.0 if lane.is_compute else 0.5)))
            top += rows[-1][-1][1]
    return rows, top + 0.1


def _lane(axes: Axes, lane: Lane, top: float, height: float, end: float) -> None:
    """Few spans are boxes. Of many, each column is filled to the share that each part takes."""
    starts, ends, floor = np.array(lane.starts), np.array(lane.ends), top + height
    if lane.is_compute and lane.ends:
        axes.broken_barh([(0, lane.ends[-1])], (top, height), color=PART_COLOURS[COMPUTE], lw=0)
    edges, floors = np.linspace(0, end, _COLUMNS + 1), np.full(_COLUMNS, floor)
    for number in sorted(set(lane.parts) - {PARTS.index(COMPUTE)}):
        chosen, colour = np.equal(lane.parts, number), PART_COLOURS[PARTS[number]]
        widths = ends[chosen] - starts[chosen]
        if len(starts) <= _COLUMNS and widths.min() > end / _COLUMNS:
            axes.broken_barh(
                list(zip(starts[chosen], widths, strict=True)), (top, height), color=colour, lw=0
            )
            continue
        knots = np.ravel([starts[chosen], ends[chosen]], "F")
        so_far = np.ravel([np.cumsum(widths) - widths, np.cumsum(widths)], "F")
        shares = np.diff(np.interp(edges, knots, so_far)) * _COLUMNS / end
        if not lane.is_compute:
            shares = np.where(shares > 1e-9, np.maximum(shares, _LEAST_SEEN), 0.0)
        axes.stairs(floors - shares * height, edges, baseline=floors, fill=True, color=colour, lw=0)
        floors = floors - shares * height


def _timelines(panel: SubFigure, chart: Timelines) -> None:
    rows, height = _lay_out(chart)
    heights = [height * _LANE_INCHES, *[_MEMORY_INCHES] * bool(chart.memory)]
    grid = panel.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)
    axes, ticks = grid[0, 0], []
    for track, places in zip(chart.tracks, rows, strict=True):
        axes.text(0, places[0][0] - 0.1, _short(track.name, 100), va="bottom")
        for lane, place in zip(track.lanes, places, strict=True):
            _lane(axes, lane, *place, chart.end)
            ticks.append((place[0] + place[1] / 2, _short(lane.name)))
    axes.set_yticks(*zip(*ticks, strict=True), size=8)
    axes.set_ylim(height, 0)
    axes.grid(False)
    if parts := chart.seen_parts:
        _part_legend(axes, parts)
    if chart.memory:
        _lines(grid[1, 0], chart.memory)
    _set_axis(grid[-1, 0], "x", Axis(f"time, {chart.unit.name}"))
    axes.set_xlim(0, chart.end or 1)
