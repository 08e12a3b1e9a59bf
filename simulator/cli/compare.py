from typing import Annotated

import typer

from simulator.cli import options


def compare(
    target: options.Target,
    estimators: Annotated[
        str | None, typer.Option(metavar="A,B", help="The cost models to schedule under.")
    ] = None,
    truths: Annotated[
        str | None, typer.Option(metavar="C,D", help="The cost models to run each schedule under.")
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
) -> None:
    """Find which cost model gives the fastest step."""
    from simulator.cli import output
    from simulator.studies.compare import compare as compare_models

    comparison = compare_models(
        target, options.names(estimators), options.names(truths), options.overrides(settings)
    )
    output.report(comparison, as_json, html, plot)
