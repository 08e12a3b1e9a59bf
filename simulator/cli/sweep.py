import sys
from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options

INTERRUPTED = 130

ScenarioFile = Annotated[
    str,
    typer.Argument(
        metavar="SCENARIO", help="A scenario: a file or a bundled name.", show_default=False
    ),
]
Workers = Annotated[
    int | None, typer.Option(metavar="N", help="Processes to use. By default, one for each core.")
]


def sweep(
    scenario: ScenarioFile,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    out: Annotated[
        list[Path] | None,
        options.output_file("Write the rows: .csv, .parquet or .json."),
    ] = None,
    html: options.Html = None,
    plot: options.Plot = None,
    workers: Workers = None,
    dask: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
    ] = None,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Run again the points that are stored.")
    ] = False,
) -> None:
    """Run every point of a scenario's `vary`."""
    from simulator.cli import output
    from simulator.studies.sweep.export import format_of
    from simulator.studies.sweep.study import sweep as run_sweep
    from simulator.views import text

    for path in out or ():
        format_of(path)
    overrides = options.overrides(settings)
    try:
        result = run_sweep(
            scenario, None, overrides, workers=workers, dask=dask, fresh=fresh, progress=True
        )
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from the finished points.", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    if result.stored:
        print(f"{result.stored:,} of {len(result.rows):,} points were stored.", file=sys.stderr)
    for path in out or ():
        result.write(path)
    output.report(result, as_json, html, plot)
    if as_json:
        text.print_warnings(result.notes)
