"""A traced JAX function to StableHLO for a GPU that is not there.

Some of JAX asks for a device while it lowers: Pallas for its kind, callbacks for its backend, and
custom partitioning for a mesh of them. Each gets a stand-in.
"""

import copy
import json
from dataclasses import fields, replace
from types import SimpleNamespace
from typing import Any

from simulator.compiler.pallas import cost_estimate
from simulator.compiler.target import compute_capability
from simulator.hardware.gpu import Gpu


def lower_for_gpu(traced: Any, gpu: Gpu) -> Any:
    from jax._src.interpreters import mlir

    if abstract := _abstract_mesh(traced):
        traced = _on_devices(traced, abstract)
    parameters = mlir.LoweringParameters(override_lowering_rules=_rules(gpu))
    return traced.lower(lowering_platforms=("cuda",), _private_parameters=parameters)


def _abstract_mesh(traced: Any) -> Any:
    """The function's mesh, if it has no devices and an op needs them."""
    import jax
    from jax._src import dispatch

    if not dispatch.jaxpr_has_prim_requiring_devices(traced.jaxpr):
        return None
    shardings = [
        *(argument.sharding for argument in traced._meta_tys_flat),
        *traced._params["in_shardings"],
        *traced._params["out_shardings"],
    ]
    meshes = [traced._params["ctx_mesh"], *(getattr(each, "mesh", None) for each in shardings)]
    meshes = [mesh for mesh in meshes if mesh is not None and not mesh.empty]
    is_abstract = all(isinstance(mesh, jax.sharding.AbstractMesh) for mesh in meshes)
    return meshes[0] if meshes and is_abstract else None


def _on_devices(traced: Any, abstract: Any) -> Any:
    """As if it had been traced on a mesh of CPUs, whose client is ours alone."""
    import jax
    import numpy as np
    from jaxlib import xla_client

    devices = xla_client.make_cpu_client(num_devices=abstract.size).devices()
    grid = np.array(devices).reshape(abstract.axis_sizes)
    mesh = jax.sharding.Mesh(grid, abstract.axis_names, abstract.axis_types)
    # Its own would name the kind of device, and so differ from the one inside the function.
    vars(mesh)["abstract_mesh"] = abstract

    def placed(argument: Any) -> Any:
        spec = getattr(argument.sharding, "spec", None)
        if spec is None:
            return argument
        kind = argument.sharding.memory_kind
        return replace(argument, sharding=jax.NamedSharding(mesh, spec, memory_kind=kind))

    traced = copy.copy(traced)
    traced._params = traced._params | {"ctx_mesh": mesh}
    traced._meta_tys_flat = list(map(placed, traced._meta_tys_flat))
    traced._lojax = None
    return traced


def _rules(gpu: Gpu) -> tuple[tuple[Any, Any], ...]:
    import jax
    from jax._src import callback, debugging
    from jax._src.interpreters import mlir
    from jax._src.pallas.mpmd import mpmd_map_p
    from jax._src.pallas.pallas_call import pallas_call_p

    def usual(primitive: Any) -> Any:
        for_gpus = mlir._platform_specific_lowerings["cuda"]
        return (for_gpus.get(primitive) or mlir._lowerings[primitive]).rule

    def on_the_gpu(primitive: Any) -> Any:
        def rule(context: Any, *operands: Any, **parameters: Any) -> Any:
            module = context.module_context
            backend, module.backend = module.backend, SimpleNamespace(platform="cuda")
            try:
                return usual(primitive)(context, *operands, **parameters)
            finally:
                module.backend = backend

        return rule

    def with_its_cost(primitive: Any) -> Any:
        def rule(context: Any, *operands: Any, **parameters: Any) -> Any:
            mesh = jax.sharding.get_abstract_mesh().update(abstract_device=_abstract_device(gpu))
            with jax.sharding.use_abstract_mesh(mesh):
                results = usual(primitive)(context, *operands, **parameters)
            # Only Mosaic in JAX 0.12 passes an estimate on to XLA by itself.
            if estimate := cost_estimate(parameters):
                _state_cost(results, estimate)
            return results

        return rule

    callbacks = (
        *(debugging.debug_callback_p, debugging.debug_print_p),
        *(callback.pure_callback_p, callback.io_callback_p),
    )
    return (
        *((each, on_the_gpu(each)) for each in callbacks),
        *((each, with_its_cost(each)) for each in (pallas_call_p, mpmd_map_p)),
    )


def _abstract_device(gpu: Gpu) -> Any:
    import jax

    base = jax.sharding.AbstractDevice
    facts = {"device_kind": gpu.device_name or gpu.name, "num_cores": gpu.sms, "platform": "cuda"}
    # Mosaic reads this from a real device.
    kind = type("Gpu", (base,), {"compute_capability": f"{compute_capability(gpu) / 10:.1f}"})
    return kind(**{field.name: facts[field.name] for field in fields(base) if field.name in facts})


def _state_cost(results: Any, estimate: dict[str, int]) -> None:
    from jaxlib.mlir import ir

    key = "mhlo.frontend_attributes"
    for result in list(results)[:1]:
        attributes = result.owner.attributes
        stated = {each.name: each.attr for each in attributes[key]} if key in attributes else {}
        stated["cost_estimate"] = ir.StringAttr.get(json.dumps(estimate))
        attributes[key] = ir.DictAttr.get(stated)
