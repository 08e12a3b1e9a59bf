"""An answer, in the forms that the flags ask for."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simulator.reports.answer import Answer
from simulator.views.text import print_markdown, print_tables, print_warnings

RESULT_VERSION = 1


def report(
    answer: Answer,
    as_json: bool,
    html: Path | None = None,
    plot: Path | None = None,
    markdown: bool = False,
) -> None:
    """Write the page and the picture that were asked for, then print the answer."""
    if html or plot:
        from simulator.views.output import write_html, write_plot

        if plot:
            write_plot(answer, plot)
        if html:
            write_html(answer, html)
    if as_json:
        print_json(answer.to_dict())
    else:
        (print_markdown if markdown else print_tables)(answer.tables())
        print_warnings(answer.warnings)


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps({"version": RESULT_VERSION, **result}, indent=2, allow_nan=False))
