from simulator.cli import options


def inspect(
    target: options.Target,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
) -> None:
    """Show what a graph holds."""
    from simulator.cli import output
    from simulator.reports.contents import contents_of
    from simulator.scenario.scenario import load_scenario
    from simulator.scenario.stages import Stages

    scenario = load_scenario(target, options.overrides(settings))
    job, model = Stages().job(scenario), getattr(scenario.settings.workload, "model", None)
    output.report(contents_of(job.graph, job.cluster, model.figures if model else ()), as_json)
