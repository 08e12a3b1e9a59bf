from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options


def import_settings(
    file: Annotated[
        Path,
        typer.Argument(
            help="A Megatron-LM script, or a config of TorchTitan, MaxText, DeepSpeed or a model.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None,
        options.output_file("Write the scenario, in place of printing it."),
    ] = None,
    settings: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Turn a trainer's own settings into a scenario."""
    from simulator.base.files import write_text
    from simulator.cli import output
    from simulator.studies.importing.study import import_settings as import_file
    from simulator.views import text

    imported = import_file(file, options.overrides(settings))
    if out:
        write_text(out, imported.as_yaml())
    if as_json:
        output.print_json(imported.to_dict())
        return
    if not out:
        text.print_text(imported.as_yaml().rstrip())
    text.print_warnings(imported.warnings)
