from dataclasses import replace

import pytest

from simulator.accuracy.validation.training import BUNDLED_RUNS, read_runs
from tools.refit.training import adjustments, errors_given_one_step
from tools.refit.training_model import PRIORS, constants_of, fit, linearised, simulate
from tools.refit.training_ranges import held_out_outcomes

START = {name: prior[0] for name, prior in PRIORS.items()}


@pytest.fixture(scope="module")
def rows():
    ids = ("vtrain-01", "vtrain-05", "llm-foundry-27", "narayanan-2021-03", "fms-fsdp-01")
    return list(linearised((run for run in read_runs(BUNDLED_RUNS)[0] if run.id in ids), START))


def simulated_s(run, values):
    job = run.job()
    return simulate(job, constants_of(job, values), run.scenario.settings).step_time_us / 1e6


def measured_as(row, time_s):
    return replace(row, run=replace(row.run, step_time_s=time_s))


def test_a_fit_recovers_a_slower_machine_that_the_engine_simulated(rows):
    truth = START | {"matmul": 1.15, "pointwise_traffic": 3.0}
    made = [measured_as(row, simulated_s(row.run, truth)) for row in rows]
    found = fit(made)
    for row in made:
        assert row.time_s < 0.93 * row.run.step_time_s
        assert simulated_s(row.run, found) == pytest.approx(row.run.step_time_s, rel=0.025)


def test_one_step_removes_an_offset_that_a_source_shares(rows):
    slower = [measured_as(row, 1.2 * row.time_s) for row in rows]
    errors = errors_given_one_step(slower, adjustments(slower))
    assert len(errors) == 2
    assert max(errors) < 0.03


def test_a_constant_that_one_source_alone_feels_is_not_fitted(rows):
    slower = [measured_as(row, 1.3 * row.time_s) for row in rows]
    legacy = "pointwise_traffic.megatron-legacy"
    assert legacy in fit(slower)
    without = fit([row for row in slower if row.run.source != "narayanan-2021"])
    assert legacy not in without
    assert without["score_traffic"] == START["score_traffic"]


def test_a_range_comes_from_the_other_sources_alone(rows):
    odd = [measured_as(r, r.time_s * (2 if r.run.source == "vtrain" else 1)) for r in rows]
    for outcome in held_out_outcomes(odd):
        assert outcome.is_in_range == (outcome.source != "vtrain")
