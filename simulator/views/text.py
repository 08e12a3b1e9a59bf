"""Tables and warnings in a terminal. Users' text is never read as markup or escape codes."""

import re
import sys
from collections.abc import Iterable
from typing import Any

from simulator.base.text import printable
from simulator.reports.tables import Table

# A pipe or a file has no width to wrap to.
_UNWRAPPED_COLUMNS = 200
# An underscore inside a word is not emphasis.
_MARKUP = re.compile(r"[\\`*|<>\[\]&~$#@]|(?<![^\W_])_|_(?![^\W_])")


def print_text(text: str) -> None:
    print(printable(text))


def print_tables(tables: Iterable[Table]) -> None:
    import rich.box
    import rich.console
    import rich.table
    from rich.text import Text

    console = rich.console.Console(width=None if sys.stdout.isatty() else _UNWRAPPED_COLUMNS)
    for number, table in enumerate(tables):
        grid = rich.table.Table(
            box=rich.box.SIMPLE_HEAD if table.header else None,
            show_header=bool(table.header),
            show_edge=False,
            pad_edge=False,
            collapse_padding=bool(table.header),
        )
        headings = table.header or [""] * max(map(len, table.rows), default=0)
        for place, heading in enumerate(headings):
            last = place == len(headings) - 1
            is_text = place < table.text_columns or (last and table.ends_in_text)
            justify: Any = "left" if is_text else "right"
            grid.add_column(Text(printable(heading)), justify=justify, overflow="fold")
        for row in table.rows:
            grid.add_row(*(Text(printable(cell)) for cell in row))
        if number:
            console.print()
        if table.title:
            console.print(Text(printable(table.title), "bold"))
        if table.rows:
            console.print(grid)
        if table.caption:
            console.print(Text(printable(table.caption), "dim"))


def print_markdown(tables: Iterable[Table]) -> None:
    def escaped(text: str) -> str:
        return _MARKUP.sub(r"\\\g<0>", " ".join(printable(text).split()))

    blocks = []
    for table in tables:
        rule = [":--" if at < table.text_columns else "--:" for at in range(len(table.header))]
        rows = [map(escaped, table.header), rule, *(map(escaped, row) for row in table.rows)]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
        blocks += [f"**{escaped(table.title)}**", grid, escaped(table.caption)]
    print("\n\n".join(filter(None, blocks)))


def print_warnings(warnings: Iterable[str]) -> None:
    sys.stdout.flush()
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
