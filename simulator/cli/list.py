from simulator.cli import options


def list_bundled(
    settings: options.Set = None, plugins: options.Plugin = None, as_json: options.Json = False
) -> None:
    """List the bundled scenarios, graphs, GPUs and models."""
    from simulator.cli import output
    from simulator.reports.tables import Table
    from simulator.scenario.catalogue import catalogue
    from simulator.views import text

    if options.overrides(settings):
        text.print_warnings(["`list` reads no scenario, so --set has no effect on it."])
    sections = catalogue()
    if as_json:
        output.print_json(
            {
                section: [{"name": name, "description": line} for name, line in entries.items()]
                for section, entries in sections.items()
            }
        )
    else:
        text.print_tables(
            Table(section.replace("_", " "), (), list(entries.items()), text_columns=2)
            for section, entries in sections.items()
        )
