import pytest

from simulator.base.errors import InputError
from simulator.compiler import compile as compiling
from simulator.compiler import installed
from simulator.compiler.from_jax import from_jax
from simulator.compiler.target import target_config
from simulator.hardware.cluster import Cluster
from simulator.hardware.gpu import gpu_names
from tests.formats.hlo.modules import COMPILED


def test_anything_else_gets_a_hint():
    with pytest.raises(InputError, match=r"cannot use a function.*\.trace\("):
        from_jax(lambda x: x)


@pytest.mark.parametrize("name", gpu_names())
def test_every_bundled_gpu_can_be_described_to_xla(name):
    gpu = Cluster(gpu=name).gpu
    assert f"core_count: {gpu.sms}\n" in target_config(gpu)


def test_a_gpu_needs_an_architecture():
    with pytest.raises(InputError, match="give it an `arch`"):
        target_config(Cluster().gpu.model_copy(update={"arch": ""}))


def test_a_dump_counts_only_once_it_is_whole(tmp_path):
    (tmp_path / "dump").mkdir()
    name = "dump/module_0001.jit_f.sm_9.0a_gpu_after_optimizations"
    (tmp_path / f"{name}-buffer-assignment.txt").write_text("allocation 0: size 8")
    assert compiling._scheduled_module(tmp_path) is None
    for length in range(0, len(COMPILED) - 2, 37):
        (tmp_path / f"{name}.txt").write_text(COMPILED[:length])
        assert compiling._scheduled_module(tmp_path) is None
    (tmp_path / f"{name}.txt").write_text(COMPILED)
    assert compiling._scheduled_module(tmp_path) == COMPILED


def test_an_op_that_needs_a_device_is_named():
    log = "jax.errors.JaxRuntimeError: StreamExecutor is null; for custom call: __cudnn$norm\n"
    assert "needs a real GPU for __cudnn$norm. " in compiling._failure(log)


@pytest.mark.parametrize(
    ("version", "message"), [("0.6.2", "too old"), ("0.14.0", "newer than lhsim knows.*gone")]
)
def test_an_unsupported_jax_is_named_as_the_cause(monkeypatch, version, message):
    monkeypatch.setattr(installed, "version", lambda name: version)
    with pytest.raises(InputError, match=f"JAX {version} is {message}"), installed.installed_jax():
        raise AttributeError("gone")
