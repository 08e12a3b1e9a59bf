from typing import Annotated

import typer

from simulator.base.errors import InputError
from simulator.cli import options


def compare(
    target: options.Target,
    more: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MORE]...",
            help="Further targets, for a suite. A folder of modules is a suite too.",
            show_default=False,
        ),
    ] = None,
    estimators: Annotated[
        str | None, typer.Option(metavar="A,B", help="The cost models to schedule under.")
    ] = None,
    truths: Annotated[
        str | None, typer.Option(metavar="C,D", help="The cost models to run each schedule under.")
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="A", help="Give gains over this estimator. For a suite, it is xla."),
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the tables for a pull request.")
    ] = False,
    html: options.Html = None,
    plot: options.Plot = None,
) -> None:
    """Find which cost model gives the fastest step, on one module or over a suite."""
    from simulator.cli import output
    from simulator.scenario.network import network_lines
    from simulator.studies.compare.study import compare as compare_models

    if as_json and markdown:
        raise InputError("give --json or --markdown, not both.")
    targets = [target, *(more or ())]
    models = options.names(estimators), options.names(truths)
    comparison = compare_models(targets, *models, options.overrides(settings), baseline=baseline)
    network = network_lines(row.network for row in comparison.rows)
    output.report(comparison, as_json, html, plot, markdown, network)
