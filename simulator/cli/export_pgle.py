from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options


def export_pgle(
    target: options.Target,
    out: Annotated[
        Path,
        options.output_file(
            "A .pbtxt or .pb file, or a folder, to name it by the module's fingerprint."
        ),
    ],
    cost_model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A name or a file. By default, the scenario's truth."),
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
) -> None:
    """Write a cost model's prices as a profile that XLA schedules by."""
    from simulator.cli import output
    from simulator.compiler.export_pgle import export_target
    from simulator.views import text

    result = export_target(target, out, cost_model, options.overrides(settings))
    if as_json:
        output.print_json(result.to_dict())
    else:
        text.print_text(result.summary())
        text.print_warnings(result.warnings)
