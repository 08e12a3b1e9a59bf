"""A training script's compile, for GPUs that are not there.

As a script, it takes `schedule_jax`'s keys as JSON, and prints the order of the final module.
"""

import json
import os
import sys

import jax
import numpy as np
from jax.experimental import topologies

import simulator as sim
from simulator.compiler.target import target_config, topology
from simulator.formats.hlo.reader import parse_hlo
from tests.real_xla.programs import fsdp_mlp

CLUSTER = sim.Cluster(nodes=2)
OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


def compiled(flags=(), **options):
    devices = topologies.get_topology_desc(
        platform="cuda", target_config=target_config(CLUSTER.gpu), topology=topology(CLUSTER, 16)
    ).devices
    mesh = jax.sharding.Mesh(np.array(devices), ("fsdp",), (jax.sharding.AxisType.Auto,))
    return fsdp_mlp(mesh, compiler_options=OPTIONS | dict(flags), **options).lower().compile()


def graph_of(executable):
    return parse_hlo(executable.as_text(), "step", 16)


def order_of(executable):
    return [op.name for op in graph_of(executable).ops() if op.work]


def main(keys):
    if group := keys.pop("group", None):
        jax.distributed.initialize(*group, coordinator_bind_address=group[0])
    with sim.schedule_jax(CLUSTER, **keys) as scheduling:
        if group:
            compiled({"xla_gpu_experimental_parallel_collective_overlap_limit": 2})
        print(json.dumps({"order": order_of(compiled()), "searches": len(scheduling.orders)}))


if __name__ == "__main__":
    try:
        main(json.loads(sys.argv[1]))
    except sim.InputError as error:
        print(error, file=sys.stderr, flush=True)
        # JAX's own exit would wait minutes for the others, whom a launcher ends.
        os._exit(1)
