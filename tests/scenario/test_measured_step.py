import pytest

import simulator as sim
from simulator.scenario.measured_step import solve

JOB = {"model": {"name": "llama-3.1-8b", "layers": 4}, "framework": "megatron", "global_batch": 32}
ONE_NODE = {"workload": JOB, "cluster": {"nodes": 1}}


def adjusted(scenario, step_time_us, **more):
    return sim.run(scenario | {"measured": {"step_time": f"{step_time_us} us", **more}})


def test_the_timed_run_is_reproduced_and_the_change_is_stated():
    measured_us = 1.2 * sim.run(ONE_NODE).step_time_us
    result = adjusted(ONE_NODE, measured_us)
    assert result.step_time_us == pytest.approx(measured_us, rel=1e-3)
    assert result.to_dict()["adjustment"]["compute_efficiency"] == pytest.approx(1 / 1.2, rel=0.04)


def test_another_scale_is_predicted_from_the_timed_one():
    slow = {"truth": {"name": "hardware", "compute_efficiency": 0.85}}
    two_nodes = ONE_NODE | {"cluster": {"nodes": 2}}
    measured_us = sim.run(ONE_NODE | slow).step_time_us
    predicted_us = adjusted(two_nodes, measured_us, run={"cluster.nodes": 1}).step_time_us
    assert predicted_us == pytest.approx(sim.run(two_nodes | slow).step_time_us, rel=0.01)
    timed = sim.Scenario(**ONE_NODE, measured=f"{measured_us} us")
    assert sim.run(timed.with_overrides({"cluster.nodes": 2})).step_time_us == predicted_us


def test_a_step_that_waits_on_the_network_blames_the_network():
    scenario = {"workload": JOB, "cluster": {"nodes": 4, "nic_bandwidth": "10 Gb/s"}}
    found = adjusted(scenario, 1.3 * sim.run(scenario).step_time_us).to_dict()["adjustment"]
    assert found["network_efficiency"] < 0.8 < 0.97 < found["compute_efficiency"]


def test_a_wide_gap_is_flagged_and_a_wrong_unit_refused():
    step_us = sim.run(ONE_NODE).step_time_us
    assert any("So wide a gap" in each for each in adjusted(ONE_NODE, 2 * step_us).warnings)
    with pytest.raises(sim.InputError, match=r"measured\.step_time.*Check its unit"):
        adjusted(ONE_NODE, 1000 * step_us)


@pytest.mark.parametrize(
    ("change", "share"),
    [
        ({"workload.model.layers": 8}, 1.0),
        ({"workload.model": {"name": "llama-2-13b", "layers": 4}}, 0.5),
        ({"workload.framework": "torch"}, 0.25),
    ],
)
def test_an_unlike_job_takes_only_part_of_the_adjustment(change, share):
    timed = sim.Scenario(**ONE_NODE, measured=f"{1.2 * sim.run(ONE_NODE).step_time_us} us")
    whole = sim.run(timed).to_dict()["adjustment"]["compute_efficiency"]
    result = sim.run(timed.with_overrides(change))
    assert result.to_dict()["adjustment"]["compute_efficiency"] == pytest.approx(whole**share)
    assert any("carried over" in each for each in result.warnings) == (share < 1)


def test_a_step_that_waits_on_the_host_blames_the_host():
    scenario = ONE_NODE | {"workload": JOB | {"seq_len": 128, "parallel": {"tp": 8}}}
    found = adjusted(scenario, 1.3 * sim.run(scenario).step_time_us).to_dict()["adjustment"]
    assert found["host_efficiency"] == pytest.approx(1 / 1.3, rel=0.03)
    assert found["compute_efficiency"] > 0.99


def test_a_host_that_barely_limits_the_step_shares_a_gain_with_the_kernels():
    def step_us(compute, network, host):
        return max(99 / compute, 100 / host)

    found = solve(step_us, 90.0)
    assert found.compute_efficiency == pytest.approx(1.1, rel=0.01)
    assert found.host_efficiency < 1.7


def test_the_kernels_are_not_left_out_of_a_step_that_is_mostly_kernels():
    found = solve(lambda compute, network, host: 70 / compute + 20 / network + 10 / host, 84.0)
    assert found.host_efficiency == 1 and 1.1 < found.compute_efficiency < 1.25


@pytest.mark.parametrize(
    ("step_us", "measured_us"),
    [
        (lambda c, n, h: max(100 / h, 60 / c + 10 / n), 55),
        (lambda c, n, h: max(100 / h, 60 / c + 10 / n), 68),
        (lambda c, n, h: max(100 / h, 90 / c, 95 / n), 80),
        (lambda c, n, h: max(100 / h, 77 / c) + 3 / n, 78),
        (lambda c, n, h: max(100 / h, 100 / c), 130),
    ],
)
def test_a_gap_is_closed_where_the_limit_passes_from_the_host_to_the_gpu(step_us, measured_us):
    found = solve(step_us, measured_us)
    assert step_us(*found.efficiencies.values()) == pytest.approx(measured_us, rel=1e-3)
    assert max(found.efficiencies.values()) < 3.5
