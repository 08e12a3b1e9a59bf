"""What `tune` is given: a program that XLA can compile again, a compiled module, or both."""

import glob
import os
import re
import runpy
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError, unknown
from simulator.base.files import read_text
from simulator.compiler.compile import Program
from simulator.compiler.from_jax import from_jax, is_uncompiled, program_of
from simulator.compiler.installed import installed_jax
from simulator.formats.hlo import stages
from simulator.formats.hlo.reader import load_module
from simulator.formats.load import find_graph, load_graph
from simulator.formats.traces import is_trace
from simulator.graph import Graph, Stage
from simulator.hardware.cluster import Cluster
from simulator.scenario.plugins import as_script

_FUNCTION = re.compile(r"(.+\.py)(?::(\w*))?")
_STABLEHLO = re.compile(r"^\s*module\b[^\n]*\{", re.M)
_WHAT_TO_GIVE = "jax.jit(step).trace(*args), or a function of no arguments that returns that"
_FOR_ALL = "For those, give FILE.py:NAME, or a dump folder that holds the unoptimised module."
# Such an op calls back into the Python that traced it.
_CUSTOM_PARTITIONING = "CustomSPMDPartitioning"


@dataclass(frozen=True)
class Subject:
    title: str
    program: Program | None = None
    compiled: Graph | None = None
    # It was lowered from the user's own Python, so its ops get the names that they get in the job.
    is_traced: bool = False
    notes: tuple[str, ...] = ()


def subject_of(target: Any, cluster: Cluster) -> Subject:
    if isinstance(target, Graph):
        return _compiled_only(target)
    if not isinstance(target, str | os.PathLike):
        return _of_function(target, "", cluster)
    if script := _FUNCTION.fullmatch(str(target)):
        return _of_function(_defined(Path(script[1]), script[2]), Path(target).name, cluster)
    path = find_graph(target)
    if path.is_dir():
        return _of_dump(path)
    text = "" if is_trace(path) else read_text(path)
    is_module = "HloModule" in text[:65536] or _STABLEHLO.search(text)
    program = _of_text(text, path) if is_module else None
    return Subject(path.name, program) if program else _compiled_only(load_graph(path))


def _defined(path: Path, name: str | None) -> Any:
    if not path.is_file():
        raise InputError("no such file. Check the path.", path)
    if not name:
        raise InputError(f"give it as {path.name}:NAME, where NAME is {_WHAT_TO_GIVE}.", path)
    with installed_jax(), redirect_stdout(sys.stderr), _without_arguments(path):
        with as_script(path, "it does not run"):
            names = runpy.run_path(str(path), run_name="lhsim_target")
        if name not in names:
            traced = [key for key, value in names.items() if _is_staged(value)]
            raise InputError(unknown("name", name, traced, f"Define it as {_WHAT_TO_GIVE}."), path)
        found = names[name]
        if _is_staged(found) or hasattr(found, "trace") or not callable(found):
            return found
        with as_script(path, f"{name}() fails"):
            return found()


@contextmanager
def _without_arguments(script: Path) -> Iterator[None]:
    own, sys.argv = sys.argv, [str(script)]
    try:
        yield
    finally:
        sys.argv = own


def _is_staged(value: Any) -> bool:
    return type(value).__module__.startswith("jax") and type(value).__name__ in (
        "Traced",
        "Lowered",
        "Compiled",
    )


def _of_function(function: Any, title: str, cluster: Cluster) -> Subject:
    if not _is_staged(function):
        raise InputError(f"tune cannot use a {type(function).__name__}. Give {_WHAT_TO_GIVE}.")
    if not is_uncompiled(function):
        return _compiled_only(from_jax(function))
    with installed_jax():
        program, notes = program_of(function, cluster)
    title = title or getattr(function, "fun_name", "step")
    return Subject(title, program, is_traced=True, notes=notes)


def _of_text(text: str, path: Path) -> Program | None:
    """None for a module that XLA has compiled."""
    if _CUSTOM_PARTITIONING in text and "is_scheduled=true" not in text[:1000]:
        problem = "an op here is partitioned by Python, as cuDNN attention outside shard_map is."
        raise InputError(f"{problem} Give the function itself, as FILE.py:NAME.", path)
    if "HloModule" not in text[:65536] and _STABLEHLO.search(text):
        return Program(text)
    module = load_module(text, str(path))
    if stages.is_compiled(module):
        return None
    if stages.unpartitioned_mark(module):
        return Program(module.text, is_hlo=True)
    return Program(module.text, is_hlo=True, is_partitioned=True, devices=load_graph(path).devices)


def _of_dump(folder: Path) -> Subject:
    inputs = sorted(folder.glob("*before_optimizations.txt*"), key=lambda p: p.stat().st_size)
    if inputs and not any(folder.glob("*gpu_after_optimizations.txt*")):
        note = f"From {folder}, took its longest module, {inputs[-1].name}."
        return Subject(folder.name, _of_text(read_text(inputs[-1]), inputs[-1]), notes=(note,))
    graph = load_graph(folder)
    stem = ".".join(Path(graph.source).name.split(".")[:2])
    why = "The dump holds no unoptimised module."
    for stage in ("before_optimizations", "after_spmd_partition*"):
        for path in sorted(folder.glob(f"{glob.escape(stem)}*.{stage}.txt*"))[:1]:
            try:
                with installed_jax():
                    return Subject(folder.name, _of_text(read_text(path), path), graph)
            except InputError as error:
                why = f"It cannot be compiled again: {error.problem}"
    return _compiled_only(graph, why)


def _compiled_only(graph: Graph, why: str = "") -> Subject:
    if graph.stage is Stage.UNOPTIMISED or not graph.fingerprint:
        problem = "tune needs a module that XLA compiled for a GPU, or one that it can compile."
        raise InputError(
            f"{problem} For a model and a plan, use `lhsim plan`.", graph.source or None
        )
    note = (
        "Nothing was recompiled, so these were left out: pipelining, double buffering, combining, "
        f"the overlap limit, collective matmuls and memory slop. {why or _FOR_ALL}"
    )
    return Subject(graph.title, compiled=graph, notes=(note,))
