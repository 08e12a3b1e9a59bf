import csv
from dataclasses import replace

import pytest

import simulator as sim
from simulator import InputError
from simulator.accuracy.validation.training import (
    BUNDLED_RUNS,
    BUNDLED_SWEEP,
    read_runs,
    validate_training,
)
from tests.cli.helpers import lhsim
from tests.shared import shared

FORBIDDEN = ("id", "source", "job", "model", "step_time_s", "peak_memory_gib")


def bundled(*ids):
    with BUNDLED_RUNS.open() as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    return [rows[each] for each in ids]


def table(tmp_path, rows):
    path = tmp_path / "runs.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def runs_of(tmp_path, rows):
    runs, skipped = read_runs(table(tmp_path, rows))
    assert not skipped
    return runs


def test_rows_come_in_order_near_their_measurements(tmp_path):
    ids = ["simumax-02", "dgxc-08", "korthikanti-2022-02", "llm-foundry-27", "nemo-04"]
    rows = lhsim("validate", table(tmp_path, bundled(*ids)), "--json").json["rows"]
    assert [row["id"] for row in rows] == ids
    for row in rows:
        assert row["predicted"] == pytest.approx(row["measured"], rel=0.15)
    assert rows[0]["peak_memory_bytes"] == pytest.approx(60.68 * 2**30, rel=0.03)


def test_a_prediction_reads_no_label_or_measurement(tmp_path):
    rows = bundled("dgxc-19", "megatron-bridge-07", "simumax-04")
    seen = validate_training(table(tmp_path, rows)).rows
    blind = [{key: value for key, value in row.items() if key not in FORBIDDEN} for row in rows]
    unseen = validate_training(table(tmp_path, blind)).rows
    assert [row.predicted for row in unseen] == [row.predicted for row in seen]
    assert (unseen[0].id, unseen[0].measured) == ("line 2", None)


def test_five_columns_are_enough_and_each_default_is_reported(tmp_path):
    row = {"layers": 4, "hidden": 2048, "gpu": "NVIDIA A800", "seq_len": 2048, "global_batch": 32}
    result = validate_training(table(tmp_path, [row | {"framework": "mine", "nodes": 2}]))
    defaults = result.rows[0].extra["defaults"]
    assert defaults["gpu"] == 'a100-sxm-80 for "nvidia a800"'
    assert defaults["framework"] == 'generic for "mine"'
    assert (defaults["dp"], defaults["micro_batch"], defaults["nic_gbps"]) == ("16", "2", "200")
    assert "Default taken for vocab: 51200 in 1 row." in result.warnings


def test_any_one_cell_beyond_the_five_may_be_empty(tmp_path):
    (row,) = bundled("mcore-moe-02")
    needed = ("layers", "hidden", "seq_len", "global_batch", "experts", "tp", "pp", "ep")
    rows = [row | {column: ""} for column in row if column not in needed]
    assert {run.job().plan.devices for run in runs_of(tmp_path, rows)} == {128}


def test_overrides_reach_every_row(tmp_path):
    path = table(tmp_path, bundled("nemo-04"))
    slow = validate_training(path, {"truth.compute_efficiency": 0.5}).rows[0].predicted
    assert slow == pytest.approx(2 * validate_training(path).rows[0].predicted, rel=0.05)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"dp": "3"}, r"runs.csv:2: dp 3 needs 3 GPUs, but the cluster has 8"),
        ({"global_batch": "100"}, r"runs.csv:2: global_batch: 100 sequences"),
        ({"set": "fp32"}, r"runs.csv:2: set: takes KEY=VALUE"),
        ({"layers": "many"}, r'runs.csv:2: layers: "many" is not a number'),
        ({"gpu": "tpu-v5"}, r"runs.csv:2: gpu: there is no data sheet"),
        ({"step_time_s": "0.387"}, r"runs.csv:2: step_time_s: so short a step would be an MFU"),
        ({"step_time_s": "0"}, r"runs.csv:2: step_time_s: it must be above zero"),
        ({"nodes": "2", "dp": "16", "nic_gbps": "0"}, r"runs.csv:2: nic_gbps: it must be above"),
        ({"step_time_s": "-1"}, r"runs.csv:2: step_time_s: it must be above zero"),
    ],
)
def test_a_faulty_row_is_named_by_line_and_column(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        validate_training(table(tmp_path, [bundled("nemo-04")[0] | cells]))


def test_the_bundled_runs_are_the_published_ones_that_may_ship():
    apart = ("aleph-alpha", "own-h100")

    def times(*paths):
        rows = [row for path in paths for row in csv.DictReader(path.read_text().splitlines())]
        return {row["id"]: row["step_time_s"] for row in rows if row["source"] not in apart}

    published = shared("data/measured/training.csv"), shared("data/measured/training-more/runs.csv")
    assert times(BUNDLED_RUNS) == times(*published)
    sweep = shared("data/measured/training-more/sweep_vtrain_one_node.csv")
    assert times(BUNDLED_SWEEP) == times(sweep)


def test_the_set_column_means_what_the_same_keys_mean_on_the_command_line(tmp_path):
    (row,) = bundled("nemo-04")
    keys = {"workload.gradients": "fp32", "cluster.gpu.memory_bandwidth": "2400 GB/s"}
    cell = "; ".join(f"{key}={value}" for key, value in keys.items()) + ";"
    plain, in_cell = validate_training(table(tmp_path, [row, row | {"set": cell}])).rows
    (by_flag,) = validate_training(table(tmp_path, [row]), keys).rows
    assert plain.predicted < in_cell.predicted == by_flag.predicted


def test_tp_overlap_sets_nothing_else(tmp_path):
    row = bundled("nemo-05")[0] | {"set": ""}
    on, off = (run.job() for run in runs_of(tmp_path, [row, row | {"tp_overlap": "false"}]))
    assert replace(on, overlap_tp=False) == off != on


def test_a_row_that_cannot_be_predicted_is_reported_and_the_others_run(tmp_path):
    (row,) = bundled("nemo-04")
    rows = [row | {"id": "a", "set": "workload.warp=9"}, row, row | {"id": "b", "dp": "3"}]
    found = lhsim("validate", table(tmp_path, rows), "--json").json
    assert [each["id"] for each in found["rows"]] == ["nemo-04"]
    assert [each["id"] for each in found["not_predicted"]] == ["a", "b"]
    assert "runs.csv:2: set: workload.warp" in found["warnings"][0]


def test_a_time_is_read_in_its_unit_and_unread_columns_are_named(tmp_path):
    row = bundled("nemo-04")[0] | {"step_time_s": "", "step_time_ms": "16268", "lr": "3e-4"}
    result = validate_training(table(tmp_path, [row]))
    assert result.rows[0].measured == pytest.approx(16.268)
    assert result.warnings[0].startswith("Columns not read: lr.")


def test_a_long_table_gives_the_same_rows_on_several_cores(tmp_path):
    rows = bundled("vtrain-01", "llm-foundry-27")
    slow = {"truth.compute_efficiency": 0.5}
    alone = [row.predicted for row in validate_training(table(tmp_path, rows), slow).rows]
    shared_out = validate_training(table(tmp_path, rows * 7), slow).rows
    assert [row.predicted for row in shared_out] == alone * 7


@pytest.mark.parametrize(
    ("cells", "key", "value"),
    [
        ({"precision": "float8"}, "precision", "fp8"),
        ({"precision": "bfloat16"}, "precision", "bf16"),
        ({"attention": "eager"}, "attention", "unfused"),
        ({"attention": "Flash-Attn-2"}, "attention", "flash2"),
        ({"recompute": "true"}, "recompute", "full"),
    ],
)
def test_other_words_for_a_value_are_understood(tmp_path, cells, key, value):
    (run,) = runs_of(tmp_path, [bundled("nemo-02")[0] | cells])
    assert getattr(run.workload, key) == value


@pytest.mark.parametrize(
    ("name", "sheet"),
    [("NVIDIA A100 80GB PCIe", "a100-sxm-80"), ("V100-SXM2-32GB", "v100-sxm-32")],
)
def test_a_gpu_without_a_sheet_takes_one_of_its_own_chip(tmp_path, name, sheet):
    (run,) = runs_of(tmp_path, [bundled("simumax-02")[0] | {"gpu": name, "step_time_s": ""}])
    assert run.job().cluster.gpu.name == sheet


@pytest.mark.parametrize("axis", ["tp", "pp", "cp"])
def test_one_empty_degree_follows_from_the_others(tmp_path, axis):
    (row,) = bundled("nemo-05")
    whole, holed = runs_of(tmp_path, [row, row | {axis: ""}])
    assert holed.workload.parallel == whole.workload.parallel and axis in holed.defaults


def test_a_cells_words_do_not_choose_the_suite(tmp_path):
    row = bundled("simumax-02")[0] | {"notes": "MLPerf round 4.1 on 8 accelerators"}
    assert lhsim("validate", table(tmp_path, [row]), "--json").json["unit"] == "s"


def test_a_row_means_what_the_same_keys_mean_in_a_scenario(tmp_path):
    shape = {"layers": 4, "hidden": 2048, "ffn": 8192, "heads": 16, "vocab": 50257}
    keys = {"framework": "megatron", "seq_len": 1024, "global_batch": 16, "micro_batch": 2}
    keys |= {"recompute": "none", "attention": "unfused", "precision": "bf16"}
    cells = {"gpu": "a100-sxm-80", "nodes": 1, "gpus_per_node": 8, "tp": 2, "pp": 2, "dp": 2}
    cells |= {"vp": 1, "gated_mlp": "false", "tp_overlap": "false"}
    (row,) = validate_training(table(tmp_path, [shape | keys | cells])).rows
    plan = {"parallel": {"tp": 2, "pp": 2, "dp": 2}, "overlap": {"tp": False}}
    by_hand = sim.run(
        {"workload": {"model": shape} | keys | plan, "cluster": {"gpu": cells["gpu"]}}
    )
    for result in (by_hand, sim.run(row.extra["scenario"])):
        assert result.step_time_us / 1e6 == row.predicted
        assert result.peak_memory_bytes == row.extra["peak_memory_bytes"]
        assert [end_us / 1e6 for end_us in result.step_time_range_us] == pytest.approx(
            row.extra["range"]
        )


def test_errors_are_summed_up_by_source_by_range_and_by_plan(tmp_path):
    rows = bundled("vtrain-01", "vtrain-05", "fms-fsdp-01")
    fast, slow, other = (row.predicted for row in validate_training(table(tmp_path, rows)).rows)
    times_s = (2 * slow, slow, other / 0.99)
    rows = [row | {"step_time_s": time_s} for row, time_s in zip(rows, times_s, strict=True)]
    found = lhsim("validate", table(tmp_path, rows), "--json").json
    assert found["mean_error_over_sources"] == pytest.approx(((1 - fast / 2 / slow) / 2 + 0.01) / 2)
    assert found["in_range"] == pytest.approx(2 / 3)
    assert found["first_choice_over_best"]["median"] == pytest.approx(1.0)


@pytest.mark.parametrize(
    ("column", "key", "value"),
    [
        ("zero_stage", "workload.zero_stage", 2),
        ("framework", "workload.framework", "megatron"),
        ("year", "workload.software_year", 2023),
    ],
)
def test_empty_cells_are_filled_alike_wherever_a_key_is_given(tmp_path, column, key, value):
    row = {"layers": 32, "hidden": 4096, "ffn": 14336, "gpu": "h100-sxm", "seq_len": 2048}
    row |= {"global_batch": 8, "nodes": 1, "framework": "hugging-face", column: "", "set": ""}
    in_column, in_set = runs_of(tmp_path, [row | {column: value}, row | {"set": f"{key}={value}"}])
    (by_flag,) = read_runs(table(tmp_path, [row]), {key: value})[0]
    assert in_column.job() == in_set.job() == by_flag.job()
    assert in_column.defaults == in_set.defaults == by_flag.defaults


@pytest.mark.parametrize(
    "cell", ["workload.model=no.json", "cluster.gpu=no.yaml", "truth=no.yaml", "workload=suite"]
)
def test_a_set_cell_that_names_a_bad_file_stops_only_its_row(tmp_path, cell):
    (row,) = bundled("nemo-04")
    found = validate_training(table(tmp_path, [row | {"id": "a", "set": cell}, row]))
    assert [each.id for each in found.rows] == ["nemo-04"]
    assert [each["id"] for each in found.extra["not_predicted"]] == ["a"]
