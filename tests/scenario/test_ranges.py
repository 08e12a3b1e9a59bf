import pytest

import simulator as sim
from simulator.accuracy.validation.gpu import BUNDLED_RUNS
from simulator.costs.hardware import step_constants
from simulator.scenario.ranges import Basis, Part, gain_range
from tests.cli.helpers import lhsim
from tools.refit.errors import summary

MODULE = BUNDLED_RUNS.parent / "fp8_mlp/lhs_sol.hlo.gz"
SMALL = {"model": "gpt-3-125m", "seq_len": 64}
MI300X = {"name": "mi300x", "arch": "gfx942", "sms": 304, "memory": "192 GB"}
MI300X |= {"memory_bandwidth": "5.3 TB/s", "bf16_tflops": 1307, "nvlink_bandwidth": "448 GB/s"}
WHOLE = Part("compiled steps", 1.0, 0.95, 1.05)


def width(result):
    low_us, high_us = result.step_time_range_us
    assert low_us <= result.step_time_us <= high_us
    return high_us / low_us


def classes(result):
    return [part["name"] for part in result.to_dict()["range_basis"]["parts"]]


def graph(tmp_path, op):
    path = tmp_path / "step.yaml"
    path.write_text(f"ops:\n  - {{name: a, matmul: {{m: 4096, n: 4096, k: 4096}}}}\n  - {op}\n")
    return path


def test_a_modules_range_widens_with_its_gpus_distance_from_the_one_that_was_timed():
    gpus = "h100-sxm", "b200", "gb200", "v100-sxm-32", MI300X
    widths = [width(sim.run(MODULE, {"cluster.gpu": gpu})) for gpu in gpus]
    assert widths == sorted(set(widths))
    assert widths[0] < 1.1 and widths[-1] > 2


def test_the_range_widens_with_the_communication_that_is_exposed():
    changes = {}, {"scheduler": "sync"}, {"scheduler": "sync", "cluster.nic_bandwidth": "50 Gb/s"}
    results = [sim.run("fsdp_layer", change) for change in changes]
    assert width(results[0]) < width(results[1]) < width(results[2])
    assert "large collectives across nodes" in classes(results[2])


def test_another_makers_gpu_is_a_guess_and_is_called_so():
    result = sim.run("fsdp_layer", {"cluster.gpu": MI300X})
    assert result.guessed_share == pytest.approx(1)
    assert any(each.startswith("Times on mi300x") and "guess" in each for each in result.warnings)


def test_an_opaque_kernel_may_take_far_longer_but_hardly_less(tmp_path):
    text = """HloModule m
    ENTRY e {
      p = bf16[8192,8192] parameter(0)
      ROOT c = bf16[8192,8192] custom-call(p), custom_call_target="mine"
    }"""
    (tmp_path / "m.hlo").write_text(text)
    result = sim.run(tmp_path / "m.hlo")
    low_us, high_us = result.step_time_range_us
    assert low_us > 0.8 * result.step_time_us and high_us > 3 * result.step_time_us


@pytest.mark.parametrize(
    "truth",
    ["ring", {"name": "hardware", "rules": [{"when": {"op": "all-gather"}, "time": "1 ms"}]}],
)
@pytest.mark.parametrize("workload", [{"graph": "fsdp_layer"}, SMALL | {"global_batch": 8}])
def test_a_truth_without_measured_errors_gives_no_range_and_says_so(workload, truth):
    result = sim.run({"workload": workload, "truth": truth})
    assert result.to_dict()["step_time_range_us"] is None
    assert any(row[1] == "no range" and "`hardware`" in row[2] for row in result.tables()[0].rows)


def test_stated_times_give_no_range_unless_they_are_few(tmp_path):
    assert sim.run(graph(tmp_path, "{name: b, time: 1 ms}")).step_time_range_us is None
    assert width(sim.run(graph(tmp_path, "{name: b, time: 1 us}"))) > 1


@pytest.mark.parametrize(
    ("keys", "name"),
    [
        ({"mode": "decode"}, "serving offline"),
        ({"mode": "serve", "output_len": 8, "tpot_limit": "1 s"}, "serving within limits"),
        ({"mode": "encode", "model": "bert-base"}, "encoders"),
        ({"global_batch": 8}, "training steps under xla (dense, 16-bit)"),
    ],
)
def test_each_kind_of_workload_takes_its_own_errors(keys, name):
    result = sim.run({"workload": SMALL | keys})
    assert (classes(result)[0], width(result) > 1.05) == (name, True)
    if keys.get("mode") == "serve":
        low, high = result.to_dict()["max_tokens_per_s_per_gpu_range"]
        longest = result.step_time_range_us[1] / result.step_time_us
        assert low * longest == pytest.approx(result.max_tokens_per_s_per_gpu) and low < high


def test_shares_that_two_steps_have_in_common_cancel_in_a_gain():
    def basis(share, gpu="a"):
        return Basis("", gpu, (WHOLE, Part("network", share, 0.5, 2.0)))

    timed = step_constants.gain_range(0.04)
    assert gain_range(0.04, basis(0.3), basis(0.3)) == pytest.approx(timed)
    low, high = gain_range(0.04, basis(0.3), basis(0.2))
    # A network twice as slow makes what was hidden worth 10 points more.
    assert low < timed[0] and high == pytest.approx(1.04 * 1.1 - 1, abs=0.002)
    apart = gain_range(0.04, basis(0.3), basis(0.3, "b"))
    assert apart[0] < low and apart[1] > high
    assert gain_range(0.04, basis(0.3), Basis("none")) is None


def test_compare_explain_and_sweep_give_one_gain_the_same_range():
    blind, scheduled = sim.compare("fsdp_layer", ["xla"]).to_dict()["rows"]
    low, high = (ratio - 1 for ratio in scheduled["speedup_range"])
    assert 0 < low < scheduled["speedup"] - 1 < high
    swept = sim.sweep("fsdp_layer", {"scheduler": ["sync", "lhs"]}, workers=1).to_dict()
    assert swept["slower_by_ranges"] == [pytest.approx([low, high]), None]
    change = sim.explain("fsdp_layer", overrides={"scheduler": "sync"}, versus={"scheduler": "lhs"})
    ends_us = [blind["step_time_us"] * (1 / (1 + gain) - 1) for gain in (high, low)]
    assert change.to_dict()["change_range_us"] == pytest.approx(ends_us)


def test_each_what_if_of_explain_has_a_range_around_its_saving():
    what_ifs = lhsim("explain", "fsdp_layer", "--json").json["what_if"]
    assert any(each["gain_us"] > 0 for each in what_ifs)
    for each in what_ifs:
        assert each["gain_range_us"][0] <= each["gain_us"] <= each["gain_range_us"][1]


def test_a_long_table_does_not_outvote_short_ones_in_a_class():
    short = [(group, 0.5 + group / 10) for group in range(10)]
    found = summary([*short, *[("long", 1.0)] * 1000])
    assert (found["groups"], found["low"] < 0.6, found["high"] > 1.3) == (11, True, True)
