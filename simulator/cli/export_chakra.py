from typing import Annotated

import typer

from simulator.cli import options


def export_chakra(
    target: options.Target,
    out: Annotated[
        str,
        typer.Option(metavar="PREFIX", help="Write PREFIX.RANK.et and PREFIX.comm_groups.json."),
    ],
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
) -> None:
    """Write a scheduled step as Chakra traces for ASTRA-sim."""
    from simulator.cli import output
    from simulator.studies.export_chakra import export_chakra as export
    from simulator.views import text

    result = export(target, out, options.overrides(settings))
    if as_json:
        output.print_json(result.to_dict())
    else:
        text.print_text(result.summary())
        text.print_warnings(result.warnings)
