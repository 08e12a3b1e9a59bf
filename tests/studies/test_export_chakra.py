import json
from collections import Counter

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.formats.traces.chakra_nodes import NodeType, decode_nodes
from simulator.graph import Kernel, Kind
from simulator.graph.builder import GraphBuilder
from simulator.studies.export_chakra import export_chakra
from tests.cli.helpers import lhsim
from tests.formats.traces.cuda import Cuda, ddp
from tests.shared import CASES


def layers(trips=3):
    builder = GraphBuilder(devices=4)
    body = builder.body("layer")
    weights = body.collective("w", "all-gather", "64 MiB", groups=2)
    hidden = body.matmul("h", m=4096, n=4096, k=4096)
    passed = body.collective("p", "collective-permute", "8 MiB", hidden)
    body.matmul("y", passed, weights, m=4096, n=4096, k=4096)
    builder.loop("layers", body, trips)
    return builder.build()


def nodes_of(folder, rank):
    return decode_nodes((folder / f"step.{rank}.et").read_bytes())


def test_each_rank_names_its_own_group_and_gathers_its_shard(tmp_path):
    export_chakra(layers(), tmp_path / "step")
    groups = json.loads((tmp_path / "step.comm_groups.json").read_text())
    assert groups == {"1": [0, 1], "2": [2, 3]}
    for rank in range(4):
        gathers = [n.attributes for n in nodes_of(tmp_path, rank) if n.type == NodeType.COLLECTIVE]
        assert [(a["comm_type"], a["comm_size"]) for a in gathers] == [(2, 32 << 20)] * 3
        assert all(rank in groups[each["pg_name"]] for each in gathers)


def test_every_send_has_one_recv_with_its_tag(tmp_path):
    export_chakra(layers(), tmp_path / "step")
    ends = {NodeType.SEND: Counter(), NodeType.RECV: Counter()}
    for node in (node for rank in range(4) for node in nodes_of(tmp_path, rank)):
        if node.type in ends:
            ends[node.type][tuple(node.attributes[f"comm_{k}"] for k in ("src", "dst", "tag"))] += 1
    assert ends[NodeType.SEND] == ends[NodeType.RECV]
    assert list(ends[NodeType.SEND].values()) == [1] * 12


@pytest.mark.parametrize("scheduler", ["sync", "lhs"])
def test_the_files_replay_the_step(tmp_path, scheduler):
    export = export_chakra(layers(), tmp_path, {"truth": "ring", "scheduler": scheduler})
    assert sim.run(tmp_path).step_time_us == pytest.approx(export.step_time_us, abs=4)


def test_a_traces_host_times_and_syncs_carry_over(tmp_path):
    export_chakra(ddp(Cuda()).write(tmp_path), tmp_path / "out/step")
    slower = {"truth.rules": [{"when": {"op": "collective"}, "time": "4 ms"}]}
    expected_us = ddp(Cuda(slowdown=10)).span_us
    assert sim.run(tmp_path / "out", slower).step_time_us == pytest.approx(expected_us, rel=0.005)


def test_no_node_is_the_hosts_and_idle_time_stays_idle(tmp_path):
    path = ddp(Cuda()).write(tmp_path)
    export = export_chakra(path, tmp_path / "out/step")
    assert not any(node.attributes["is_cpu_op"] for node in nodes_of(tmp_path / "out", 0))
    assert any("named `idle`" in each for each in export.warnings)
    assert sim.run(tmp_path / "out").compute_us == sim.run(path).compute_us


def test_an_op_that_the_host_waits_for_adds_no_node(tmp_path):
    builder = GraphBuilder(devices=2)
    builder.add("k", Kind.KERNEL, work=Kernel(1 << 20, 1 << 20), host_waits=True)
    assert export_chakra(builder.build(), tmp_path).nodes == 2


@pytest.mark.parametrize("execution", [{"stragglers": {1: 2}}, {"jitter": 0.3, "seed": 4}])
def test_stragglers_and_jitter_carry_over(tmp_path, execution):
    export = export_chakra(layers(), tmp_path, {"truth": "ring", "execution": execution})
    assert export.step_time_us > 1.1 * sim.run(layers(), {"truth": "ring"}).step_time_us
    scenario = sim.run(layers(), {"truth": "ring", "execution": execution}).timeline
    compute_us = [rank.totals(0).compute_us for rank in sim.run(tmp_path).timeline.ranks]
    for rank in scenario.ranks:
        assert compute_us[rank.rank] == pytest.approx(rank.totals(0).compute_us, abs=1)


def test_an_all_gather_too_small_for_astra_sim_is_enlarged(tmp_path):
    builder = GraphBuilder(devices=4)
    builder.collective("w", "all-gather", 8)
    export = export_chakra(builder.build(), tmp_path)
    assert [node.attributes["comm_size"] for node in nodes_of(tmp_path, 0)] == [1024]
    assert any("1 tiny collective" in each for each in export.warnings)


def test_a_size_that_the_trace_lacks_is_inferred(tmp_path):
    cuda = Cuda()
    cuda.collective(1000, elements=None)
    export_chakra(cuda.write(tmp_path), tmp_path / "out/step")
    assert 1e8 < nodes_of(tmp_path / "out", 0)[0].attributes["comm_size"] < 450e6


def test_a_step_too_long_to_unroll_is_refused_at_once(tmp_path):
    with pytest.raises(InputError, match="over the limit"):
        export_chakra(layers(10**8), tmp_path / "step")
    assert not list(tmp_path.iterdir())


def test_chakras_own_library_reads_the_files(tmp_path):
    reason = "needs pip install --no-deps mlc-chakra protobuf"
    schema = pytest.importorskip("chakra.schema.protobuf.et_def_pb2", reason=reason)
    from chakra.src.third_party.utils.protolib import decodeMessage

    export_chakra(layers(), tmp_path / "step")
    with (tmp_path / "step.1.et").open("rb") as file:
        assert decodeMessage(file, schema.GlobalMetadata())
        for ours in nodes_of(tmp_path, 1):
            theirs = schema.Node()
            assert decodeMessage(file, theirs)
            assert (theirs.id, theirs.name, theirs.type) == (ours.id, ours.name, ours.type)
            assert (theirs.data_deps, theirs.duration_micros) == (ours.data_deps, ours.duration_us)
            values = {a.name: getattr(a, a.WhichOneof("value")) for a in theirs.attr}
            assert values == ours.attributes
        assert not file.read()


def test_each_collective_of_a_group_is_exported(tmp_path):
    export_chakra(CASES / "hlo-collective-group/collectives_group.hlo", tmp_path / "g")
    groups = json.loads((tmp_path / "g.comm_groups.json").read_text())
    assert sorted(map(len, groups.values())) == [2] * 8 + [8] * 2


def test_more_nodes_than_one_rank_can_hold_in_memory_are_refused(tmp_path):
    loop = "ops: [{name: all, loop: body, trips: 6000000}]"
    body = "computations: {body: [{name: k, kernel: {size: 1 MiB}}]}"
    (path := tmp_path / "g.yaml").write_text(f"gpus: 1\n{loop}\n{body}\n")
    assert "one rank would take" in lhsim("export-chakra", path, "--out", tmp_path).refusal
