"""The README's errors on training steps, held to the record of the last fit and to the code."""

import re
from pathlib import Path
from statistics import fmean, median

import pytest
import yaml

from simulator.accuracy.validation.training_summary import Outcome, grouped, regrets
from simulator.costs.hardware.software.training import CONSTANTS_PATH
from tools.refit.training import HELD_OUT_PATH, SWEEP, predicted, timed_runs

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")
RECORD = yaml.safe_load(HELD_OUT_PATH.read_text())["sources"]
PUBLISHED = {name: each for name, each in RECORD.items() if name not in (SWEEP, "own-h100")}


@pytest.fixture(scope="module")
def runs():
    return grouped(timed_runs(None), lambda run: run.source)


def mean_error(source):
    return fmean(map(abs, source["errors"].values()))


def claimed(pattern):
    return float(re.search(pattern.replace("#", r"([\d.]+)%"), README)[1]) / 100


def test_the_code_still_gives_the_errors_on_record(runs):
    assert set(runs) == set(RECORD) - {"aleph-alpha"}
    for name, members in runs.items():
        assert {run.id for run in members} == set(RECORD[name]["errors"])
        # Short pipelines are quick to simulate.
        quick = sorted(members, key=lambda run: run.job().microbatches * run.job().plan.pp)
        for run in quick[::40] if name == SWEEP else quick[: len(quick) // 2 + 1 : 8]:
            row, _ = predicted(run, RECORD[name]["constants"])
            error = row.time_s / row.measured_s - 1
            assert error == pytest.approx(RECORD[name]["errors"][run.id], abs=0.003), run.id


def test_the_readme_gives_the_errors_on_record(runs):
    errors = {key: each for source in PUBLISHED.values() for key, each in source["errors"].items()}
    experts = [run.id for some in runs.values() for run in some if run.workload.model.is_moe]
    in_range = sum(source["in_range"] for source in PUBLISHED.values()) / len(errors)
    for figure, pattern in [
        (fmean(map(mean_error, PUBLISHED.values())), "# mean error over sources"),
        (fmean(abs(errors[key]) for key in experts), "sources; mixtures of experts #"),
        (mean_error(RECORD[SWEEP]), "# mean error; our first plan"),
    ]:
        assert figure == pytest.approx(claimed(pattern), abs=0.0006), pattern
    assert in_range == pytest.approx(claimed("# lie inside their 80% range"), abs=0.006)
    assert 0.75 <= in_range <= 0.85


def test_our_first_plan_on_the_sweep_is_as_near_the_best_as_the_readme_says(runs):
    errors = RECORD[SWEEP]["errors"]
    losses = regrets(
        Outcome(SWEEP, run.job_label, time_s * (1 + errors[run.id]), time_s, 0, 0)
        for run in runs[SWEEP]
        for time_s in [run.step_time_s]
    )
    assert median(losses) <= 0.02
    assert fmean(losses) == pytest.approx(claimed("our first plan measures #"), abs=0.0006)


def test_few_constants_are_fitted_and_none_to_one_source():
    fitted = yaml.safe_load(CONSTANTS_PATH.read_text())
    assert len(fitted["constants"]) <= 30
    assert fitted["sources"].keys() == fitted["constants"].keys()
    assert min(fitted["sources"].values()) >= 2
