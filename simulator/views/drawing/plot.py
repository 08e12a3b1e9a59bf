"""Charts drawn by matplotlib: a picture as PNG, SVG or PDF, or one chart as SVG for a page."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist, setp
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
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
    "legend.borderaxespad": 0.3,
    "legend.handlelength": 1.6,
    "legend.columnspacing": 1.2,
    "svg.hashsalt": "lhsim",
    "pdf.fonttype": 42,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
    **{f"{axis}tick.{size}.size": 0 for axis in "xy" for size in ("major", "minor")},
    **{f"{axis}tick.labelcolor": MUTED for axis in "xy"},
}
_LANE_INCHES, _MEMORY_INCHES = 0.36, 1.3
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
_COLUMNS = 600
# A transfer too short for its column is still drawn this high.
_LEAST_SEEN = 0.15

# A point's x and y, the series that it is hidden with (or -1), and what to say of it.
Tip = tuple[float, float, int, str]
Keys = Sequence[tuple[Artist, str]]


def draw(picture: Picture, file_format: str) -> bytes:
    """The same picture always gives the same bytes."""
    finding = [line for part in picture.finding.split("\n")[:2] for line in _wrapped(part, 125, 3)]
    title = _wrapped(picture.title, 80, 2)
    title_inches = 0.04 + 0.22 * len(title)
    heights = [0.1 + title_inches + 0.17 * len(finding), *map(_height_inches, picture.charts)]
    with _styled_figure(_WIDTH_INCHES, sum(heights)) as figure:
        head, *panels = figure.subfigures(len(heights), squeeze=False, height_ratios=heights).flat
        top = 1 - 0.08 / heights[0]
        head.text(0.01, top, "\n".join(title), size=12, weight="bold", va="top")
        head.text(0.01, top - title_inches / heights[0], "\n".join(finding), color=MUTED, va="top")
        for panel, chart in zip(panels, picture.charts, strict=True):
            if chart.title:
                panel.suptitle(_short(chart.title, 100), x=0.01, ha="left", size=9.5, weight="bold")
            # In one panel, a title and a legend would share a row.
            body = panel.subfigures()
            if isinstance(chart, Timelines):
                _timelines(body, chart)
            else:
                _chart(body.subplots(), chart)
        return _saved(figure, file_format)


def draw_inline(chart: Lines | Bars | HeatMap, width_inches: float) -> tuple[str, list[Tip]]:
    """An SVG with real text, and tips whose x and y are fractions of its plot area."""
    with _styled_figure(width_inches, _height_inches(chart), {"svg.fonttype": "none"}) as figure:
        axes = figure.subplots()
        axes.patch.set_gid("area")
        tips = _chart(axes, chart)
        svg = _saved(figure, "svg").decode()
    places = np.reshape([tip[:2] for tip in tips], (-1, 2))
    places = (axes.transScale + axes.transLimits).transform(places).round(4)
    return svg, [(x, y, *tip[2:]) for (x, y), tip in zip(places, tips, strict=True)]


@contextmanager
def _styled_figure(width: float, height: float, *styles: dict[str, Any]) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE, *styles]), warnings.catch_warnings():
        # A letter that the font lacks is drawn as a box, which says enough.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width, height), _DOTS_PER_INCH, layout="constrained")


def _saved(figure: Figure, file_format: str) -> bytes:
    ConstrainedLayoutEngine(w_pad=0.1).execute(figure)
    figure.set_layout_engine("none")
    # The solver's last digits differ from run to run, and would reach the file.
    for panel in figure.findobj(SubFigure):
        panel.bbox_relative.set_points(panel.bbox_relative.get_points().round(6))
    for axes in figure.axes:
        axes.set_position(Bbox(axes.get_position(original=True).get_points().round(6)))
    output = io.BytesIO()
    figure.savefig(output, format=file_format, metadata=_UNDATED.get(file_format))
    return output.getvalue()


def _height_inches(chart: Chart) -> float:
    if isinstance(chart, Timelines):
        return 0.85 + chart.rows[-1][-1][1] * _LANE_INCHES + _MEMORY_INCHES * bool(chart.memory)
    if isinstance(chart, Bars) and not chart.across:
        return 1.0 + 0.33 * (len(chart.labels) + len(chart.rules))
    if isinstance(chart, Lines) and chart.y.names_rows:
        return 1.1 + len(chart.y.ticks) * (0.2 + 0.06 * min(len(chart.series), 8))
    # A long legend takes its room from the chart.
    return 3.5 + 0.07 * len(chart.series) if isinstance(chart, Lines) else 3.5


def _short(text: str, most: int = 60) -> str:
    text = printable(text).replace("\n", " ")
    return text if len(text) <= most else text[: most - 1] + "…"


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _wrapped(text: str, letters: int, lines: int) -> list[str]:
    return textwrap.wrap(printable(text), letters, max_lines=lines, placeholder=" …")


def _letters(axes: Axes) -> int:
    """About how many fit across the figure."""
    return int(14 * axes.figure.bbox.width / _DOTS_PER_INCH)


def _chart(axes: Axes, chart: Lines | Bars | HeatMap) -> list[Tip]:
    if isinstance(chart, Lines):
        return _lines(axes, chart)
    return _bars(axes, chart) if isinstance(chart, Bars) else _heat_map(axes, chart)


def _legend(axes: Axes, keys: Keys) -> None:
    names = [_short(name, min(60, _letters(axes) - 10)) for _, name in keys]
    widths = [len(name) + 5 for name in names]
    columns = len(keys) if sum(widths) < _letters(axes) else _letters(axes) // max(widths)
    handles, blanks = [key for key, _ in keys], [" "] * len(keys)
    # Older matplotlib drops a name that starts with "_", so the names go in afterwards.
    legend = axes.figure.legend(handles, blanks, loc="outside upper right", ncols=columns)
    for key, name, text in zip(handles, names, legend.get_texts(), strict=True):
        text.set(text=name, gid=key.get_gid() and f"key-{key.get_gid()}")


def _set_axis(axes: Axes, name: str, axis: Axis) -> None:
    drawn = getattr(axes, f"{name}axis")
    axes.set(**{f"{name}label": _short(axis.title, min(70, _letters(axes)))})
    if axis.log:
        axes.set(**{f"{name}scale": "log"})
    low, high = drawn.get_view_interval()
    plain = FuncFormatter(lambda value, _: f"{value:,.10g}".replace("-", "−"))
    drawn.set_major_formatter(plain)
    drawn.set_minor_formatter(plain if axis.log and high < 8 * low else NullFormatter())
    if axis.from_zero:
        axes.set(**{f"{name}lim": (0, high)})
    step = 1 if len(axis.ticks) <= 14 else math.ceil(len(axis.ticks) / min(12, _letters(axes) // 8))
    ticks = axis.ticks[::step]
    if axis.names_rows:
        letters = min(60, _letters(axes) // 2)
        names = [_short(label, letters) for _, label in axis.ticks]
        drawn.set_ticks([at for at, _ in axis.ticks], names, color=INK)
        drawn.set_ticks([at - 0.5 for at, _ in axis.ticks], minor=True)
        drawn.grid(False)
        drawn.grid(True, "minor")
        axes.set_ylim(0.5 - len(names), 0.5)
    elif ticks:
        drawn.set_ticks([at for at, _ in ticks], [_short(label, 24) for _, label in ticks])
        drawn.set_ticks([], minor=True)
    labels: Any = drawn.get_ticklabels() if name == "x" and (ticks or axis.log) else []
    if sum(len(label.get_text()) + 2 for label in labels) > 0.75 * _letters(axes):
        setp(labels, rotation=30, ha="right", rotation_mode="anchor")


def _rules(axes: Axes, rules: Sequence[Rule]) -> None:
    for on, at, label in rules:
        (axes.axvline if on == "x" else axes.axhline)(at, color=INK, lw=0.8, ls=":")
        place = (at, 1.0) if on == "x" else (0.0, at)
        system = axes.get_xaxis_transform() if on == "x" else axes.get_yaxis_transform()
        ha, va, shift = ("right", "top", (-3, -2)) if on == "x" else ("left", "bottom", (3, 1))
        style: dict[str, Any] = {"ha": ha, "va": va, "color": MUTED, "size": 8.5}
        axes.annotate(_short(label), place, shift, system, "offset points", **style)


def _lines(axes: Axes, chart: Lines, other_keys: Keys = ()) -> list[Tip]:
    keys, tips = [*other_keys], []
    for number, series in enumerate(chart.series):
        many, is_steps = len(series.x) > 300 and series.marker, series.line == "steps"
        (line,) = axes.plot(
            *np.array([series.x, series.y], dtype=float),
            color=series.colour,
            linestyle="solid" if is_steps else series.line,
            linewidth=1.0 if is_steps or not series.name else 1.6,
            drawstyle="steps-post" if is_steps else "default",
            marker=series.marker.replace("ring", "o"),
            markersize=2.5 if many else 7 if series.marker in ("x", "ring") else 4.5,
            fillstyle="none" if series.marker == "ring" else "full",
            alpha=0.6 if many else 1,
            gid=f"series{number}",
        )
        keys += [(line, series.name)] * bool(series.name)
        for x, y, text in zip_longest(series.x, series.y, series.hover):
            if series.name and x is not None and y is not None:
                tips.append((x, y, number, text or f"{series.name}\n{_number(y)} at {_number(x)}"))
    _rules(axes, chart.rules)
    axes.margins(y=0.1)
    _set_axis(axes, "x", chart.x)
    _set_axis(axes, "y", chart.y)
    if len(keys) > 1:
        _legend(axes, keys)
    return tips


def _bars(axes: Axes, chart: Bars) -> list[Tip]:
    places, ends = np.arange(len(chart.labels)), np.zeros(len(chart.labels))
    keys, tips = [], [f"{chart.across} {label}".strip() for label in chart.labels]
    labels = [_short(label, min(60, _letters(axes))) for label in chart.labels]
    # A label too long to stand beside its bar stands above it.
    is_tight = not chart.across and max(map(len, labels)) > 0.4 * _letters(axes)
    low, high = places - (0.05 if is_tight else 0.35), places + 0.35
    for number, (part, values) in enumerate(chart.parts.items()):
        starts, ends = ends, ends + values
        corners = np.array([[starts, ends, ends, starts], [low, low, high, high]])
        boxes = list((corners[::-1] if chart.across else corners).T)
        colour, gid = PART_COLOURS.get(part, PALETTE[0]), f"series{number}"
        axes.add_collection(PolyCollection(boxes, fc=colour, gid=gid))
        keys.append((Patch(color=colour, gid=gid), part))
        tips = [f"{tip}\n{part}: {_number(each)}" for tip, each in zip(tips, values, strict=True)]
    for text, end, middle in zip(chart.ends, ends, (low + high) / 2, strict=False):
        style: dict[str, Any] = {"va": "center", "bbox": {"color": "w", "pad": 0}}
        axes.annotate(text, (end, middle), (4, 0), "data", "offset points", **style)
    _rules(axes, chart.rules)
    if chart.across:
        _set_axis(axes, "x", Axis(chart.across, ticks=list(enumerate(labels))))
        _set_axis(axes, "y", Axis(chart.axis))
        axes.set(xlim=(-0.5, len(ends) - 0.5), ylim=(0, 1.05 * ends.max() or 1))
    else:
        _set_axis(axes, "x", Axis(chart.axis))
        above: Any = {"ha": "left", "va": "bottom", "x": 0.015} if is_tight else {}
        axes.set_yticks(low if is_tight else places, labels, color=INK, **above)
        axes.set_xlim(0, 1.02 * ends.max() or 1)
        axes.set_ylim(len(ends) - 0.5, -1.2 if chart.rules else -0.5)
    axes.grid(False, axis="x" if chart.across else "y")
    if len(keys) > 1:
        _legend(axes, keys)
    return [(at, 0, -1, tip) if chart.across else (0, at, -1, tip) for at, tip in enumerate(tips)]


def _heat_map(axes: Axes, chart: HeatMap) -> list[Tip]:
    x, y, values = chart.x, chart.y, np.array(chart.values, dtype=float)
    is_small = len(x.ticks) <= min(12, _letters(axes) // 8) and len(y.ticks) <= 14
    colours = LinearSegmentedColormap.from_list("", ["#eef5fb", "#6aaed6", "#08306b"])
    colours = colours.reversed() if chart.more_is_better else colours
    mesh = axes.pcolormesh(range(len(x.ticks)), range(len(y.ticks)), values, cmap=colours)
    mesh.set(edgecolor="w" if is_small else "none", rasterized=not is_small)
    axes.figure.colorbar(mesh, ax=axes, label=chart.scale, pad=0.02).outline.set_linewidth(0)
    tips: list[Tip] = []
    for (row, column), value in np.ndenumerate(values):
        text = "failed" if np.isnan(value) else _number(value)
        where = f"{x.title}: {x.ticks[column][1]}\n{y.title}: {y.ticks[row][1]}"
        tips.append((column, row, -1, f"{chart.scale}: {text}\n{where}"))
        if is_small:
            ink = MUTED if np.isnan(value) else "w" if colours(mesh.norm(value))[1] < 0.55 else INK
            axes.text(column, row, text, ha="center", va="center", color=ink)
    if chart.crossed:
        corners = np.add(chart.crossed, (0.36, 0.28)).T
        (crosses,) = axes.plot(*corners, "x", color=PART_COLOURS[EXPOSED], ms=5, gid="series0")
        _legend(axes, [(crosses, "does not fit in memory")])
    _set_axis(axes, "x", x)
    _set_axis(axes, "y", y)
    axes.grid(False)
    return tips


def _lane(axes: Axes, lane: Lane, top: float, bottom: float, end: float) -> None:
    """Few spans are boxes. Of many, each column is filled to the share that each part takes."""
    starts, ends, height = np.array(lane.starts), np.array(lane.ends), bottom - top
    if lane.is_compute and lane.ends:
        axes.broken_barh([(0, lane.ends[-1])], (top, height), color=PART_COLOURS[COMPUTE], lw=0)
    edges, floors = np.linspace(0, end, _COLUMNS + 1), np.full(_COLUMNS, bottom)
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
    height = chart.rows[-1][-1][1] + 0.1
    heights = [height * _LANE_INCHES, *[_MEMORY_INCHES] * bool(chart.memory)]
    grid = panel.subplots(len(heights), 1, sharex=True, squeeze=False, height_ratios=heights)
    axes, ticks = grid[0, 0], []
    for track, places in zip(chart.tracks, chart.rows, strict=True):
        axes.text(0, places[0][0] - 0.1, _short(track.name, 100), va="bottom")
        for lane, place in zip(track.lanes, places, strict=True):
            _lane(axes, lane, *place, chart.end)
            ticks.append((sum(place) / 2, _short(lane.name)))
    axes.set_yticks(*zip(*ticks, strict=True), size=8)
    axes.set_ylim(height, 0)
    axes.grid(False)
    keys = [(Patch(color=PART_COLOURS[part]), part) for part in chart.seen_parts]
    if chart.memory:
        _lines(grid[1, 0], chart.memory, keys)
    elif keys:
        _legend(axes, keys)
    _set_axis(grid[-1, 0], "x", Axis(f"time, {chart.unit.name}"))
    axes.set_xlim(0, chart.end or 1)
