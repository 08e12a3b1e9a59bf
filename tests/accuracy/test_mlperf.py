import json

import pytest

from simulator.accuracy.validation.mlperf import BUNDLED, sort_into_cases, validate_mlperf
from simulator.accuracy.validation.mlperf_cases import (
    Case,
    cluster_of,
    held_out_sequence_us,
    workload_of,
)
from simulator.base.bundled import bundled_path
from simulator.base.errors import InputError
from simulator.costs.hardware.software.inference import constants
from simulator.formats.mlperf import read_submissions
from tests.shared import shared

RECORD = {
    "benchmark.version": "5.0",
    "model.mlperf_name": "llama2-70b-99",
    "submission.scenario": "Offline",
    "submission.division": "closed",
    "submission.organization": "A",
    "system.accelerator.name": "NVIDIA H200-SXM-141GB",
    "system.accelerator.total_count": 8,
    "metrics.units": "Tokens/s",
    "metrics.result": 34_800,
}


def validated(tmp_path, *changes):
    path = tmp_path / "results.json"
    path.write_text(json.dumps([RECORD | change for change in changes], indent=1))
    return validate_mlperf(path).to_dict()


def test_the_figures_that_ship_are_the_published_ones():
    published = read_submissions(shared("data/seeds/mlperf_inference.json"))
    assert len(published) == 847
    assert read_submissions(bundled_path(BUNDLED)) == published


def test_every_row_is_predicted_or_counted_and_every_case_fits():
    cases, skipped = sort_into_cases(read_submissions(bundled_path(BUNDLED)))
    assert sum(map(len, cases.values())) + skipped.total() == 847
    for case in cases:
        workload = workload_of(case)
        assert workload.server(cluster_of(case, workload)).fits, case


def test_a_prediction_is_for_the_whole_system_and_ignores_the_measurement(tmp_path):
    one_gpu = {"system.accelerator.total_count": 1, "metrics.result": 1}
    eight, one, unmeasured = validated(tmp_path, {}, one_gpu, {"metrics.result": None})["rows"]
    assert eight["predicted"] == pytest.approx(34_800, rel=0.2)
    assert eight["predicted"] == pytest.approx(8 * one["predicted"])
    assert (unmeasured["predicted"], unmeasured["measured"]) == (eight["predicted"], None)


def test_the_spread_is_among_submitters(tmp_path):
    other = {"submission.organization": "B", "metrics.result": 0.9 * 34_800}
    (median,) = validated(tmp_path, {}, {}, other)["medians"]
    assert (median["measured"], median["submitters"]) == (4350, 2)
    assert median["spread"] == pytest.approx(0.1)
    assert median["roofline"] > median["predicted"]


def test_skipped_rows_are_counted_by_reason(tmp_path):
    amd = {"system.accelerator.name": "AMD Instinct MI300X"}
    small = {"system.accelerator.name": "NVIDIA L40S", "model.mlperf_name": "llama3.1-405b"}
    result = validated(tmp_path, amd, amd, {"model.mlperf_name": "resnet"}, small)
    assert result["rows"] == []
    assert result["skipped"] == {
        "no hardware file for AMD Instinct MI300X": 2,
        "no settings for the benchmark resnet": 1,
        "llama-3.1-405b does not fit on l40s": 1,
    }


def test_a_later_round_takes_the_newest_settings_and_says_so(tmp_path):
    result = validated(tmp_path, {}, {"benchmark.version": "v5.1"})
    assert result["rows"][0]["predicted"] == result["rows"][1]["predicted"]
    assert any("Round 5.1" in warning for warning in result["warnings"])


def test_an_interactive_offline_run_is_an_ordinary_one():
    ordinary = Case("llama2-70b", "h200", "5.0", "Offline")
    interactive = ordinary._replace(benchmark="llama2-70b-interactive")
    assert workload_of(interactive) == workload_of(ordinary)
    assert workload_of(interactive._replace(scenario="Server")).tpot_limit == 40_000


def test_a_gpu_is_predicted_with_constants_of_a_fit_without_it():
    cases, _ = sort_into_cases(read_submissions(bundled_path(BUNDLED)))
    without = constants()["serving"]["without"]
    for case in cases:
        assert held_out_sequence_us(case) == without[case.gpu]["sequence_us"][case.round]


def test_a_faulty_record_is_located(tmp_path):
    with pytest.raises(InputError, match=r"results.json:\d+: 1.metrics.result: a number"):
        validated(tmp_path, {}, {"metrics.result": "fast"})
