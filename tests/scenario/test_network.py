import json

import pytest

import simulator as sim
from tests.cli.helpers import lhsim
from tests.shared import CASES

JOB = {"workload": {"model": {"name": "llama-3.1-8b", "layers": 1}, "parallel": {"dp": 16}}}


def test_a_run_on_several_nodes_says_what_it_assumed_of_their_network():
    printed = lhsim("run", CASES / "output-over-input/job.yaml").out
    assert "8 × 400 Gb/s  a node: infiniband, rail-optimised, 1:1; assumed" in printed
    network = sim.run(JOB, {"cluster.nic_bandwidth": "100 Gb/s"}).to_dict()["network"]
    assert network["nic_bytes_per_s"] == 12.5e9
    assert network["assumed"] == ["nics_per_node", "transport", "fabric", "oversubscription"]


def test_one_node_has_no_network_and_a_rack_uses_no_nic():
    assert "network" not in sim.run(JOB, {"workload.parallel.dp": 8}).to_dict()
    assert sim.run(JOB, {"cluster.gpu": "gb200"}).network["assumed"] == ["nvlink_domain"]


def test_a_calibrated_truth_shows_the_nics_that_it_measured():
    calibration = {"gpu": "h100-sxm", "nic_bandwidth_per_gpu": "10 GB/s", "network": {"hop_us": 9}}
    network = sim.run(JOB, {"truth.calibration": calibration}).network
    assert (network["nic_bytes_per_s"], "nic_bandwidth" in network["assumed"]) == (10e9, False)


@pytest.mark.parametrize(
    "arguments",
    [
        ("compare", "--estimators=ring"),
        ("compare", "--estimators=ring", "--baseline=ring", "--markdown"),
        ("explain",),
        ("explain", "--versus=workload.seq_len=512"),
        ("plan", "--workers=1"),
        ("sweep", "--workers=1"),
    ],
)
def test_every_study_says_its_network_once(arguments, tmp_path):
    plan = {"dp": 16, "tp": 1, "micro_batch": 1, "recompute": "none", "zero_stage": 1}
    job = {"workload": JOB["workload"] | {"global_batch": 16}, "plan": plan}
    (path := tmp_path / "j.json").write_text(json.dumps(job | {"vary": {"estimator": ["ring"]}}))
    line = "Network: 8 × 400 Gb/s a node: infiniband, rail-optimised, 1:1; assumed."
    assert lhsim(arguments[0], path, *arguments[1:]).out.count(line) == 1


def test_a_study_tells_several_networks_apart_and_one_node_has_none():
    both = sim.explain(JOB, versus={"cluster.nic_bandwidth": "100 Gb/s"}).findings[-1]
    assert both.startswith("Networks: 8 × 400 Gb/s")
    assert "And 8 × 100 Gb/s" in both
    assert "Network" not in repr(sim.explain(JOB, overrides={"workload.parallel.dp": 8}))
