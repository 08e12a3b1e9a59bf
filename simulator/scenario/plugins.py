"""Loading a file that registers cost models or schedulers. Only the command line can ask for it."""

import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from simulator.base.errors import InputError
from simulator.base.overwrites import note_input
from simulator.costs import registry as cost_models
from simulator.scheduling import registry as schedulers
from simulator.workloads.pipeline import registry as pipelines


def load_plugin(path: Path) -> None:
    if not path.is_file():
        raise InputError("no such file. --plugin takes a Python file.", path)
    before = _registered()
    with as_script(path, "the plugin does not load"):
        runpy.run_path(str(path), run_name="lhsim_plugin")
    if _registered() == before:
        problem = (
            "this file registers nothing. Call simulator.register_cost_model, "
            "register_scheduler or register_pipeline_schedule at its top level."
        )
        raise InputError(problem, path)


@contextmanager
def as_script(path: Path, failure: str) -> Iterator[None]:
    """The file can import its neighbours, and what it raises becomes one message with its line."""
    note_input(path)
    sys.path.append(str(path.resolve().parent))
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        line = frames[-1].lineno if frames else getattr(error, "lineno", None)
        raise InputError(f"{failure}: {type(error).__name__}: {error}", path, line) from None


def _registered() -> list[object]:
    return [each.registered_plugins() for each in (cost_models, schedulers, pipelines)]
