import json

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from simulator.graph.builder import GraphBuilder
from simulator.studies.explain.study import explain
from simulator.testing import cost_models, graphs
from tests.reports.explain.drawn import GATHER, explained, pipeline


def path(explanation):
    ops = explanation.to_dict()["critical_path"]["ops"]
    return [(op["rank"], op["name"], op["count"], op["time_us"]) for op in ops]


@given(
    graphs(),
    cost_models(),
    st.sampled_from(["lhs", "as-given", "sync"]),
    st.sampled_from([{}, {"stragglers": {1: 1.5}}, {"comm_streams": 2}]),
)
def test_every_breakdown_adds_up(graph, truth, scheduler, execution):
    keys = {"truth": truth, "scheduler": scheduler, "execution": execution}
    explanation = explain({"workload": {"graph": graph}} | keys)
    found = json.loads(json.dumps(explanation.to_dict(), allow_nan=False))

    def total(rows, key):
        return approx(sum(row[key] for row in rows), rel=1e-7, abs=1e-4)

    assert found["step_time_us"] == total(found["layers"], "time_us")
    assert found["step_time_us"] == total(found["critical_path"]["ops"], "time_us")
    assert found["compute_us"] == total(found["kernels"], "compute_us")
    assert found["comm_us"] == total(found["collectives"], "comm_us")
    assert found["exposed_comm_us"] == total(found["collectives"], "exposed_comm_us")
    assert found["exposed_comm_us"] == approx(sum(found["reasons_us"].values()), abs=1e-4)
    assert found["peak_memory_bytes"] == total(found["memory_peak"]["buffers"], "size_bytes")
    assert explanation.tables()


def test_the_critical_path_goes_round_the_kernel_that_a_transfer_outlasts():
    """
    compute       |a 10|side 30|  wait  |b 5|
    collectives        |g 100           |
    """
    b = GraphBuilder(devices=2)
    start = b.start("g", GATHER, b.kernel("a", time="10 us"), time="100 us")
    b.kernel("side", time="30 us")
    b.kernel("b", b.done("done", start), time="5 us")
    assert path(explained(b)) == [(0, "a", 1, 10), (0, "g", 1, 100), (0, "b", 1, 5)]


def test_the_critical_path_crosses_pipeline_stages():
    found = explained(*pipeline(microbatches=3))
    assert path(found) == [(0, "first", 1, 100), (1, "recv", 3, 30), (1, "second", 3, 600)]


def test_a_pipelines_bubble_is_not_exposed_communication():
    found = explained(*pipeline(microbatches=3)).to_dict()
    assert (found["rank"], found["exposed_comm_us"], found["idle_us"]) == (1, 30, 100)
    assert [rank["compute_us"] for rank in found["ranks"]] == [300, 600]
    assert [(row["block"], row["time_us"]) for row in found["layers"]] == [("b", 730)]


def test_links_carry_the_bytes_of_a_ring():
    b = GraphBuilder(devices=16)
    b.collective("inside", "all-gather", "64 MiB", groups=8, time="100 us")
    b.collective("across", "all-reduce", "16 MiB", time="300 us")
    assert explained(b).to_dict()["links"] == [
        {"link": "nic", "size_bytes": 30 << 20, "busy_us": 300, "busy_share": 0.75},
        {"link": "nvlink", "size_bytes": 56 << 20, "busy_us": 100, "busy_share": 0.25},
    ]


def test_infinite_bandwidth_leaves_compute_and_latency():
    b = GraphBuilder(devices=16)
    b.kernel("y", b.collective("g", "all-gather", "1 GiB"), time="50 us")
    found = explained(b, truth="hardware")
    assert found.gains[0].change == "infinite bandwidth"
    assert 50 < found.gains[0].timeline.step_time_us < 0.2 * found.result.step_time_us


def test_a_pipelines_background_transfers_count_on_their_link():
    model = {"layers": 4, "hidden": 1024, "heads": 8, "vocab": 1024}
    workload = {"model": model, "parallel": {"pp": 2}, "seq_len": 1024, "global_batch": 4}
    scenario = {"workload": workload, "cluster": {"nodes": 2, "gpus_per_node": 1}}
    (link,) = explain(scenario).to_dict()["links"]
    assert (link["link"], link["size_bytes"]) == ("nic", approx(4 * 1024 * 1024 * 2, rel=0.01))
