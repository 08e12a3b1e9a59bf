"""Ordinary JAX code, traced."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax


def mesh_of(real):
    auto = (jax.sharding.AxisType.Auto,)
    if real:
        return jax.sharding.Mesh(np.array(jax.devices()), ("fsdp",), auto)
    return jax.sharding.AbstractMesh((16,), ("fsdp",), auto)


def array(mesh, shape, *spec, dtype="bfloat16"):
    return jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*spec)))


def flax_step(mesh, layers=2):
    """Scanned, rematerialised layers with cuDNN attention, under FSDP and AdamW."""

    def by_rows(x):
        return jax.lax.with_sharding_constraint(x, jax.NamedSharding(mesh, jax.P("fsdp")))

    class Layer(nn.Module):
        @nn.compact
        def __call__(self, x, _):
            q = by_rows(nn.Dense(2048, dtype="bfloat16")(x)).reshape(16, 2048, 16, 128)
            y = jax.nn.dot_product_attention(q, q, q, is_causal=True, implementation="cudnn")
            return by_rows(x + nn.Dense(2048, dtype="bfloat16")(y.reshape(x.shape))), None

    scanned = nn.scan(nn.remat(Layer), {"params": 0}, split_rngs={"params": True}, length=layers)
    model, optimizer = scanned(), optax.adamw(1e-3)

    def step(weights, state, x):
        gradients = jax.grad(lambda w: jnp.mean(model.apply(w, x, None)[0].astype("f4") ** 2))
        updates, state = optimizer.update(gradients(weights), state, weights)
        return optax.apply_updates(weights, updates), state

    x = array(mesh, (16, 2048, 2048), "fsdp")
    weights = jax.eval_shape(model.init, jax.random.key(0), x, None)
    inputs = jax.tree.map(
        lambda each: array(mesh, each.shape, *[None, "fsdp"] * (each.ndim == 3), dtype=each.dtype),
        (weights, jax.eval_shape(optimizer.init, weights)),
    )
    return jax.jit(step, donate_argnums=(0, 1)).trace(*inputs, x)


def fsdp_mlp(mesh, **options):
    def loss(weights, x):
        for w in weights:
            x = jax.nn.gelu(x @ w)
        return jnp.mean(x.astype("float32") ** 2)

    def step(weights, x):
        value, gradients = jax.value_and_grad(loss)(weights, x)
        return value, [w - 0.01 * g for w, g in zip(weights, gradients, strict=True)]

    return jax.jit(step, **options).trace(
        [array(mesh, (4096, 4096), "fsdp")] * 3, array(mesh, (65536, 4096), "fsdp")
    )
