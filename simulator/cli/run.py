from pathlib import Path
from typing import Annotated

from simulator.cli import options


def run(
    target: options.Target,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
    trace: Annotated[
        Path | None, options.output_file("Write the timeline for ui.perfetto.dev.")
    ] = None,
    schedule: Annotated[
        Path | None,
        options.output_file("Write each computation's op names in order, as JSON."),
    ] = None,
    hlo: Annotated[Path | None, options.output_file("Write the module in its new order.")] = None,
) -> None:
    """Schedule and simulate one step."""
    from simulator.cli import output
    from simulator.scenario.run import run as run_step

    result = run_step(target, options.overrides(settings))
    if hlo:
        result.write_hlo(hlo)
    if trace:
        result.write_trace(trace)
    if schedule:
        result.write_schedule(schedule)
    output.report(result, as_json, html, plot)
    output.warn_of_environment(result.timeline.cluster)
