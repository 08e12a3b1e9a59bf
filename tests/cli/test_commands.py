import json
import subprocess
import sys

import pytest

import simulator as sim
from simulator.formats.load import find_graph
from tests.cli.helpers import lhsim
from tests.shared import manifest_rows, shared

RUN_KEYS = {
    *("scheduler", "estimator", "truth", "step_time_us", "estimator_step_time_us", "compute_us"),
    *("comm_us", "exposed_comm_us", "lower_bound_us", "peak_memory_bytes", "fits"),
    *("guessed_share", "warnings"),
}
SCAN = "mixtral_8x7b_2x8_scan"
LOOP = """HloModule m, num_partitions=2, is_scheduled=true
body {
  p = f32[1024] parameter(0)
  ROOT k = f32[1024] custom-call(p), custom_call_target="my_kernel"
}
cond {
  q = f32[1024] parameter(0)
  ROOT go = pred[] constant(true)
}
ENTRY main {
  x = f32[1024] parameter(0)
  w = f32[1024] while(x), condition=cond, body=body
  ROOT y = f32[1024] copy(w)
}
"""


def test_run_prints_the_keys_of_the_contract_and_agrees_with_python():
    result = lhsim("run", SCAN, "--json").json
    assert result.keys() >= RUN_KEYS | {"version"}
    graph, cluster = sim.load_graph(SCAN), sim.Cluster(gpu="h100-sxm", nodes=2)
    timeline = sim.simulate(sim.schedule(graph, cluster, estimator="xla"), cluster, "hardware")
    assert result["lower_bound_us"] < result["step_time_us"] == timeline.step_time_us


def test_compare_gives_estimators_by_truths_beside_no_overlap():
    flags = ("--estimators", "xla,ring", "--truths", "ring,hardware", "--json")
    rows = lhsim("compare", "fsdp_layer", *flags).json["rows"]
    assert [(row["scheduler"], row["estimator"], row["truth"]) for row in rows] == [
        (scheduler, estimator, truth)
        for truth in ("ring", "hardware")
        for scheduler, estimator in [("sync", "none"), ("lhs", "xla"), ("lhs", "ring")]
    ]
    assert all(row.keys() >= RUN_KEYS for row in rows)
    assert rows[2]["estimator_step_time_us"] == rows[2]["step_time_us"] < rows[0]["step_time_us"]


def test_a_final_module_runs_as_given_and_compare_reschedules_it():
    module = shared("data/hlo/compiled/moe_4layer_2x8/h100_sxm.lhs_sol.scheduled.hlo.gz")
    assert lhsim("run", module, "--json").json["scheduler"] == "as-given"
    steered = lhsim("run", module, "--set", "scheduler.overlap_limit=2", "--json").json
    assert "ran as given" in steered["warnings"][-1]
    rows = lhsim("compare", module, "--estimators", "xla", "--json").json["rows"]
    assert [row["scheduler"] for row in rows] == ["sync", "as-given", "lhs"]


@pytest.mark.parametrize("row", [r for r in manifest_rows(520) if "lhs_sol" in (r.id or "lhs_sol")])
def test_inspect_agrees_with_the_manifest(row):
    found = lhsim("inspect", shared("data/hlo") / row["path"], "--json").json
    assert found["matmul_flops"] == row["matmul_flops_per_step"]
    assert {kind: each["count"] for kind, each in found["collectives"].items()} == {
        kind: each["count_per_step"] for kind, each in row["collectives"].items()
    }


def test_the_trace_and_the_schedule_describe_the_run(tmp_path):
    trace, order = tmp_path / "trace.json", tmp_path / "order.json"
    result = lhsim("run", "fsdp_layer", "--trace", trace, "--schedule", order, "--json").json
    events = [e for e in json.loads(trace.read_text())["traceEvents"] if e["ph"] == "X"]
    assert max(e["ts"] + e["dur"] for e in events) == pytest.approx(result["step_time_us"])
    exposed_us = sum(e["dur"] for e in events if e["cat"] == "exposed")
    assert exposed_us == pytest.approx(result["exposed_comm_us"], rel=1e-5)
    layer = json.loads(order.read_text())["layer"]
    assert layer.index("w_down.start") < layer.index("up") < layer.index("w_down")


def test_a_written_module_runs_as_its_schedule_did(tmp_path):
    first = lhsim("run", SCAN, "--hlo", tmp_path / "new.hlo", "--json").json
    again = lhsim("run", tmp_path / "new.hlo", "--set", "scheduler=as-given", "--json").json
    assert again["step_time_us"] == first["step_time_us"]


def test_a_model_that_does_not_fit_is_a_warning_with_the_figures():
    result = lhsim("run", find_graph(SCAN), "--set", "cluster.gpu.memory=16 GiB", "--json").json
    assert not result["fits"]
    assert "has 16.0 GiB" in result["warnings"][0]


def test_what_is_unknown_is_reported_until_the_scenario_gives_it(tmp_path):
    (tmp_path / "loop.hlo").write_text(LOOP)
    unknown = lhsim("run", tmp_path / "loop.hlo", "--json").json
    assert unknown["guessed_share"] > 0
    assert any("trip count" in w for w in unknown["warnings"])
    assert any("my_kernel" in w and "%" in w for w in unknown["warnings"])
    (tmp_path / "study.yaml").write_text(
        "workload: {graph: loop.hlo, trip_counts: {w: 10}, custom_calls: {my_*: 1 ms}}"
    )
    known = lhsim("run", tmp_path / "study.yaml", "--json").json
    assert known["compute_us"] == pytest.approx(10_000, abs=10)
    assert (known["guessed_share"], known["warnings"]) == (0, [])


def test_pasted_flags_are_applied_and_reported():
    flags = "xla_flags=--xla_gpu_enable_analytical_sol_latency_estimator=false --xla_nonsense"
    result = lhsim("run", SCAN, "--set", flags, "--json").json
    assert [flag["status"] for flag in result["xla_flags"]] == ["applied", "aborts XLA"]
    assert result["scheduler"] == "as-given"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster: {gpu: h100sxn}", 'cluster.gpu: unknown GPU "h100sxn". Did you mean "h100-sxm"?'),
        ("clutser: {}", 'Did you mean "cluster"?'),
        ("cluster: {nodes: 4}", "use `workload.model`"),
        ("cluster: {nodes: -1}", "greater than 0"),
        ("cluster: {nic_bandwidth: 400}", "needs a unit"),
        ("cluster: 3", "keys and values"),
        ("estimator: xal", 'unknown cost model "xal"'),
        ("scheduler: lsh", 'unknown scheduler "lsh"'),
        ("execution: {stragglers: {99: 2}}", "no rank 99"),
        ("vary: {estimatr: [ring]}", 'vary.estimatr: unknown key "estimatr"'),
        ("version: 2", "Upgrade lhsim"),
    ],
)
def test_a_bad_scenario_gets_one_line_with_its_place(tmp_path, line, message):
    (tmp_path / "study.yaml").write_text(f"workload: {{graph: fsdp_layer}}\n{line}\n")
    refusal = lhsim("run", tmp_path / "study.yaml", "--json").refusal
    assert "study.yaml:2: " in refusal
    assert message in refusal


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "missing.hlo"),
        ("run", "mixtral"),
        ("run", "fsdp_layer", "--set", "nodes"),
        ("run", "fsdp_layer", "--set", "cluster.nodes=[1"),
        ("run", "fsdp_layer", "--trace", "no/such/folder/trace.json"),
        ("run", "fsdp_layer", "--hlo", "out.hlo"),
        ("compare", "fsdp_layer", "--estimators", "xal"),
        ("compare", "fsdp_layer", "--truths", ","),
    ],
)
def test_a_bad_argument_gets_one_line(arguments):
    assert lhsim(*arguments).refusal


def test_a_path_in_an_override_is_relative_to_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "slow.yaml").write_text("rules: [{time: 1 ms}]")
    monkeypatch.chdir(tmp_path)
    assert lhsim("run", SCAN, "--set", "truth=slow.yaml", "--json").json["truth"] == "slow"


def test_names_stay_text_in_the_terminal(tmp_path):
    (tmp_path / "[red]\x1b[2J.yaml").write_text("ops: [{name: a, time: 1 us}]")
    assert "[red]\\x1b[2J" in lhsim("run", tmp_path / "[red]\x1b[2J.yaml").out


def test_list_names_what_can_be_used():
    listed = lhsim("list", "--json").json
    assert {"ring", "xla", "hardware"} <= {each["name"] for each in listed["cost_models"]}
    assert SCAN in lhsim("list").out


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "simulator", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_heavy_libraries_stay_off_the_quick_paths():
    assert not imported_by("--help") & {"pydantic", "numpy", "simpy", "yaml"}
    heavy = {"scipy", "networkx", "numba", "matplotlib", "google.protobuf"}
    assert not imported_by("run", SCAN) & heavy
