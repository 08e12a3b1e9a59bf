"""JAX programs that put XLA's estimator and scheduler through their cases.

Each maps an array of devices to a lowered `step`. The topology is the end of its name.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

SIZES_BYTES = (256, 5_000, 100_000, 262_144, 700_000, 3e6, 5e6, 50e6, 1.3e9, 1.9e9, 5e9)
MATMUL_TYPES = [
    ("bfloat16", "bfloat16"),
    ("bfloat16", "float32"),
    ("float32", "float32"),
    ("float16", "float16"),
    ("float8_e4m3fn", "bfloat16"),
    ("int8", "int32"),
]
MATMUL_SIZES = [(1, 128, 64, 4096), (1, 1024, 1024, 1024), (3, 3072, 768, 5120)]


def lower(body, devices, group, *shape):
    mesh = Mesh(devices.reshape(-1, group), ("outer", "inner"))

    def step(x):
        return jax.shard_map(body, mesh=mesh, in_specs=P(), out_specs=P(), check_vma=False)(x)

    x = jax.ShapeDtypeStruct(shape, "float32", sharding=NamedSharding(mesh, P()))
    return jax.jit(step).lower(x)


def collectives(group, devices):
    """Each waits for the last, so that none is combined."""
    kinds = [
        lambda x: lax.psum(x, "inner"),
        lambda x: lax.all_gather(x[: len(x) // group], "inner", tiled=True),
        lambda x: lax.psum_scatter(x, "inner", tiled=True),
        lambda x: lax.all_to_all(x, "inner", 0, 0, tiled=True),
        lambda x: lax.ppermute(x, "inner", [(i, (i + 1) % group) for i in range(group)]),
        lambda x: lax.ppermute(x, "inner", [(i, i ^ 1) for i in range(group)]),
        lambda x: lax.ppermute(x, "inner", [(i, i + 1) for i in range(0, group, 2)]),
    ]

    def body(x):
        for size_bytes in SIZES_BYTES:
            elements = max(int(size_bytes) // 32 // group, 1) * group * 8
            for kind in kinds:
                x = lax.optimization_barrier(x[0] + jnp.zeros(elements) + lax.axis_index("inner"))
                x = lax.optimization_barrier(kind(x))[:1]
        return x

    return lower(body, devices, group, 8)


def matmuls(devices):
    def body(x):
        for inputs, result in MATMUL_TYPES:
            for batch, m, n, k in MATMUL_SIZES:
                sides = [jnp.full((batch, rows, k), x[0]).astype(inputs) for rows in (m, n)]
                sides = lax.optimization_barrier(sides)
                x = jnp.einsum("bmk,bnk->bmn", *sides, preferred_element_type=result)
                x = lax.optimization_barrier(x)[0, 0, :1].astype("float32")
        return lax.psum(x, "inner")

    return lower(body, devices, devices.size, 8)


def fills(devices):
    """Buffers on both sides of the size from which XLA fills them late, and one left empty."""

    def body(x):
        buffers = [jnp.full(kib * 256, float(kib)) for kib in (256, 512, 768, 1023, 1024, 1025)]
        buffers.append(lax.empty((1 << 20,), "float32"))

        def trip(_, state):
            y, buffers = state
            return y @ y, [each.at[0].set(y[0, 0]) for each in buffers]

        return lax.fori_loop(0, 4, trip, (lax.psum(x @ x, "inner") @ x, buffers))

    return lower(body, devices, devices.size, 4096, 4096)


def grouped(devices):
    """A group of collectives, and one inside a node and one across that could run together."""
    from jax.experimental.xla_metadata import xla_metadata_call  # from JAX 0.11 on

    @xla_metadata_call(_collectives_group="", inlineable="false")
    def both(x, y):
        return lax.psum(x, "inner"), lax.all_gather(y, "outer", tiled=True)

    def body(x):
        y = x @ x
        return both(x + 1, x + 2), lax.psum(y, "inner"), lax.psum(y + 1, "outer"), y @ x @ y

    return lower(body, devices, 8, 4096, 4096)


PROGRAMS = {"matmuls_1x8": matmuls, "fills_1x8": fills, "grouped_2x8": grouped} | {
    f"collectives_of_{group}_{topology}": partial(collectives, group)
    for group in (2, 4, 8, 16, 32)
    for topology in ("1x8", "2x8", "4x4", "1x16", "1x32", "1x64")
}
