"""From a JAX function to a Graph, on a machine with no GPU.

graph = sim.from_jax(jax.jit(step).trace(params, batch), sim.Cluster(gpu="h100-sxm", nodes=2))
"""

import math
from dataclasses import replace
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, write_text
from simulator.compiler.compile import Program, compile_for_gpu
from simulator.compiler.installed import installed_jax, unchecked_jax_notes
from simulator.compiler.lower import lower_for_gpu
from simulator.compiler.ordering.hook import transform_in_force
from simulator.formats.hlo.reader import parse_hlo
from simulator.formats.hlo.stages import is_for_gpu
from simulator.graph import Graph
from simulator.hardware.cluster import Cluster

_WHAT_TO_PASS = "Pass jax.jit(f).trace(*args) or jax.jit(f).lower(*args)"
_LOWERED_FOR_CPU = (
    "The function was lowered for a CPU and then compiled for the GPU, so ops that JAX lowers by "
    "platform have their CPU form. Pass jax.jit(f).trace(*args) to have it lowered for the GPU."
)


def from_jax(
    function: Any, cluster: Cluster | None = None, *, save: PathLike | None = None
) -> Graph:
    """A traced, lowered or compiled function as a graph.

    A traced or lowered one is compiled for the cluster's GPU, by default an H100. `save` names a
    file for the compiled module, which the command line reads.
    """
    notes: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()
    if is_uncompiled(function):
        with installed_jax() as release:
            text, notes = _compiled(function, cluster or Cluster())
        releases, notes = (release.name,), notes + unchecked_jax_notes()
    elif hasattr(function, "as_text"):
        text = function.as_text() or ""
        if not is_for_gpu(text):
            raise InputError(
                "this function was not compiled for a GPU, so its kernels and collectives are not "
                f"a GPU's. {_WHAT_TO_PASS} without .compile(); no GPU is needed."
            )
    else:
        raise InputError(f"from_jax cannot use a {type(function).__name__}. {_WHAT_TO_PASS}.")
    if save is not None:
        write_text(save, text)
    graph = parse_hlo(text, "<jax>" if save is None else str(save))
    return replace(graph, notes=notes + graph.notes, xla_releases=releases or graph.xla_releases)


def _compiled(function: Any, cluster: Cluster) -> tuple[str, tuple[str, ...]]:
    program, notes = program_of(function, cluster)
    transform = transform_in_force(program.options, math.prod(program.grid))
    return compile_for_gpu(program, cluster, transform=transform), notes


def is_uncompiled(function: Any) -> bool:
    """Whether it is a traced or a lowered function."""
    return hasattr(function, "lower" if hasattr(function, "jaxpr") else "compile")


def program_of(function: Any, cluster: Cluster) -> tuple[Program, tuple[str, ...]]:
    lowered = lower_for_gpu(function, cluster.gpu) if hasattr(function, "jaxpr") else function
    # JAX has no public way to ask for these two.
    lowering = getattr(lowered, "_lowering", None)
    options = dict(getattr(lowering, "_compiler_options_kvs", ()))
    notes = (_LOWERED_FOR_CPU,) if "cpu" in getattr(lowering, "_platforms", ()) else ()
    return Program(lowered.as_text(debug_info=True), options), notes
