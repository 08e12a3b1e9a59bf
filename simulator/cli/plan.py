from simulator.cli import options
from simulator.cli.sweep import ScenarioFile, Workers


def plan(
    scenario: ScenarioFile,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
    html: options.Html = None,
    plot: options.Plot = None,
    workers: Workers = None,
) -> None:
    """Find the fastest parallel plans that fit in memory."""
    from simulator.cli import output
    from simulator.studies.plan.study import plan as find_plans

    search = find_plans(scenario, options.overrides(settings), workers=workers, progress=True)
    output.report(search, as_json, html, plot)
