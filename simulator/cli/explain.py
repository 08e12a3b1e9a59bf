from typing import Annotated

import typer

from simulator.cli import options

_COLUMNS = 100


def explain(
    target: options.Target,
    other: Annotated[
        str | None,
        typer.Argument(
            metavar="OTHER",
            help="A second scenario or graph, or a file from `run --schedule`, to compare with.",
            show_default=False,
        ),
    ] = None,
    versus: Annotated[
        list[str] | None,
        typer.Option(
            "--versus",
            metavar="KEY=VALUE",
            help="Override a key on the second side only. May be repeated.",
            show_default=False,
        ),
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
) -> None:
    """Show where a step's time goes and why, or what differs between two steps."""
    import shutil
    import textwrap

    from simulator.cli import output
    from simulator.studies.explain.study import explain as explain_step
    from simulator.views import text

    explained = explain_step(
        target, other, overrides=options.overrides(settings), versus=options.overrides(versus)
    )
    if not as_json:
        width = min(shutil.get_terminal_size((_COLUMNS, 0)).columns, _COLUMNS)
        findings = [textwrap.fill(s, width, break_on_hyphens=False) for s in explained.findings]
        text.print_text("\n".join([*findings, "", explained.title, ""]))
    output.report(explained, as_json, html, plot)
