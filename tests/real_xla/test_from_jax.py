import jax
import jax.numpy as jnp
import pytest
from jax.experimental import pallas
from jax.experimental.pallas import triton
from jaxlib import xla_client

import simulator as sim
from simulator import Cluster, InputError, from_jax
from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.writer import write_hlo
from simulator.graph import Attention, Kernel, Kind, Matmul, Stage
from tests.formats.hlo.modules import COMPILED
from tests.real_xla.programs import array, flax_step, mesh_of


def test_a_traced_function_is_compiled_for_the_cluster(tmp_path):
    mesh = mesh_of(real=False)
    rows = jax.NamedSharding(mesh, jax.P("fsdp"))
    x, w = (jax.ShapeDtypeStruct((n, 1024), "bfloat16", sharding=rows) for n in (65536, 1024))
    traced = jax.jit(lambda x, w: x @ w).trace(x, w)
    graph = from_jax(traced, Cluster(gpu="b200", nodes=2), save=tmp_path / "step.hlo.gz")
    assert (graph.devices, graph.stage, graph.notes) == (16, Stage.FINAL, ())
    (gather,) = [op.work for op in graph.ops() if op.kind is Kind.START]
    assert (gather.kind, gather.buffer_bytes) == ("all-gather", 2 << 20)
    assert Matmul(4096, 1024, 1024) in [op.work for op in graph.ops()]
    assert read_hlo(tmp_path / "step.hlo.gz").computations == graph.computations
    assert graph.xla_releases == (jax.__version__,)


def test_a_function_lowered_for_a_cpu_says_so_and_one_compiled_for_it_is_refused():
    lowered = jax.jit(lambda x: x @ x).lower(jax.ShapeDtypeStruct((512, 512), "bfloat16"))
    graph = from_jax(lowered)
    assert any(op.target.startswith("__cublas") for op in graph.ops())
    assert "lowered for a CPU" in graph.notes[0]
    with pytest.raises(InputError, match="not compiled for a GPU"):
        from_jax(lowered.compile())


def test_xla_parses_a_module_that_we_reordered():
    order = ["v", "first", "w", "rows", "start", "gemm", "init", "loop", "done", "last", "all"]
    printed = xla_client.hlo.hlo_module_from_text(write_hlo(COMPILED, {"main": order})).to_string()
    entry = printed.partition("ENTRY")[2]
    assert sorted(order, key=lambda name: entry.index(f"%{name} =")) == order


@pytest.mark.parametrize("real", [False, True], ids=["abstract mesh", "mesh of CPUs"])
def test_flax_and_optax_with_cudnn_attention_outside_shard_map(real):
    graph = from_jax(flax_step(mesh_of(real)), Cluster(nodes=2))
    attention = {op.work for op in graph.ops() if isinstance(op.work, Attention)}
    assert {(each.batch, each.q_len, each.causal, each.backward) for each in attention} == {
        (1, 2048, True, False),
        (1, 2048, True, True),
    }
    result = sim.run(graph)
    assert (result.warnings, result.comm_us > 0) == ([], True)


@pytest.mark.parametrize("real", [False, True])
def test_a_print_is_compiled_and_said_to_have_no_known_time(real):
    def step(x):
        jax.debug.print("sum {}", x.sum())
        return x @ x.T

    graph = from_jax(jax.jit(step).trace(array(mesh_of(real), (4096, 4096), "fsdp")))
    assert "Python runs 1 callback" in graph.notes[0]


def causal_kernel(x, out):
    def add(_, total):
        return total + jnp.dot(x[...], x[...], preferred_element_type="float32")

    out[...] = jax.lax.fori_loop(0, pallas.program_id(0) + 1, add, jnp.zeros((64, 64)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("estimate", "flops"),
    [(None, sum(range(1, 9)) * 2 * 64**3), (pallas.CostEstimate(10**12, 0, 10**6), 10**12)],
)
def test_a_pallas_kernel_gets_its_estimate_or_else_its_counted_flops(estimate, flops):
    call = pallas.pallas_call(
        causal_kernel,
        jax.ShapeDtypeStruct((64, 64), "float32"),
        grid=(8,),
        cost_estimate=estimate,
        compiler_params=triton.CompilerParams(),
    )
    graph = from_jax(jax.jit(call).trace(jax.ShapeDtypeStruct((64, 64), "bfloat16")))
    (work,) = [op.work for op in graph.ops() if isinstance(op.work, Kernel)]
    assert (work.flops, work.opaque) == (flops, False)
    assert sim.run(graph).step_time_us > flops / Cluster().gpu.bf16_tflops / 1e6


def test_a_flag_on_which_xla_aborts_is_named(monkeypatch):
    traced = jax.jit(jnp.sin).trace(1.0)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_graph_level=0")
    with pytest.raises(InputError, match=r"xla_gpu_graph_level.*Correct XLA_FLAGS"):
        from_jax(traced)
