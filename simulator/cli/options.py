"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from simulator.base.overwrites import claim_output

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET",
        help="A scenario or a graph: a file, an XLA dump folder or a bundled name.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print only JSON.")]
Set = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a scenario key, such as cluster.gpu=b200. May be repeated.",
        show_default=False,
    ),
]


def _load_plugins(paths: list[Path] | None) -> list[Path]:
    for path in paths or ():
        from simulator.scenario.plugins import load_plugin

        load_plugin(path)
    return paths or []


Plugin = Annotated[
    list[Path] | None,
    typer.Option(
        "--plugin",
        metavar="FILE.py",
        help="Run a Python file that registers cost models or schedulers. May be repeated.",
        show_default=False,
        callback=_load_plugins,
    ),
]


def output_file(help: str) -> Any:
    """A flag that names a file to write."""
    return typer.Option(metavar="FILE", help=help, callback=_claim)


def _claim(parameter: typer.CallbackParam, given: Any) -> Any:
    flag = parameter.opts[0]
    for path in filter(None, given if isinstance(given, list | tuple) else [given]):
        claim_output(path, flag)
        if flag == "--plot":
            from simulator.views.output import plot_format

            plot_format(path)
    return given


Html = Annotated[Path | None, output_file("Write a self-contained page.")]
Plot = Annotated[Path | None, output_file("Write a picture: .png, .svg or .pdf.")]


def names(listed: str | None) -> list[str] | None:
    """The names in "a,b"."""
    return None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from simulator.scenario.overrides import parse_overrides

    return parse_overrides(assignments)
