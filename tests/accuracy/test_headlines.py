"""The README's errors, but for training's. Compiled steps are predicted anew in test_gpu.py.

A whole held-out run takes minutes, so each is pinned as its refit stored it, and in part anew.
"""

import re
import statistics
from pathlib import Path

import pytest

from simulator.accuracy.validation import mlperf
from simulator.accuracy.validation.collectives import validate_collectives
from simulator.accuracy.validation.mlperf_cases import Predictor, held_out_sequence_us
from simulator.base.bundled import bundled_path
from simulator.costs.hardware import stored
from simulator.formats.mlperf import read_submissions

CLASSES = stored.load(stored.constants_path("errors"))["classes"]


@pytest.mark.parametrize(
    ("name", "figure", "most"),
    [("compiled steps", "mean", 0.0175), ("all large collectives", "median", 0.0685)],
)
def test_the_last_refit_left_the_held_out_error_as_the_readme_has_it(name, figure, most):
    assert CLASSES[name][figure] < most


def test_the_manual_lists_each_class_as_it_is_stored():
    page = (Path(__file__).parents[2] / "docs/ranges.md").read_text("utf-8")
    rows = re.findall(r"^\| ([\w ]+) \| ([\d.]+) to ([\d.]+) \|", page, re.M)
    assert {name: [float(low), float(high)] for name, low, high in rows} == {
        name: pytest.approx([each["low"], each["high"]], rel=0.005, abs=0.006)
        for name, each in CLASSES.items()
        if not name.startswith("all ")
    }


@pytest.mark.parametrize(
    ("scenario", "every", "median", "mean"),
    [("Offline", 1, 0.067, 0.105), ("Server", 9, 0.067, 0.185)],
)
def test_mlperf_is_predicted_as_well_as_before(scenario, every, median, mean):
    """A Server case searches for its rate, which takes long, so a sample stands for all."""
    cases, _ = mlperf.sort_into_cases(read_submissions(bundled_path(mlperf.BUNDLED)))
    predictor, errors = Predictor(), []
    for case in [case for case in sorted(cases) if case.scenario == scenario][::every]:
        predicted = predictor.tokens_per_s_per_gpu(case, held_out_sequence_us(case))
        errors.append(abs(predicted / mlperf.median_per_gpu(cases[case]) - 1))
    assert statistics.median(errors) < median
    assert statistics.fmean(errors) < mean


def test_the_shipped_constants_price_the_published_collectives_as_well_as_before():
    assert statistics.fmean(abs(row.error) for row in validate_collectives().rows) < 0.025
