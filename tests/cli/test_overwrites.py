"""No output replaces an input or another output."""

import os
import shutil
from pathlib import Path

import pytest
import typer

from simulator.base.bundled import bundled_path
from simulator.cli.app import app_for
from tests.cli.helpers import lhsim
from tests.shared import CASES

JOB = CASES / "output-over-input/job.yaml"
MODULE = bundled_path("graphs/llama_fsdp_scan_2x8.hlo.gz")
INPUTS = {"calibrate": CASES / "table-gigabytes/nicGB.csv", "export-pgle": MODULE}
INPUTS["validate"] = CASES / "table-unread-column/v_ms.csv"


def output_flags():
    for name, command in typer.main.get_command(app_for()).commands.items():
        flags = (each for each in command.params if (each.help or "").startswith(("Write", "A .")))
        yield from ((name, flag.opts[0]) for flag in flags if flag.metavar == "FILE")


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(file, *arguments, why="is read"):
    before = Path(file).read_bytes()
    assert f"would overwrite this file, which {why}" in lhsim(*arguments).refusal
    assert Path(file).read_bytes() == before


# tune needs JAX before it reads its target.
@pytest.mark.parametrize(("command", "flag"), [f for f in output_flags() if f[0] != "tune"])
def test_no_flag_writes_over_the_target(command, flag):
    name = "in.svg" if flag == "--plot" else "in.json"
    shutil.copy(INPUTS.get(command, JOB), name)
    refused(name, command, name, flag, f"./{name}")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_the_same_file(link):
    shutil.copy(JOB, "j.yaml")
    link("j.yaml", "page.html")
    refused("j.yaml", "run", "j.yaml", "--html", "page.html")


def test_the_files_that_a_scenario_names_are_inputs():
    shutil.copy(bundled_path("graphs/fsdp_layer.yaml"), "graph.yaml")
    shutil.copy(bundled_path("models/gpus/h200.yaml"), "gpu.yaml")
    Path("j.yaml").write_text("{workload: graph.yaml, cluster: {gpu: gpu.yaml}}")
    for name in ("graph.yaml", "gpu.yaml"):
        refused(name, "run", "j.yaml", "--schedule", name)


def test_a_plugin_is_an_input_whichever_flag_comes_first():
    Path("p.py").write_text("raise SystemExit")
    refused("p.py", "run", "fsdp_layer", "--html", "p.py", "--plugin", "p.py")


def test_a_file_that_only_a_sweeps_worker_reads_is_an_input():
    shutil.copy(CASES / "hlo-no-space/tight.hlo", "m.hlo")
    Path("s.yaml").write_text("{workload: fsdp_layer, vary: {workload.graph: [fsdp_layer, m.hlo]}}")
    refused("m.hlo", "sweep", "s.yaml", "--workers", 2, "--html", "m.hlo", why="the scenario names")


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ("workload: fsdp_layer, vary: {variants: {b: {workload.model: c.json}}}", ()),
        ("workload: fsdp_layer, vary: {zip: {workload.graph: [.]}}", ()),
        ("workload: fsdp_layer, vary: {truth: [costs.yaml]}", ()),
        ("workload: fsdp_layer, measured: {step_time: 1 s, run: {cluster.gpu: c.json}}", ()),
        ("workload: fsdp_layer, plan: {schedule: c.json}", ()),
        ("workload: {graph: c.json}", ("--set", "workload.graph=fsdp_layer")),
        ("workload: fsdp_layer, truth: c.json", ("--set", "truth=ring")),
        ("workload: fsdp_layer", ("--set", "vary.truth=[c.json]")),
    ],
)
def test_a_file_that_is_named_and_not_loaded_is_kept(keys, flags):
    Path("in").mkdir()
    Path("in/c.json").write_text("{}")
    Path("in/costs.yaml").write_text("rules: [{use: c.json}]")
    Path("in/j.yaml").write_text(f"{{{keys}}}".replace("[.]", "[../in]"))
    flags = [flag.replace("c.json", "in/c.json") for flag in flags]
    arguments = "run", "in/j.yaml", *flags, "--schedule", "in/c.json"
    refused("in/c.json", *arguments, why="the scenario names")


def test_a_bundled_name_or_a_description_names_no_file():
    Path("j.yaml").write_text("{workload: fsdp_layer, description: o.json, vary: {truth: [ring]}}")
    for _ in range(2):
        assert lhsim("run", "j.yaml", "--schedule", "ring", "--trace", "o.json").code == 0


def test_an_export_does_not_replace_the_traces_that_it_was_made_from():
    assert lhsim("export-chakra", CASES / "hlo-no-header/bare.hlo", "--out", "t/").code == 0
    refused("t/step.0.et", "export-chakra", "t", "--out", "t/")


@pytest.mark.parametrize(
    "flags",
    [("run", "--html", "--trace"), ("run", "--hlo", "--schedule"), ("sweep", "--out", "--out")],
)
def test_two_outputs_cannot_share_a_name(flags):
    command, first, second = flags
    outcome = lhsim(command, JOB, first, "o.json", second, Path("o.json").absolute())
    assert "both name this file" in outcome.refusal
    assert not Path("o.json").exists()


def test_an_earlier_output_is_replaced_and_a_device_takes_any_number():
    for _ in range(2):
        flags = "--schedule", "o.json", "--trace", os.devnull, "--html", os.devnull
        assert lhsim("run", "fsdp_layer", *flags).code == 0
