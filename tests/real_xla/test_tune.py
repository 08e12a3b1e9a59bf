import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import simulator as sim
from tests.real_xla.programs import fsdp_mlp, mesh_of

ROOT = Path(__file__).parents[2]
CLUSTER = sim.Cluster(nodes=2)
SCANNED = """
import jax, jax.numpy as jnp

mesh = jax.sharding.AbstractMesh((16,), ("fsdp",), (jax.sharding.AxisType.Auto,))
on = lambda *spec: jax.NamedSharding(mesh, jax.P(*spec))

def layer(x, w):
    return jax.lax.with_sharding_constraint(jnp.tanh(x @ w), on("fsdp")), None

def step(w, x):
    return jax.grad(lambda w: jnp.mean(jax.lax.scan(jax.checkpoint(layer), x, w)[0] ** 2))(w)

w = jax.ShapeDtypeStruct((6, 8192, 8192), "bfloat16", sharding=on(None, "fsdp"))
x = jax.ShapeDtypeStruct((131072, 8192), "bfloat16", sharding=on("fsdp"))
traced = jax.jit(step, out_shardings=w.sharding).trace(w, x)
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned step")
    (folder / "step.py").write_text(SCANNED)
    return tune_apart(folder), folder


def tune_apart(folder):
    command = sys.executable, "-m", "simulator", "tune", "step.py:traced", "--out", folder, "--json"
    return json.loads(subprocess.check_output(command, cwd=folder))


def test_the_ladder_climbs_from_the_baseline_to_a_faster_step(tuned):
    answer, _ = tuned
    rows = answer["rows"]
    assert rows[0]["step_time_us"] == answer["baseline_step_time_us"]
    assert rows[-1]["step_time_us"] == answer["step_time_us"] < 0.97 * rows[0]["step_time_us"]
    assert "pipelined_all_gather=true" in answer["xla_flags"]
    assert all(row["fits"] for row in rows)
    assert all(row["step_time_us"] or row["name"] == "lhsim's order" for row in answer["tried"])


def test_what_it_recommends_gives_the_step_that_it_promises(tuned, monkeypatch):
    answer, _ = tuned
    names = {"sim": sim}
    exec(SCANNED, names)
    monkeypatch.setenv("XLA_FLAGS", answer["xla_flags"])
    with eval(answer["python"] or "sim.schedule_jax(scheduler='as-given')", names):
        graph = sim.from_jax(names["traced"], CLUSTER)
    assert sim.run(graph).step_time_us == pytest.approx(answer["step_time_us"], rel=0.001)


def test_another_process_resumes_with_no_compile(tuned):
    answer, folder = tuned
    again = tune_apart(folder)
    assert answer["compiles"] > again["compiles"] == 0
    assert again["rows"] == answer["rows"]


def test_two_compiles_are_told_apart_by_their_pipelining(monkeypatch):
    names = {}
    exec(SCANNED, names)
    plain = sim.from_jax(names["traced"], CLUSTER)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_enable_pipelined_all_gather=true")
    difference = sim.explain(sim.from_jax(names["traced"], CLUSTER), plain)
    assert any(
        "Pipelining of all-gathers was lost" in cause for cause in difference.to_dict()["causes"]
    )


def test_a_dump_is_compiled_again(tmp_path):
    script = "from tests.real_xla.job import compiled; compiled()"
    settings = os.environ | {"XLA_FLAGS": f"--xla_dump_to={tmp_path}/dump"}
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=settings, check=True)
    tuning = sim.tune(tmp_path / "dump", tmp_path / "out", CLUSTER)
    assert tuning.compiles > 1
    with pytest.raises(sim.InputError, match="not yet partitioned"):
        sim.run(next(tmp_path.glob("dump/*jit_step.before_optimizations.txt")))
    own_us = sim.run(tmp_path / "dump").step_time_us
    assert tuning.baseline_step_time_us == pytest.approx(own_us, rel=0.01)
    assert tuning.step_time_us < tuning.baseline_step_time_us


def test_a_step_that_never_fits_gets_no_recommendation(tmp_path):
    small = {"cluster.gpu": {"name": "small", "arch": "sm_90", "memory": "64 MiB"}}
    small["cluster.gpu"] |= {"sms": 132, "memory_bandwidth": "3 TB/s", "bf16_tflops": 900}
    tuning = sim.tune(fsdp_mlp(mesh_of(real=False)), tmp_path, overrides=small)
    assert (tuning.instructions, tuning.files, tuning.best) == ([], {}, tuning.baseline)
    assert "nothing is recommended" in tuning.finding


def test_no_compile_outlasts_the_time_limit(tmp_path):
    with pytest.raises(sim.InputError, match="Raise --time-limit"):
        sim.tune(fsdp_mlp(mesh_of(real=False)), tmp_path, time_limit_s=0.2)


def test_a_relative_path_in_the_jobs_flags_is_found(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "short.pbtxt").write_text('costs { name: "none" cost_us: 1 }')
    strict = "--xla_gpu_pgle_accuracy_checker=PGLE_STRICTNESS_LEVEL_ERROR"
    profile = "--xla_gpu_pgle_profile_file_or_directory_path=short.pbtxt"
    monkeypatch.setenv("XLA_FLAGS", f"{strict} {profile}")
    with pytest.raises(sim.InputError, match="missing"):
        sim.from_jax(fsdp_mlp(mesh_of(real=False)), CLUSTER)
