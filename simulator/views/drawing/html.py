"""A page as one file that needs no network, and a picture as a notebook's cell."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from html import escape
from importlib.resources import files
from itertools import takewhile
from operator import not_
from typing import Any

from simulator.base.text import printable
from simulator.reports.tables import Table
from simulator.views.drawing import charts
from simulator.views.drawing.charts import Bars, Chart, Page, Section, Timelines

MOST_TABLE_ROWS = 500
_LETTERS_IN_HALF_A_ROW = 79
_IN_BACKTICKS = re.compile(r"`([^`]{1,80})`")
# Whatever a name in the page holds, the browser may fetch nothing.
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_THEME = {
    "ink": charts.INK,
    "muted": charts.MUTED,
    "rule": charts.RULE,
    "parts": charts.PARTS,
    "colours": charts.PART_COLOURS,
    "palette": charts.PALETTE,
}


def page_html(page: Page) -> str:
    drawn: list[Chart] = []
    sections = "".join(_section(each, drawn) for each in page.sections if each.items)
    data = json.dumps(
        {"theme": _THEME, "charts": drawn}, default=_as_object, separators=(",", ":")
    ).replace("<", "\\u003c")
    tiles = "".join(
        f"<div>{_tag('dt', label)}{_tag('dd', value)}{_tag('dd', remark, 'remark')}</div>"
        for label, value, remark in page.tiles
    )
    ours = files(__package__)
    plotly = (files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
{_tag("title", page.title)}
<style>{(ours / "page.css").read_text("utf-8")}</style></head>
<body><main><header>{_tag("h1", page.title)}{_tag("p", page.subtitle, "subtitle")}
<div class="findings">{"".join(_tag("p", each) for each in page.findings)}</div>
{tiles and f'<dl class="tiles">{tiles}</dl>'}{_warnings(page.warnings)}</header>
{sections}
<footer>Simulated by lhsim. Charts by plotly.js.</footer></main>
<div id="tip" role="tooltip" hidden></div>
<script type="application/json" id="data">{data}</script>
<script>{plotly}</script>
<script>{(ours / "charts.js").read_text("utf-8")}
{(ours / "timeline.js").read_text("utf-8")}</script>
</body></html>
"""


def cell_html(png: bytes, alt: str, tables: Sequence[Table], warnings: Sequence[str]) -> str:
    """No script and no style sheet, so it shows wherever a notebook does."""
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    image = (
        f'<img alt="{escape(printable(alt))}" width="860" style="max-width:100%" src="{source}">'
    )
    body = "".join(_table(table, most=30) for table in tables) + _warnings(warnings)
    # These classes keep a notebook from reading a name between dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{image}{body}</div>'


def _as_object(value: Any) -> dict[str, Any]:
    if not is_dataclass(value):
        raise TypeError(f"{type(value)} is not part of a chart")
    names = [each.name for each in fields(value)] + ["seen_parts"] * isinstance(value, Timelines)
    return {"type": type(value).__name__} | {name: getattr(value, name) for name in names}


def _tag(name: str, text: str, style: str = "") -> str:
    if not text and name not in ("td", "th"):
        return ""
    opening = f'{name} class="{style}"' if style else name
    inside = escape(printable(text))
    if name in ("p", "li", "figcaption"):
        inside = _IN_BACKTICKS.sub(r"<code>\1</code>", inside)
    return f"<{opening}>{inside}</{name}>"


def _warnings(warnings: Sequence[str]) -> str:
    items = "".join(_tag("li", each) for each in warnings[:MOST_TABLE_ROWS])
    return items and f'<ul class="warnings">{items}</ul>'


def _section(section: Section, drawn: list[Chart]) -> str:
    figures, wides = [], list(map(_is_wide, section.items))
    for place, item in enumerate(section.items):
        if isinstance(item, Table):
            figures.append(_table(item))
            continue
        # A chart that would stand beside nothing takes the whole row.
        narrow_before = len(list(takewhile(not_, reversed(wides[:place]))))
        is_alone = narrow_before % 2 == 0 and wides[place + 1 : place + 2] != [False]
        remarks = [track.remark for track in item.tracks] if isinstance(item, Timelines) else []
        figures.append(
            f'<figure class="{"wide" * (wides[place] or is_alone)}">'
            f'{_tag("figcaption", item.title)}<div class="chart" id="chart{len(drawn)}"></div>'
            f"{_tag('p', ' '.join(dict.fromkeys(remarks)).strip(), 'caption')}</figure>"
        )
        drawn.append(item)
    head = _tag("h2", section.heading) + _tag("p", section.lead, "lead")
    return f'<section>{head}<div class="items">{"".join(figures)}</div></section>\n'


def _is_wide(item: Chart | Table) -> bool:
    if isinstance(item, Table):
        columns = zip(*item.rows[:MOST_TABLE_ROWS], strict=False)
        return sum(max(map(len, column)) + 3 for column in columns) > _LETTERS_IN_HALF_A_ROW
    return isinstance(item, Timelines) or (isinstance(item, Bars) and item.is_wide)


def _table(table: Table, most: int = MOST_TABLE_ROWS) -> str:
    def cells(tag: str, row: Sequence[str]) -> Iterator[str]:
        for place, cell in enumerate(row):
            is_text = place < table.text_columns or (table.ends_in_text and place == len(row) - 1)
            yield _tag(tag, cell, "" if is_text else "figure")

    head = f"<thead><tr>{''.join(cells('th', table.header))}</tr></thead>" if table.header else ""
    rows = "".join(f"<tr>{''.join(cells('td', row))}</tr>" for row in table.rows[:most])
    more = f" {len(table.rows) - most:,} more rows are in the JSON." * (len(table.rows) > most)
    return (
        f'<figure class="{"wide" * _is_wide(table)}">{_tag("figcaption", table.title)}'
        f'<div class="rows"><table>{head}<tbody>{rows}</tbody></table></div>'
        f"{_tag('p', (table.caption + more).strip(), 'caption')}</figure>"
    )
