import csv
import json
from collections import Counter

import pytest

import simulator as sim
from simulator.scenario import stages as stages
from simulator.studies.sweep.study import sweep
from simulator.studies.workers import fingerprint
from tests.cli.helpers import lhsim
from tests.studies.small import BANDWIDTHS, GRAPH, column


def test_each_row_is_what_run_gives_for_its_point(study):
    path = study("vary:\n  truth: [ring, hardware]\n  cluster.nic_bandwidth: [1 Gb/s, 9 Gb/s]")
    rows = lhsim("sweep", path, "--json", "--workers", 1).json["rows"]
    points = [
        {"truth": truth, "cluster.nic_bandwidth": rate}
        for truth in ("ring", "hardware")
        for rate in ("1 Gb/s", "9 Gb/s")
    ]
    assert rows == [sim.run(path, point).to_dict() | point | {"error": None} for point in points]


def test_shared_work_is_done_once_whatever_the_order_of_the_keys(study, monkeypatch):
    calls, make_schedule = Counter(), stages.make_schedule

    def counting(problem):
        calls[problem.cluster] += 1
        return make_schedule(problem)

    monkeypatch.setattr(stages, "make_schedule", counting)
    vary = {"execution.seed": [1, 2, 3], "cluster.nic_latency": [f"{n} us" for n in range(20)]}
    sweep(study(), vary, workers=1)
    assert list(calls.values()) == [1] * 20


def test_a_varied_section_does_not_undo_its_keys(study):
    vary = {"scheduler.overlap_limit": [3], "scheduler": ["lhs"]}
    (scenario,) = sweep(study(), vary, workers=1).columns()["scenario"]
    assert json.loads(scenario)["scheduler"] == {"name": "lhs", "overlap_limit": 3}


def test_set_holds_against_vary(study):
    path = study("vary: {cluster.gpu: [h200, b200], truth: [ring, xla]}")
    rows = lhsim("sweep", path, "--set", "cluster.gpu=h100-sxm", "--workers", 1, "--json").json
    assert [row["cluster.gpu"] for row in rows["rows"]] == ["h100-sxm"] * 2


def test_a_point_that_fails_is_a_row_with_its_reason(study):
    path = study("vary: {cluster.nodes: [2, 3], truth: [hardware, nonsense]}")
    good, _, wrong_size, unknown = sweep(path, workers=1).rows
    assert good["error"] is None and list(good) == list(unknown)
    assert "made for 16 GPUs" in wrong_size["error"] and wrong_size["step_time_us"] is None
    assert 'unknown cost model "nonsense"' in unknown["error"]
    assert "3 points failed" in lhsim("sweep", path, "--workers", 1).out


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ("cluster.nic_bandwith: [1 Gb/s]", ':3: vary.cluster.nic_bandwith: unknown key "nic_'),
        ("variants:\n    a: {}\n    b: {turth: ring}", ":5: vary.variants.b.turth: unknown key"),
        ("cluster.nodes: [3, 4]", ":3: vary.cluster.nodes: "),
        ("cluster.nodes: {from: 1, to: 1e9, step: 1}", ":2: vary: this grid has 1,000,000,000"),
    ],
)
def test_a_sweep_that_cannot_work_is_bad_input_with_its_line(study, vary, message):
    assert (
        f"study.yaml{message}" in lhsim("sweep", study(f"vary:\n  {vary}"), "--workers", 1).refusal
    )


def test_a_key_that_only_some_points_know_fails_the_others(study):
    vary = {"truth": ["approximate", "hardware"], "truth.network_efficiency": [0.5]}
    assert sweep(study(), vary, workers=1).rows[1]["error"] is None


def test_stored_points_serve_any_sweep_that_has_them(study):
    first = sweep(study(), BANDWIDTHS, workers=1)
    wider = {"cluster.nic_bandwidth": [*BANDWIDTHS["cluster.nic_bandwidth"], "800 Gb/s"]}
    second = sweep(study("description: another question"), wider, workers=1)
    assert (first.stored, second.stored, second.rows[:3]) == (0, 3, first.rows)
    assert sweep(study(), BANDWIDTHS, workers=1, fresh=True).stored == 0


@pytest.mark.parametrize("changed", ["step.yaml", "inner/model.yaml", "product"])
def test_a_change_to_anything_that_a_point_reads_runs_it_again(study, monkeypatch, changed):
    path = study("truth: outer.yaml")
    rule = "rules: [{when: {op: all-gather}, time: 256 ms}, {use: hardware}]"
    (path.parent / "inner").mkdir()
    (path.parent / "inner/model.yaml").write_text(rule)
    (path.parent / "outer.yaml").write_text("rules: [{use: inner/model.yaml}]")
    sweep(path, BANDWIDTHS, workers=1)
    assert sweep(path, BANDWIDTHS, workers=1).stored == 3
    if changed == "product":
        monkeypatch.setattr("simulator.formats.cache.product_digest", lambda: "another")
    else:
        file = path.parent / changed
        file.write_text(file.read_text().replace("256", "512"))
    assert sweep(path, BANDWIDTHS, workers=1).stored == 0


def test_a_graph_from_python_is_stored_by_its_content(study):
    file = study().with_name("step.yaml")
    assert [sweep(sim.load_graph(file), BANDWIDTHS, workers=1).stored for _ in "ab"] == [0, 3]
    file.write_text(GRAPH.replace("256", "512"))
    assert sweep(sim.load_graph(file), BANDWIDTHS, workers=1).stored == 0


def test_a_plugin_from_python_is_never_served_from_the_store(study):
    class Flat:
        def __init__(self, time_us):
            self.time_us = time_us

        def price(self, op, cluster):
            return sim.Cost(self.time_us) if op.does_work else None

    first, second = (sweep(study(), {"truth": [Flat(n)]}, workers=1) for n in (1.0, 2.0))
    assert column(second) == [2 * column(first)[0]]
    assert "not stored" in second.warnings[0]


def test_a_cache_that_cannot_be_written_costs_only_time(study, tmp_path, monkeypatch):
    first = sweep(study(), BANDWIDTHS, workers=1)
    (tmp_path / "file").write_text("")
    monkeypatch.setenv("LHSIM_CACHE_DIR", str(tmp_path / "file"))
    second = sweep(study(), BANDWIDTHS, workers=1)
    assert (second.stored, second.rows, len(second.notes)) == (0, first.rows, 1)


def test_exports_agree_and_hold_what_repeats_them(study, tmp_path, monkeypatch):
    parquet = pytest.importorskip("pyarrow.parquet")
    path = study("vary:\n  cluster.nic_bandwidth: [100 Gb/s, 25 GB/s]\n  cluster.nodes: [2, x]")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    outs = [part for kind in ("csv", "json", "parquet") for part in ("--out", f"rows.{kind}")]
    printed = lhsim("sweep", path, "--json", "--workers", 1, *outs).json
    times = [row["step_time_us"] for row in printed["rows"]]
    assert json.loads((elsewhere / "rows.json").read_text()) == printed
    table = parquet.read_table("rows.parquet").to_pydict()
    assert table["step_time_us"] == times
    assert table["cluster.nic_bandwidth (Gb/s)"] == [100, 100, 200, 200]
    row = list(csv.DictReader((elsewhere / "rows.csv").read_text().splitlines()))[2]
    assert sim.run(json.loads(row["scenario"])).step_time_us == float(row["step_time_us"])
    assert list(sweep(printed["scenario"], workers=1, fresh=True).rows) == printed["rows"]


def test_a_frame_has_numbers_to_plot(study):
    pytest.importorskip("pandas")
    frame = sweep(study(), BANDWIDTHS, workers=1).to_frame()
    assert frame["cluster.nic_bandwidth (Gb/s)"].corr(frame["step_time_us"]) < -0.9
    assert frame.attrs["lhsim"] == fingerprint.product_version()


def test_names_stay_text_in_a_spreadsheet(study, tmp_path):
    names = ["=1+1", "@x", " -2", "</script>"]
    sweep(study(), {"variants": dict.fromkeys(names)}, workers=1).write(tmp_path / "rows.csv")
    rows = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert [row["variant"] for row in rows] == ["'=1+1", "'@x", "' -2", "</script>"]


@pytest.mark.parametrize("out", ["rows.xlsx", "nowhere/rows.csv"])
def test_a_bad_output_is_refused_before_any_point_runs(study, tmp_path, out):
    assert out in lhsim("sweep", study("vary: {truth: [ring]}"), "--out", tmp_path / out).refusal
    assert not (tmp_path / "cache").exists()


def test_a_long_sweep_prints_its_ends_and_what_matters_most(study):
    path = study(
        "truth: ring\nvary:\n  execution.seed: {from: 1, to: 51, step: 1}\n"
        "  cluster.nic_bandwidth: [100 Gb/s, 400 Gb/s]"
    )
    out = lhsim("sweep", path, "--workers", 1).out
    assert out.count("\n") < 32
    assert "held: cluster.nic_bandwidth costs" in out and "execution.seed costs 0.0%" in out


def _timed_job(nodes):
    model = {"name": "llama-3.1-8b", "layers": 2}
    return {"workload": {"model": model, "global_batch": 32}, "cluster": {"nodes": nodes}}


@pytest.mark.parametrize(
    ("in_file", "overrides"),
    [
        ({"measured": "0.3 s"}, {}),
        ({"measured": "0.3 s"}, {"workload.global_batch": 64}),
        ({}, {"workload.global_batch": 64, "measured": "0.6 s"}),
        ({}, {"truth.compute_efficiency": 0.9, "measured.step_time": "0.3 s"}),
    ],
)
def test_rows_under_a_measured_step_equal_runs_and_their_exports_repeat(in_file, overrides):
    keys, vary = _timed_job(1) | in_file, {"cluster.nodes": [1, 2], "estimator": ["ring"]}
    found = sweep(keys, vary, overrides, workers=1)
    times_us = [row["step_time_us"] for row in found.rows]
    points = ({"cluster.nodes": nodes, "estimator": "ring"} for nodes in (1, 2))
    assert times_us == [sim.run(keys, overrides | point).step_time_us for point in points]
    exported = map(json.loads, found.columns()["scenario"])
    assert times_us == [sim.run(each).step_time_us for each in exported]
    again = sweep(found.provenance["scenario"], workers=1, fresh=True)
    assert times_us == [row["step_time_us"] for row in again.rows]


def test_a_step_timed_on_another_cluster_is_another_stored_point():
    one, two = (
        sweep(_timed_job(nodes) | {"measured": "0.3 s"}, {"cluster.nodes": [2]}, workers=1)
        for nodes in (1, 2)
    )
    assert two.best["step_time_us"] == pytest.approx(300_000, rel=1e-3)
    assert one.best["step_time_us"] < 250_000


def test_a_servers_sweep_shows_its_latencies_and_its_loss_in_throughput():
    served = {"mode": "serve", "model": "gpt-3-125m", "seq_len": 64, "output_len": 8}
    (table,) = sweep({"workload": served}, {"workload.micro_batch": [1, 8]}, workers=1).tables()
    assert table.header[-2:] == ["first token, p99", "each token, p99"]
    assert table.rows[0][2].startswith("-")


def test_over_loads_the_best_is_the_highest_that_is_served():
    served = {"mode": "serve", "model": "gpt-3-125m", "seq_len": 64, "output_len": 8}
    found = sweep({"workload": served}, {"workload.requests_per_s": [1, 50, 1e9]}, workers=1)
    assert found.best["workload.requests_per_s"] == 50
    assert found.metric.text(found.best) == "50.0"
