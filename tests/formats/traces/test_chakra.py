import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.formats.traces.chakra_nodes import Node, NodeType, encode_nodes
from simulator.graph import Collective, Kind
from tests.shared import shared

SAMPLE = "data/measured/traces/chakra_ddp_rank0.et.gz"


def write(path, *nodes):
    path.write_bytes(encode_nodes(nodes))
    return path


def kernel(number, after, time_us, **attributes):
    return Node(number, f"k{number}", NodeType.COMP, after, time_us, attributes)


def all_reduce(number, after, time_us):
    attributes = {"comm_type": 0, "comm_size": 1 << 28}
    return Node(number, "r", NodeType.COLLECTIVE, after, time_us, attributes)


def test_the_sample_has_its_kernels_and_waits_for_each_bucket_that_it_reads():
    result = sim.run(shared(SAMPLE))
    ops = result.timeline.schedule.graph.entry.ops
    starts = [op for op in ops if op.kind is Kind.START and isinstance(op.work, Collective)]
    assert [op.work.buffer_bytes for op in starts[:3]] == [212480, 424, 8196000]
    assert (result.compute_us, result.comm_us) == (292828, 36715)
    awaited = {p for op in ops if op.kind is Kind.KERNEL for p in op.operands}
    assert sum(ops[p].kind is Kind.DONE for p in awaited) == len(starts) == 7
    assert result.step_time_us == pytest.approx(301181)


def test_nodes_run_by_their_dependencies_in_any_order_of_the_file(tmp_path):
    """k0 ─ r ──── k3
    └ k2 ──┘"""
    nodes = [
        kernel(3, [1, 2], 10),
        kernel(2, [0], 300),
        all_reduce(1, [0], 500),
        kernel(0, [], 100),
    ]
    path = write(tmp_path / "step.et", *nodes)
    assert sim.run(path).step_time_us == 610
    assert sim.run(path, {"scheduler": "sync"}).step_time_us == 910


def test_the_host_waits_for_the_gpu_node_that_it_depends_on(tmp_path):
    nodes = [all_reduce(0, [], 500), kernel(1, [0], 200, is_cpu_op=True), kernel(2, [1], 100)]
    slower = {"truth.rules": [{"when": {"op": "collective"}, "time": "900 us"}]}
    path = write(tmp_path / "step.et", *nodes)
    assert [sim.run(path, each).step_time_us for each in ({}, slower)] == [800, 1200]


def test_a_recorded_kernel_follows_its_launch_whatever_its_id(tmp_path):
    """host  h0 ─ h1
    GPU     └ k9"""
    host = [kernel(n, [0] * n, 300, is_cpu_op=True, rf_id=n) for n in range(2)]
    nodes = [*host, kernel(8, [], 10), kernel(9, [0], 500)]
    assert sim.run(write(tmp_path / "step.et", *nodes)).step_time_us == 800


def test_a_generated_trace_is_priced_from_its_work(tmp_path):
    path = write(tmp_path / "step.et", kernel(0, [], 0, num_ops=2 * 8192**3), all_reduce(1, [0], 0))
    result = sim.run(path)
    assert 1200 < result.compute_us < 2200
    assert 1000 < result.comm_us < 2000


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ([], "no GPU ops"),
        ([kernel(0, [], 5, is_cpu_op=True)], "no GPU ops"),
        ([kernel(0, [1], 5), kernel(1, [0], 5)], "cycle"),
        ([kernel(0, [], 5), kernel(0, [], 5)], "same id"),
    ],
)
def test_a_trace_that_cannot_run_is_refused(tmp_path, nodes, problem):
    with pytest.raises(InputError, match=f"step.et: .*{problem}"):
        sim.run(write(tmp_path / "step.et", *nodes))


@pytest.mark.parametrize("ending", [b"\x09\x08", b"\x80", bytes(9), b"\xff" * 9 + b"\x01"])
def test_a_truncated_trace_is_refused(tmp_path, ending):
    (tmp_path / "step.et").write_bytes(encode_nodes([kernel(0, [], 5)]) + ending)
    with pytest.raises(InputError, match="truncated"):
        sim.run(tmp_path / "step.et")


def test_a_node_is_written_with_its_zeros_and_in_the_types_that_astra_sim_reads():
    assert encode_nodes([kernel(0, [1, 2], 0, is_cpu_op=False)]) == (
        b"\x07\x0a\x050.0.4\x1e\x08\x00\x12\x02k0\x18\x04\x28\x01\x28\x02\x38\x00"
        b"\x52\x0e\x0a\x09is_cpu_op\xd8\x01\x00"
    )


def test_a_count_that_chakra_cannot_hold_is_refused():
    with pytest.raises(InputError, match="too large"):
        encode_nodes([kernel(0, [], 5, num_ops=1 << 63)])
