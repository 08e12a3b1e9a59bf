"""The README's route: a dump with default flags, and a profile back into XLA."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from jaxlib import xla_client

import simulator as sim
from simulator.base.files import read_text
from simulator.formats.xla_release import load_release
from tests.cli.helpers import lhsim
from tests.real_xla.programs import flax_step, fsdp_mlp, mesh_of
from tests.test_docs import ROOT, blocks

TRAIN = """
import jax, numpy as np
from jax.experimental import topologies
from simulator import Cluster
from simulator.compiler.target import target_config
from tests.real_xla.programs import array, fsdp_mlp

options = {"target_config": target_config(Cluster().gpu), "topology": "2x1x8"}
devices = topologies.get_topology_desc(platform="cuda", **options).devices
mesh = jax.sharding.Mesh(np.array(devices), ("fsdp",))
jax.numpy.arange(8).sum()
for traced in (jax.jit(lambda x: x[::2]).trace(array(mesh, (64, 64))), fsdp_mlp(mesh)):
    traced.lower().compile()
"""
# From JAX 0.11 on, the strict level also refuses the names that XLA's own later pass gives.
STRICT = (
    "--xla_gpu_pgle_accuracy_checker=PGLE_STRICTNESS_LEVEL_ERROR "
    "--xla_disable_hlo_passes=gpu-convert-async-collectives-to-sync"
)


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dump")
    # Autotuning is the one default that needs a GPU.
    flags = f"--xla_dump_to={folder} --xla_gpu_autotune_level=0"
    subprocess.run(
        [sys.executable, "-c", TRAIN], env=os.environ | {"XLA_FLAGS": flags}, cwd=ROOT, check=True
    )
    return folder


def test_run_and_compare_read_a_dump(dump):
    result = lhsim("run", dump, "--json").json
    (picked,) = result["warnings"]
    assert ("jit_step" in picked, result["xla_release"]) == (True, jax.__version__)
    assert result["step_time_us"] > result["compute_us"] > 0
    rows = lhsim("compare", dump, "--json").json["rows"]
    assert rows[1]["step_time_us"] == result["step_time_us"] < rows[0]["step_time_us"]


def test_xla_parses_a_dump_in_our_order(dump, tmp_path):
    lhsim("run", dump, "--set", "scheduler=search", "--hlo", tmp_path / "new.hlo", "--json").json  # noqa: B018
    module = xla_client.hlo.hlo_module_from_text(read_text(tmp_path / "new.hlo"))
    assert module.schedule() is not None


@pytest.mark.parametrize("program", [fsdp_mlp, flax_step])
def test_xlas_strict_checker_accepts_the_profile_of_a_final_module(program, tmp_path, monkeypatch):
    traced, cluster = program(mesh_of(real=True)), sim.Cluster(nodes=2)
    graph = sim.from_jax(traced, cluster, save=tmp_path / "step.hlo")
    profile = tmp_path / "profile.pbtxt"
    flag = lhsim("export-pgle", tmp_path / "step.hlo", "--out", profile, "--json").json["xla_flag"]
    monkeypatch.setenv("XLA_FLAGS", f"{flag} {STRICT}")
    assert sim.from_jax(traced, cluster).fingerprint == graph.fingerprint

    starts = [op for op in graph.ops() if op.kind == "start"]
    exposed = max(starts, key=lambda op: op.sync).scheduling_name
    lines = profile.read_text().splitlines()
    profile.write_text("\n".join(line for line in lines if f'"{exposed}"' not in line))
    with pytest.raises(sim.InputError, match="missing"):
        sim.from_jax(traced, cluster)


def test_the_releases_list_of_flags_is_xlas_own():
    flags = load_release(jax.__version__).flag_types
    read = "from jaxlib import xla_client as x; options = x.CompileOptions()\n"
    read += "options.executable_build_options.debug_options"
    given = [f"--{name}=1" for name, kind in flags.items() if kind != "text"]
    # JAX is built without that library.
    given.remove("--xla_gpu_enable_libnvptxcompiler=1")
    outcome = subprocess.run(
        [sys.executable, "-c", read],
        env=os.environ | {"XLA_FLAGS": " ".join([*given, "--xla_gpu_graph_level=1"])},
        capture_output=True,
        text=True,
    )
    assert "in XLA_FLAGS: --xla_gpu_graph_level=1\n" in outcome.stderr


@pytest.mark.parametrize(
    "page",
    [p for p in (ROOT / "README.md", *ROOT.glob("docs/*.md")) if "import jax" in p.read_text()],
)
def test_the_manuals_examples_run(page: Path, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    outcome = subprocess.run(
        [sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert outcome.returncode == 0, outcome.stderr
