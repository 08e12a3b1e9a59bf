"""The `lhsim` command. Each command's file imports its study when run, so that help is quick."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Annotated

import typer

from simulator.base.errors import InputError
from simulator.base.overwrites import refusing_overwrites
from simulator.base.text import printable

BAD_INPUT = 2

# Each is the function of its name, in the file of its name.
COMMANDS = (
    *("run", "tune", "compare", "explain", "sweep", "plan", "cost", "calibrate", "validate"),
    *("import", "inspect", "list", "export-pgle", "export-chakra", "schema"),
)


def app_for(arguments: Sequence[str] = ()) -> typer.Typer:
    """With only the command that is asked for, since each takes typer time to set up."""
    app = typer.Typer(
        callback=_lhsim,
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name in [each for each in arguments[:1] if each in COMMANDS] or COMMANDS:
        module = "import_settings" if name == "import" else name.replace("-", "_")
        command = resolve_name(
            f"simulator.cli.{module}:{'list_bundled' if name == 'list' else module}"
        )
        # A negative size must reach `cost` as a size, and not pass for an unknown flag.
        app.command(name, context_settings={"ignore_unknown_options": name == "cost"})(command)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"lhsim {version('lhsim')}")
        raise typer.Exit


def _lhsim(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Schedule and simulate one step of a distributed model.

    Start with: lhsim compare suite
    """


def main(arguments: list[str] | None = None) -> None:
    # A large graph is millions of objects that all stay alive: searching them for cycles is waste.
    gc.set_threshold(1_000_000, 20, 100)
    atexit.register(gc.freeze)
    # numpy's threads take longer to start than its small arrays here take to compute.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # pydantic would search every installed package for plugins of its own.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    for name in ("stdout", "stderr"):
        # Python leaves None for a stream that the shell has closed.
        stream = getattr(sys, name) or open(os.devnull, "w")  # noqa: PTH123, SIM115
        setattr(sys, name, stream)
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    try:
        try:
            app = app_for(sys.argv[1:] if arguments is None else arguments)
            with refusing_overwrites():
                app(arguments, prog_name="lhsim")
        finally:
            sys.stdout.flush()
    except InputError as error:
        print(printable(str(error)), file=sys.stderr)
        sys.exit(BAD_INPUT)
    except MemoryError as error:
        # Its frames hold what filled the memory.
        error.__traceback__ = error.__context__ = None
        print("Out of memory. Give a smaller input, or allow lhsim more memory.", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        # Or Python would try the same write again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        print(printable(f"{error.filename or 'output'}: {error.strerror}."), file=sys.stderr)
        sys.exit(BAD_INPUT)
