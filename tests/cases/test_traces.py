"""Traces after real ones, each of which once gave a wrong answer."""

import pytest

from tests.cli.helpers import lhsim
from tests.shared import CASES


def run(name, *settings):
    return lhsim("run", CASES / name, "--json", *(f"--set={each}" for each in settings)).json


def test_idle_time_is_neither_compute_nor_in_the_lower_bound():
    result = run("trace-idle-as-compute/trace.json")
    assert (result["step_time_us"], result["compute_us"], result["idle_us"]) == (102000, 2000, 1e5)
    assert result["lower_bound_us"] == pytest.approx(2000)
    assert "other ranks" not in lhsim("run", CASES / "trace-idle-as-compute/trace.json").out


@pytest.mark.parametrize("name", ["trace", "control"])
def test_a_wait_for_a_collective_is_exposed_with_or_without_its_launch(name):
    path = f"trace-wait-as-compute/{name}.json"
    assert (run(path)["compute_us"], run(path)["exposed_comm_us"]) == (3000, 9000)
    faster = run(path, "truth.rules=[{when: {op: collective}, time: 1 ms}]")
    assert faster["step_time_us"] == 4010


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_deepep_follows_the_network(version):
    path = f"trace-deepep-v2/deepep_{version}.pt.trace.json"
    assert run(path, "cluster.nic_bandwidth=100Gb/s")["step_time_us"] == pytest.approx(10340, 0.01)


def test_a_ring_that_sends_before_it_receives():
    assert run("chakra-ring-deadlock/traces")["step_time_us"] == pytest.approx(1020, 0.02)
