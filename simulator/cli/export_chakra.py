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
    from simulator.studies.overrides import parse_overrides

    result = export(target, out, parse_overrides(settings))
    if as_json:
        output.print_json(result.to_dict())
    else:
        output.print_text(result.summary())
        output.print_warnings(result.warnings)
