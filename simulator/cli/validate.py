from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options


def validate(
    file: Annotated[
        Path | None,
        typer.Argument(metavar="FILE", help="Measurements; by default those of the suite."),
    ] = None,
    suite: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="training, gpu, collectives, xla, mlperf or bettertransformer. "
            "By default that of FILE, or training.",
        ),
    ] = None,
    graph: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="If FILE is a JAX profile: the module that it timed."),
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
) -> None:
    """Set predictions beside measurements."""
    from simulator.accuracy.validation.study import validate as validate_suite
    from simulator.cli import output

    output.report(
        validate_suite(file, suite, options.overrides(settings), graph), as_json, html, plot
    )
