"""An answer, in the forms that the flags ask for."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simulator.hardware.cluster import Cluster
from simulator.hardware.nccl import VARIABLES
from simulator.reports.answer import Answer
from simulator.views.text import print_markdown, print_tables, print_text, print_warnings

RESULT_VERSION = 1


def report(
    answer: Answer,
    as_json: bool,
    html: Path | None = None,
    plot: Path | None = None,
    markdown: bool = False,
    last_lines: Sequence[str] = (),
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
        for line in last_lines:
            print_text("\n" * markdown + line)
        print_warnings(answer.warnings)


def warn_of_environment(cluster: Cluster) -> None:
    """Apart from the result, which is the same in any environment."""
    if cluster.nccl.is_usual and (names := [name for name in VARIABLES if os.environ.get(name)]):
        given = " ".join(f"{name}=${name}" for name in names)
        print_warnings(
            [f'NCCL\'s variables are not read from here. Add --set "cluster.nccl={given}".']
        )


def print_json(result: Mapping[str, Any]) -> None:
    print(json.dumps({"version": RESULT_VERSION, **result}, indent=2, allow_nan=False))
