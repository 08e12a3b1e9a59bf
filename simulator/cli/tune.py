import os
from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options


def tune(
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="FILE.py:NAME for a traced function, an XLA dump folder, or a module's file.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path,
        typer.Option(metavar="DIR", help="For the files to use. A run resumes from what is there."),
    ],
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="No compile goes on beyond it.")
    ] = 600,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
) -> None:
    """Find the XLA flags and the order that make a JAX step fastest, with no GPU."""
    from simulator.cli import output
    from simulator.studies.tune.study import tune as tune_step
    from simulator.views import text

    # Tracing needs no device, and must not take the memory of one that is there.
    os.environ.setdefault("JAX_PLATFORMS", "cpu")
    overrides = options.overrides(settings)
    tuning = tune_step(target, out, overrides=overrides, time_limit_s=time_limit, progress=True)
    output.report(tuning, as_json, html, plot)
    if not as_json:
        text.print_text("\n".join(["", tuning.finding, *tuning.instructions]))
