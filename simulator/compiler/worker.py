"""Compiles StableHLO for a GPU that is not there. compile.py runs this as a script.

The folder that it is given holds the program and a job.json; XLA_FLAGS says where the result goes.
An op with custom partitioning, such as cuDNN attention, calls back into the Python that traced it.
Those calls go to the parent process, over the connection whose descriptor is the second argument.
So does the scheduled module, if the parent has an order to put in.
"""

import json
import sys
from functools import partial
from importlib import util
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

TRANSFORM = "transform"
_CALLBACKS = ("propagate_user_sharding", "partition", "infer_sharding_from_operands")


def main(folder: Path, parent: Connection) -> None:
    _forward_callbacks(parent)

    import numpy as np
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jax._src.lib import xla_client
    from jax.experimental import topologies
    from jaxlib.mlir import ir

    job = json.loads((folder / "job.json").read_text())
    devices = topologies.get_topology_desc(
        platform="cuda", target_config=job["target"], topology=job["topology"]
    ).devices
    grid = job["replicas"], job["partitions"]
    devices = devices[: grid[0] * grid[1]]
    assignment = np.array([device.id for device in devices]).reshape(grid)
    options = compiler.get_compile_options(
        *grid, device_assignment=assignment, env_options_overrides=job["options"]
    )
    if job["transforms"]:
        _forward_module(parent)
    with mlir.make_ir_context():
        text = (folder / "program").read_text(encoding="utf-8")
        module = from_hlo(text, grid[1]) if job["is_hlo"] else ir.Module.parse(text)
        function = ir.SymbolTable(module.operation)["main"]
        build = options.executable_build_options
        build.use_spmd_partitioning = not job["is_partitioned"]
        # From JAX 0.12 on, HLO has a syntax of its own for Shardy's shardings.
        is_shardy = "sdy." in text or "sharding={mesh[" in text
        build.use_shardy_partitioner = is_shardy and not job["is_partitioned"]
        build.allow_spmd_sharding_propagation_to_parameters = _unsharded(
            function, "arg_attrs", len(function.type.inputs)
        )
        build.allow_spmd_sharding_propagation_to_output = _unsharded(
            function, "res_attrs", len(function.type.results)
        )
        devices[0].client.compile(module, xla_client.DeviceList(tuple(devices)), options)


def from_hlo(text: str, partitions: int) -> Any:
    """JAX compiles only MLIR."""
    from jax._src.lib import _jax, xla_client
    from jaxlib.mlir import ir

    proto = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    module = ir.Module.parse(_jax.mlir.hlo_to_stablehlo(proto))

    # StableHLO has no copy, which before layouts are assigned changes nothing.
    def simplify(op: Any) -> Any:
        if op.name == "mhlo.copy":
            op.result.replace_all_uses_with(op.operands[0])
            op.erase()
        # In JAX 0.11, the converter writes an attribute that its CUDA plugin cannot read.
        elif "result_tilings" in op.attributes:
            del op.attributes["result_tilings"]
        return ir.WalkResult.ADVANCE

    module.operation.walk(simplify)
    count = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), partitions)
    module.operation.attributes["mhlo.num_partitions"] = count
    return module


def _forward_module(parent: Connection) -> None:
    def forward(proto: bytes) -> Any:
        parent.send((TRANSFORM, proto))
        return parent.recv()

    spec: Any = util.spec_from_file_location("pjrt", Path(__file__).with_name("pjrt.py"))
    spec.loader.exec_module(sys.modules.setdefault("pjrt", util.module_from_spec(spec)))
    if not sys.modules["pjrt"].after_scheduling(forward):
        raise RuntimeError("this CUDA plugin cannot take an order")


def _unsharded(function: Any, key: str, count: int) -> list[bool]:
    """As in JAX, the compiler chooses each sharding that the program leaves open."""
    if key not in function.attributes:
        return [True] * count
    return [".sharding" not in str(each) or "?" in str(each) for each in function.attributes[key]]


def _forward_callbacks(parent: Connection) -> None:
    """A name can be registered once, and JAX does so as it is imported."""
    from jaxlib import xla_client

    def forward(name: str, *arguments: Any) -> Any:
        parent.send((name, _packed(arguments)))
        return _unpacked(parent.recv())

    def register(name: str, *callbacks: Any, **options: Any) -> None:
        if name == "CustomSPMDPartitioning":
            callbacks = tuple(partial(forward, each) for each in _CALLBACKS)
            options = {key: value for key, value in options.items() if not callable(value)}
        usual(name, *callbacks, **options)

    usual = xla_client.register_custom_call_partitioner
    xla_client.register_custom_call_partitioner = register


def run_callback(name: str, arguments: Any) -> Any:
    """In the parent."""
    from jax._src import custom_partitioning

    callback = getattr(custom_partitioning, f"_custom_partitioning_{name}")
    return _packed(callback(*_unpacked(arguments)))


def _packed(value: Any) -> Any:
    """XLA's shapes and shardings cannot be pickled, but their texts can."""
    if isinstance(value, list | tuple):
        return type(value)(map(_packed, value))
    kind = type(value).__name__
    return {kind: str(value)} if kind in ("Shape", "HloSharding") else value


def _unpacked(value: Any) -> Any:
    from jaxlib import xla_client

    if isinstance(value, list | tuple):
        return type(value)(map(_unpacked, value))
    if not isinstance(value, dict):
        return value
    if "Shape" in value:
        return xla_client.Shape(value["Shape"])
    return xla_client.HloSharding.from_string(value["HloSharding"])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Connection(int(sys.argv[2])))
