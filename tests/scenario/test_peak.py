import pytest

import simulator as sim
from tests.cli.helpers import lhsim

JOB = {"workload": {"model": {"name": "llama-3.1-8b", "layers": 2}, "global_batch": 8}}


@pytest.mark.parametrize(
    ("key", "value", "said"),
    [
        ("truth.compute_efficiency", "3", "MFU over 100%"),
        ("measured.step_time", "8 ms", "MFU over 100%"),
        ("cluster.gpu.sustained_bf16_tflops", "990", "above the peak of 989"),
        ("cluster.gpu.best_bf16_tflops", "1979", "above the peak of 989"),
    ],
)
def test_what_beats_the_peak_is_refused_by_its_key(key, value, said):
    outcome = lhsim("run", "fsdp_layer", "--set", f"{key}={value}")
    assert (outcome.code, key in outcome.err, said in outcome.err) == (2, True, True)


def test_kernels_that_take_no_time_are_a_limit_with_a_warning():
    assert "impossible" in sim.run("fsdp_layer", {"truth.compute_efficiency": 1000}).warnings[0]


def test_a_measured_step_is_refused_just_where_its_mfu_passes_100_percent():
    result = sim.run(JOB)
    at_peak_us = result.step_time_us * result.mfu
    with pytest.raises(sim.InputError, match="MFU over 100%"):
        sim.run(JOB | {"measured": f"{0.99 * at_peak_us} us"})
    assert 0.8 < sim.run(JOB | {"measured": f"{1.15 * at_peak_us} us"}).mfu < 1


def test_a_lower_peak_lowers_the_sheets_timed_rates_with_it():
    gpu = sim.Cluster(gpu={"name": "h100-sxm", "bf16_tflops": 989 / 2}).gpu
    assert gpu.best_bf16_tflops == sim.Cluster().gpu.best_bf16_tflops / 2
