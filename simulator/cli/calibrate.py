from pathlib import Path
from typing import Annotated

import typer

from simulator.cli import options


def calibrate(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="nccl-tests logs, aiconfigurator or XLA perf tables, or tables of times.",
            show_default=False,
        ),
    ],
    out: Annotated[
        Path | None,
        options.output_file("Write the cost model, as YAML, for scenarios to name."),
    ] = None,
    collective: Annotated[
        str | None, typer.Option(metavar="KIND", help="What was timed, where a file does not say.")
    ] = None,
    group_size: Annotated[
        int | None,
        typer.Option(
            metavar="N", min=2, help="The GPUs that took part, where a file does not say."
        ),
    ] = None,
    time_unit: Annotated[
        str | None, typer.Option(metavar="UNIT", help="Of a column without one: ns, us, ms or s.")
    ] = None,
    size_unit: Annotated[
        str | None,
        typer.Option(metavar="UNIT", help="Of a column without one: B, MiB, ... or elements."),
    ] = None,
    settings: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Fit a cost model to your own measurements.

    --set describes the cluster that was measured, as in cluster.nics_per_node=4.
    """
    from simulator.accuracy.calibrate import study
    from simulator.cli import output
    from simulator.formats.measurements.records import Answers
    from simulator.views import text

    answers = Answers(collective, time_unit, size_unit, group_size).checked()
    result = study.calibrate(files, answers, options.overrides(settings))
    if out:
        result.write(out)
    if as_json:
        output.print_json(result.to_dict() | {"out": str(out) if out else None})
        return
    text.print_tables(result.tables())
    for line in result.s_curve_text().splitlines():
        text.print_text(line)
    print()
    if out:
        name = out if out.suffix in (".yaml", ".yml") or len(out.parts) > 1 else f"./{out}"
        text.print_text(f"Wrote {out}. Use it with --set truth={name}")
    else:
        text.print_text("Nothing was written: add --out my-cluster.yaml.")
    text.print_warnings(result.warnings)
