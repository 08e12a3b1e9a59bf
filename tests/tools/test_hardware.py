import random
import statistics

import pytest

from simulator.accuracy.fitting.kernels import Sample, formula
from simulator.costs.hardware import stored
from simulator.costs.hardware.kernels.chip import chip_of
from simulator.costs.hardware.kernels.matmul import MatmulConstants
from simulator.graph import Matmul
from tests.shared import shared
from tools.refit.collectives import Fitter, read_placed, series_of
from tools.refit.kernels_model import fit_family


@pytest.fixture(scope="module")
def placed():
    return read_placed(shared("data"))


@pytest.fixture(scope="module")
def fitter():
    return Fitter()


def test_the_shipped_constants_are_what_a_refit_gives(placed, fitter):
    shipped, refitted = (
        stored.load(stored.constants_path("collectives")),
        fitter.constants(series_of(placed)),
    )
    for name in ("nic_efficiency", "hop_us", "ll128_post_us"):
        assert refitted["network"][name] == pytest.approx(shipped["network"][name], rel=0.05)
    assert refitted["local"]["hopper"] == pytest.approx(shipped["local"]["hopper"], rel=0.05)


def test_a_cluster_left_out_is_predicted_within_8_percent_above_2_mib(placed, fitter):
    predicted = fitter.held_out(placed, lambda time: time.source == "alcf-sophia" or None)
    times = [(placed[index][0], time_us) for index, time_us in predicted]
    errors = [abs(us / time.time_us - 1) for time, us in times if time.size_bytes > 2 << 20]
    assert (len(errors), 0.005 < statistics.median(errors) < 0.08) == (27, True)


def test_a_fit_finds_the_constants_behind_times_with_a_tenth_of_outliers():
    chip, chance, start = (
        chip_of(stored.bundled_gpu("h100-sxm")),
        random.Random(0),
        MatmulConstants()._asdict(),
    )
    true = formula("bf16", chip, start | {"flops_efficiency": 0.55, "memory_efficiency": 0.7})
    works = [Matmul(*(1 << chance.randint(low, 14) for low in (0, 9, 9))) for _ in range(150)]
    samples = [Sample((w,), true(w) * (5 if i % 10 == 0 else 1)) for i, w in enumerate(works)]
    found = fit_family("bf16", chip, samples, start).constants
    assert (found["flops_efficiency"], found["memory_efficiency"]) == pytest.approx(
        (0.55, 0.7), 0.03
    )
