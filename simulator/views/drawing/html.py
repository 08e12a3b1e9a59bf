"""A page as one file that needs no network, and a picture as a notebook's cell."""

import base64
import json
import re
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from itertools import count, takewhile
from operator import not_

from simulator.base.text import printable
from simulator.reports.tables import Table
from simulator.views.drawing import charts
from simulator.views.drawing.charts import Bars, Chart, Lines, Page, Section, Timelines

MOST_TABLE_ROWS = 500
_LETTERS_IN_HALF_A_ROW = 79
_IN_BACKTICKS = re.compile(r"`([^`]{1,80})`")
# Whatever a name in the page holds, the browser may fetch nothing.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
# Text in an SVG does not reflow, so page.css picks the width that suits the window.
_WIDTHS_INCHES = {"phone": 3.9, "half": 5.8, "full": 11.6}
# Inside a tag only: users' text may look the same, but no ">" follows it before a "<".
_BEFORE_AN_ID = re.compile(r'( id="|href="#|url\(#)(?=[^<>]*>)')


def page_html(page: Page) -> str:
    numbers = count()
    sections = "".join(_section(each, numbers) for each in page.sections if each.items)
    tiles = "".join(
        f"<div>{_tag('dt', label)}{_tag('dd', value)}{_tag('dd', remark, 'remark')}</div>"
        for label, value, remark in page.tiles
    )
    ours = files(__package__)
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
<footer>Simulated by lhsim.</footer></main>
<div id="tip" role="tooltip" hidden></div>
<script>{(ours / "page.js").read_text("utf-8")}</script>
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


def _section(section: Section, numbers: Iterator[int]) -> str:
    figures, wides = [], list(map(_is_wide, section.items))
    for place, item in enumerate(section.items):
        if isinstance(item, Table):
            figures.append(_table(item))
            continue
        # A chart that would stand beside nothing takes the whole row.
        narrow_before = len(list(takewhile(not_, reversed(wides[:place]))))
        is_alone = narrow_before % 2 == 0 and wides[place + 1 : place + 2] != [False]
        remarks = [track.remark for track in item.tracks] if isinstance(item, Timelines) else []
        caption = " ".join(dict.fromkeys(remarks)).strip()
        is_wide = wides[place] or is_alone
        figures.append(_figure(item.title, _chart(item, next(numbers), is_wide), caption, is_wide))
    head = _tag("h2", section.heading) + _tag("p", section.lead, "lead")
    return f'<section>{head}<div class="items">{"".join(figures)}</div></section>\n'


def _figure(title: str, body: str, caption: str, is_wide: bool) -> str:
    inside = _tag("figcaption", title) + body + _tag("p", caption, "caption")
    return f'<figure class="{"wide" * is_wide}">{inside}</figure>'


def _chart(chart: Chart, number: int, is_wide: bool) -> str:
    """Its drawing, and the data that page.js needs."""
    from simulator.views.drawing.plot import draw_inline

    if isinstance(chart, Timelines):
        body = '<div class="legend"></div><canvas></canvas>'
        data = {"rows": chart.rows, "seen": chart.seen_parts, "colours": charts.PART_COLOURS}
        data |= vars(chart)
    else:
        body = ""
        for name, inches in list(_WIDTHS_INCHES.items())[: 2 + is_wide]:
            svg, tips = draw_inline(chart, inches)
            svg = _BEFORE_AN_ID.sub(rf"\1{name}{number}-", svg)
            body += f'<svg class="{name}"{svg.partition("<svg")[2]}'
        data = {"tips": tips, "isLines": isinstance(chart, Lines)}
    text = json.dumps(data, default=vars, separators=(",", ":")).replace("<", "\\u003c")
    return f'<div class="chart">{body}<script type="application/json">{text}</script></div>'


def _is_wide(item: Chart | Table) -> bool:
    if isinstance(item, Table):
        columns = zip(*item.rows[:MOST_TABLE_ROWS], strict=False)
        return sum(max(map(len, column)) + 3 for column in columns) > _LETTERS_IN_HALF_A_ROW
    if isinstance(item, Bars):
        return len(item.labels) > 48 if item.across else charts.COMPUTE in item.parts
    return isinstance(item, Timelines)


def _table(table: Table, most: int = MOST_TABLE_ROWS) -> str:
    def cells(tag: str, row: Sequence[str]) -> Iterator[str]:
        for place, cell in enumerate(row):
            is_text = place < table.text_columns or (table.ends_in_text and place == len(row) - 1)
            yield _tag(tag, cell, "" if is_text else "figure")

    head = f"<thead><tr>{''.join(cells('th', table.header))}</tr></thead>" if table.header else ""
    rows = "".join(f"<tr>{''.join(cells('td', row))}</tr>" for row in table.rows[:most])
    more = f" {len(table.rows) - most:,} more rows are in the JSON." * (len(table.rows) > most)
    body = f'<div class="rows"><table>{head}<tbody>{rows}</tbody></table></div>'
    return _figure(table.title, body, (table.caption + more).strip(), _is_wide(table))
