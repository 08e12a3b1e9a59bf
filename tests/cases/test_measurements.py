"""Tables and logs as users keep them, each of which once gave a wrong answer."""

import pytest

from tests.cli.helpers import lhsim
from tests.shared import CASES

NIC_IN_GIGABYTES = CASES / "table-gigabytes/nicGB.csv"
STEP_IN_MS = CASES / "table-unread-column/v_ms.csv"


def changed(tmp_path, path, old, new):
    (copy := tmp_path / path.name).write_text(path.read_text().replace(old, new))
    return copy


def test_a_log_with_times_for_each_iteration_is_fitted_as_its_own_collective():
    fit = lhsim("calibrate", CASES / "nccl-per-iteration/nccl_per_iteration.log", "--json").json
    assert [row["series"] for row in fit["rows"]] == ["all-to-all, 1 × 8"]


def test_a_nic_in_gigabytes_gives_back_the_measured_time(tmp_path):
    model = tmp_path / "n.yaml"
    assert (
        lhsim("calibrate", NIC_IN_GIGABYTES, "--set=cluster.gpu=h100-sxm", "--out", model).code == 0
    )
    priced = lhsim(
        "cost", "all-reduce", "256MiB", "--group-size=16", "--cost-model", model, "--json"
    )
    assert priced.json["rows"][0]["time_us"] == pytest.approx(1950.25, rel=0.01)


@pytest.mark.parametrize(("column", "last_us"), [("time_ms", 7210500), ("latency_us", 7210.5)])
def test_validate_reads_a_collectives_time_under_any_name(tmp_path, column, last_us):
    result = lhsim("validate", changed(tmp_path, NIC_IN_GIGABYTES, "time_us", column), "--json")
    assert result.json["rows"][-1]["measured"] == last_us


def test_validate_names_a_time_that_it_does_not_read(tmp_path):
    result = lhsim("validate", changed(tmp_path, NIC_IN_GIGABYTES, "time_us", "wall"), "--json")
    assert "Columns not read: wall." in result.json["warnings"]


def test_gigabytes_that_are_called_gigabits_are_doubted(tmp_path):
    mislabelled = changed(tmp_path, NIC_IN_GIGABYTES, "GBps", "gbps")
    assert "faster than the stated NICs allow" in lhsim("calibrate", mislabelled).err
    assert "faster than" not in lhsim("calibrate", NIC_IN_GIGABYTES).err


def test_no_nics_across_nodes_is_not_taken_for_the_usual_ones(tmp_path):
    table = changed(tmp_path, NIC_IN_GIGABYTES, ",8,50,", ",0,50,")
    assert ":2: nics_per_node: it is 0" in lhsim("calibrate", table).refusal


def test_a_step_time_is_read_in_its_unit_and_other_columns_are_named(tmp_path):
    result = lhsim("validate", changed(tmp_path, STEP_IN_MS, ",remat,", ",wandb_run,"), "--json")
    assert result.json["rows"][0]["measured"] == pytest.approx(16.268)
    (unread,) = [each for each in result.json["warnings"] if "not read" in each]
    assert ("wandb_run" in unread, "step_time" in unread) == (True, False)


def test_a_training_runs_nic_is_read_in_its_unit(tmp_path):
    def predicted(header, cell):
        table = changed(tmp_path, STEP_IN_MS, "nic_gbps", header)
        result = lhsim(
            "validate", changed(tmp_path, table, ",64,8,,,", f",64,8,,{cell},"), "--json"
        )
        assert "not read" not in " ".join(result.json["warnings"])
        return result.json["rows"][0]["predicted"]

    assert predicted("NIC (GB/s)", 5) == predicted("nic_gbps", 40) > predicted("nic_GBps", 40)


def test_a_table_of_op_times_is_read_in_its_unit(tmp_path):
    (table := tmp_path / "ops.csv").write_text("hlo_op,time_ms,calls\nup,1.5,8\n")
    result = lhsim("validate", table, "--graph", "fsdp_layer", "--json").json
    assert (result["rows"][0]["measured"], result["warnings"][0]) == (
        1500,
        "Columns not read: calls.",
    )
