import pytest

from simulator.accuracy.validation.bettertransformer import read_trials, validate_bettertransformer
from simulator.base.errors import InputError
from simulator.costs.hardware.software.inference import Pytorch
from tests.shared import shared
from tools.refit.inference import fit_pytorch

HEADER = "batch_size,seq_len,pad_percentage,HF_time,BT_time\n"


def table(tmp_path, text):
    path = tmp_path / "times.txt"
    path.write_text(text)
    return path


def test_each_table_is_predicted_as_the_manual_says():
    by_gpu = validate_bettertransformer().to_dict()["by_gpu"]
    for gpu, most in {"a100-sxm-80": 0.036, "t4": 0.049}.items():
        assert by_gpu[gpu]["time_median_error"] < most
        assert by_gpu[gpu]["speedup_median_error"] < 0.038
        assert by_gpu[gpu]["time_worst_error"] < 0.22


@pytest.mark.parametrize(
    ("name", "gpu", "unit", "first"),
    [("pipes", "t4", "ms", 11.26), ("bert_base_a100", "a100-sxm-80", "s", 0.01294725)],
)
def test_the_published_tables_read_as_they_are(name, gpu, unit, first):
    result = validate_bettertransformer(shared(f"data/seeds/bettertransformer_{name}.txt"))
    assert (len(result.rows), result.unit, result.rows[0].group) == (90, unit, gpu)
    assert result.rows[0].measured == pytest.approx(first)


def test_the_gpu_comes_from_the_title_or_an_override_or_is_said_to_be_assumed(tmp_path):
    row = HEADER + "8,64,0,11,6\n"
    titled = validate_bettertransformer(table(tmp_path, "bert-base-cased - H100 PCIe\n" + row))
    assert titled.rows[0].group == "h100-pcie"
    bare = table(tmp_path, row)
    assert validate_bettertransformer(bare, {"cluster.gpu": "l40s"}).rows[0].group == "l40s"
    assert any("names no GPU" in each for each in validate_bettertransformer(bare).warnings)


def test_padding_may_be_in_percent(tmp_path):
    trials, _ = read_trials([table(tmp_path, HEADER + "8,64,0,11,6\n8,64,50,11,6\n")])
    assert [trial.row.padding for trial in trials] == [0, 0.5]


def test_a_spreadsheets_total_is_no_measurement(tmp_path):
    rows = "8,64,0.5,11,6\n8,64,0.75,11,6\nTotal,128,1.25,22,12\n"
    trials, _ = read_trials([table(tmp_path, HEADER + rows)])
    assert [trial.row.padding for trial in trials] == [0.5, 0.75]


def test_a_faulty_cell_is_located(tmp_path):
    with pytest.raises(InputError, match=r"times.txt:3: bt_time"):
        validate_bettertransformer(table(tmp_path, HEADER + "8,64,0,11,6\n8,64,0,11,0\n"))


def test_the_fit_finds_the_launch_times_that_made_its_rows(tmp_path):
    trials, _ = read_trials([table(tmp_path, "A100\n" + HEADER + "1,64,0,9,9\n2,64,0,9,9\n")])
    made = []
    for trial, truth in zip(trials, (Pytorch(20, 15), Pytorch(30, 25)), strict=True):
        eager, fused = trial.predicted(truth)
        made.append(trial._replace(row=trial.row._replace(eager=eager, fused=fused)))
    without = fit_pytorch(made)["without"]
    assert without[1] == pytest.approx({"eager_op_us": 30, "fused_op_us": 25}, rel=0.01)
    assert without[2] == pytest.approx({"eager_op_us": 20, "fused_op_us": 15}, rel=0.01)
