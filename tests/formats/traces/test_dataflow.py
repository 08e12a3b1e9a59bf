"""Generated Chakra traces, whose ids say nothing of the order in which their nodes run."""

import random

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.formats.traces.chakra_nodes import Node, NodeType, encode_nodes


def kernel(time_us):
    return NodeType.COMP, time_us, {}


def send(peer, tag=0, time_us=10):
    return NodeType.SEND, time_us, {"comm_dst": peer, "comm_tag": tag, "comm_size": 1 << 20}


def recv(peer, tag=0):
    return NodeType.RECV, 0, {"comm_src": peer, "comm_tag": tag, "comm_size": 1 << 20}


def all_reduce(time_us, size_bytes=1 << 20, **attributes):
    return NodeType.COLLECTIVE, time_us, {"comm_type": 0, "comm_size": size_bytes, **attributes}


def write(folder, *ranks, draw=None):
    """Each rank maps a node's name to what it is and to the names that it depends on."""
    for rank, listed in enumerate(ranks):
        names = draw.sample(list(listed), len(listed)) if draw else list(listed)
        nodes = [
            Node(names.index(name), name, kind, list(map(names.index, after)), time_us, attributes)
            for name, ((kind, time_us, attributes), *after) in listed.items()
        ]
        (folder / f"step.{rank}.et").write_bytes(encode_nodes(nodes))
    return folder


def test_a_ready_node_does_not_wait_behind_a_lower_id(tmp_path):
    nodes = {"r": [all_reduce(500)], "late": [kernel(100), "r"], "ready": [kernel(400)]}
    assert sim.run(write(tmp_path, nodes)).step_time_us == 600


def test_a_gpu_node_waits_only_for_the_host_nodes_that_it_depends_on(tmp_path):
    host = NodeType.COMP, 300, {"is_cpu_op": True}
    result = sim.run(write(tmp_path, {"h": [host], "a": [kernel(200)], "b": [kernel(50), "h"]}))
    assert (result.step_time_us, result.compute_us, result.host_wait_us) == (350, 250, 100)
    assert result.lower_bound_us == pytest.approx(250)


def gpipe(stage, stages, microbatches):
    nodes = {}
    for letter, time_us, source, target in (
        ("f", 100, stage - 1, stage + 1),
        ("b", 200, stage + 1, stage - 1),
    ):
        for n in range(microbatches):
            name = f"{letter}{n}"
            after = [f"{letter}{n - 1}"] if n else [f"f{microbatches - 1}"] * (letter == "b")
            if 0 <= source < stages:
                nodes[f"recv {name}"] = [recv(source, n)]
                after.append(f"recv {name}")
            nodes[name] = [kernel(time_us), *after]
            if 0 <= target < stages:
                nodes[f"send {name}"] = [send(target, n), name]
    return nodes


@pytest.mark.parametrize("seed", range(5))
def test_a_pipeline_takes_its_textbook_time_whatever_its_ids(tmp_path, seed):
    write(tmp_path, *(gpipe(stage, 4, 6) for stage in range(4)), draw=random.Random(seed))
    told = sim.explain(tmp_path).to_dict()
    assert told["step_time_us"] == (6 + 3) * 300 + 2 * 3 * 10
    assert told["lower_bound_us"] == pytest.approx(told["step_time_us"])
    assert told["critical_path"]["kinds_us"] == {"compute": 2700, "send": 60}
    assert told["idle_us"] > 900


def test_a_send_ends_without_its_recv_and_a_late_recv_takes_no_time(tmp_path):
    first = {"s": [send(1, time_us=300)], "k": [kernel(1000), "s"]}
    second = {"a": [kernel(900)], "r": [recv(0), "a"], "b": [kernel(100), "r"]}
    result = sim.run(write(tmp_path, first, second))
    assert [rank.end_us for rank in result.timeline.ranks] == [1300, 1000]
    slower = {"truth.rules": [{"when": {"op": "collective"}, "time": "2 ms"}]}
    assert [rank.end_us for rank in sim.run(tmp_path, slower).timeline.ranks] == [3000, 2100]


def test_collectives_meet_by_size_when_ranks_number_them_otherwise(tmp_path):
    small, large = [all_reduce(10, 1000)], [all_reduce(700, 1 << 28)]
    first = {"small": small, "large": large, "k": [kernel(5), "large"]}
    assert sim.run(write(tmp_path, first, {"large": large, "small": small})).comm_us == 710


def test_a_group_that_no_file_lists_is_the_ranks_that_use_it(tmp_path):
    ranks = [
        {"k": [kernel(100 * rank + 100)], "r": [all_reduce(50, pg_name=str(rank // 2 + 1)), "k"]}
        for rank in range(4)
    ]
    result = sim.run(write(tmp_path, *ranks))
    assert [rank.end_us for rank in result.timeline.ranks] == [250, 250, 450, 450]
    assert any("2 groups (1, 2)" in each for each in result.warnings)


def test_ranks_that_each_receive_first_do_deadlock(tmp_path):
    ranks = [{"r": [recv(1 - rank)], "s": [send(1 - rank), "r"]} for rank in range(2)]
    with pytest.raises(InputError, match='deadlock: rank 0 waits in "r", rank 1 waits in "r"'):
        sim.run(write(tmp_path, *ranks))


def test_a_recv_that_nothing_sends_to_is_refused(tmp_path):
    with pytest.raises(InputError, match='"r" of rank 1 has no time'):
        sim.run(write(tmp_path, {"k": [kernel(5)]}, {"r": [recv(0)]}))


@pytest.mark.parametrize("seed", range(25))
def test_any_graph_without_a_cycle_ends_and_keeps_its_dependencies(tmp_path, seed):
    draw, ranks = random.Random(seed), [{}, {}, {}]

    def add(rank, name, node):
        ranks[rank][name] = [
            node,
            *draw.sample(list(ranks[rank]), min(len(ranks[rank]), draw.randrange(3))),
        ]

    for number in range(40):
        source, target = draw.sample(range(3), 2)
        match draw.randrange(6):
            case 0:
                for rank in range(3):
                    add(rank, f"r{number}", all_reduce(0, (number + 1) << 18))
            case 1 | 2:
                add(source, f"s{number}", send(target, number, draw.choice([0, 30])))
                add(target, f"v{number}", recv(source, number))
            case _:
                add(source, f"k{number}", kernel(draw.randint(1, 200)))
    result = sim.run(write(tmp_path, *ranks, draw=draw), {"truth.network_efficiency": 0.3})
    assert result.lower_bound_us <= result.step_time_us
    for listed, rank in zip(ranks, result.timeline.ranks, strict=True):
        spans = {span.op.name.partition(".")[0]: span for span in rank.spans()}
        for name in (name for name in listed if name[0] == "k"):
            ends_us = [spans[other].end_us for other in listed[name][1:] if other[0] == "k"]
            assert spans[name].start_us >= max(ends_us, default=0)


def test_a_group_of_one_rank_waits_for_no_other(tmp_path):
    ranks = [{"k": [kernel(100)], "r": [all_reduce(0, pg_name=str(n)), "k"]} for n in (1, 2)]
    assert sim.run(write(tmp_path, *ranks)).step_time_us < 120


def told(result, text):
    return sum(text in each for each in result.warnings)


@pytest.mark.parametrize(("flops", "is_priced"), [(10**13, True), (10**6, False)])
def test_untimed_work_among_timed_nodes_is_priced_unless_tiny(tmp_path, flops, is_priced):
    gemm = NodeType.COMP, 0, {"num_ops": flops}
    result = sim.run(write(tmp_path, {"a": [kernel(100)], "gemm": [gemm, "a"]}))
    assert (result.step_time_us > 100) == told(result, 'cost model: "gemm"') == is_priced


def test_a_dependency_on_a_missing_id_is_told_once_for_all_ranks(tmp_path):
    for rank, name in enumerate("ab"):
        nodes = [Node(0, name, NodeType.COMP, [7], 500)]
        (tmp_path / f"step.{rank}.et").write_bytes(encode_nodes(nodes))
    assert told(sim.run(tmp_path), 'left out: "a", "b".') == 1


def test_an_unknown_kind_of_collective_is_not_priced(tmp_path):
    with pytest.raises(InputError, match="comm_type 77 is none of Chakra's"):
        sim.run(write(tmp_path, {"c": [all_reduce(0, comm_type=77)]}))
    assert told(sim.run(write(tmp_path, {"c": [all_reduce(50, comm_type=77)]})), "all-reduces")


@pytest.mark.parametrize(("comm_type", "is_told"), [(0, True), (9, False)])
def test_only_a_barrier_needs_neither_time_nor_size(tmp_path, comm_type, is_told):
    nodes = {"c": [(NodeType.COLLECTIVE, 0, {"comm_type": comm_type})]}
    assert told(sim.run(write(tmp_path, nodes, nodes)), "neither a time nor a size") == is_told


def test_of_sizes_that_ranks_disagree_on_the_largest_counts(tmp_path):
    small, large = ({"c": [all_reduce(0, size)]} for size in (1 << 20, 1 << 30))
    agreed_us = sim.run(write(tmp_path, large, large)).step_time_us
    for ranks in ((small, large), (large, small)):
        result = sim.run(write(tmp_path, *ranks))
        assert result.step_time_us == agreed_us
        assert told(result, '"c" (1.0 MiB to 1.0 GiB)')


def test_sync_says_that_it_leaves_ranks_that_send_as_they_are(tmp_path):
    ranks = [{"s": [send(1 - rank)], "r": [recv(1 - rank), "s"]} for rank in range(2)]
    assert told(sim.run(write(tmp_path, *ranks), {"scheduler": "sync"}), "could deadlock")
