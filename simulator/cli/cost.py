from typing import Annotated

import typer

from simulator.cli import options


def cost(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="KIND", help="all-reduce, all-gather, reduce-scatter, all-to-all, sendrecv, ..."
        ),
    ],
    size: Annotated[
        str,
        typer.Argument(
            metavar="SIZE",
            help="Such as 64MiB: the whole buffer and not a shard, as in nccl-tests.",
        ),
    ],
    group_size: Annotated[
        int | None,
        typer.Option(metavar="N", help="The GPUs that take part. By default, the whole cluster."),
    ] = None,
    cost_model: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Names or files, with commas between; by default all. "
            "--set estimator.KEY=VALUE gives them a parameter.",
            show_default=False,
        ),
    ] = None,
    settings: options.Set = None,
    plugins: options.Plugin = None,
    as_json: options.Json = False,
) -> None:
    """Price one collective under each cost model."""
    from simulator.cli import output
    from simulator.studies.cost import price_collective
    from simulator.views import text

    models = [name for listed in cost_model or () for name in options.names(listed) or ()]
    result = price_collective(kind, size, group_size, models, options.overrides(settings))
    if as_json:
        output.print_json(result.to_dict())
    else:
        text.print_tables(result.tables())
        text.print_warnings(result.warnings)
    output.warn_of_environment(result.cluster)
