"""A trace's parts equal plain sums over its ops' intervals, however its waits were inferred."""

import gzip
import json
import os
import random
import re
from typing import NamedTuple

import numpy as np
import pytest

import simulator as sim
from simulator.formats.traces.chakra_nodes import Node, NodeType, encode_nodes
from simulator.formats.traces.jax_profile import read_jax_profile
from tests.cli.helpers import lhsim
from tests.formats.traces.cuda import Cuda, ddp
from tests.formats.traces.xplane import xplane
from tests.shared import SHARED, shared

NCCL, COPY = "ncclDevKernel_AllReduce_Sum_f32_RING_LL", "Memcpy HtoD (Pinned -> Device)"
COMMUNICATES = re.compile(r"^nccl|internode::|^(all-|reduce-scatter|collective-)")


class Ran(NamedTuple):
    name: str
    stream: int
    start_us: float
    time_us: float


def plain_sums(ops):
    """Compute, communication, exposed communication, copies and idle time."""
    edges = np.unique([[op.start_us, op.start_us + op.time_us] for op in ops])

    def covered(chosen):
        depth = np.zeros(len(edges))
        np.add.at(depth, np.searchsorted(edges, [op.start_us for op in chosen]), 1)
        np.add.at(depth, np.searchsorted(edges, [op.start_us + op.time_us for op in chosen]), -1)
        return np.cumsum(depth)[:-1] > 0

    kernels = [op for op in ops if not op.name.startswith(("Memcpy", "Memset"))]
    comm = covered([op for op in kernels if COMMUNICATES.search(op.name)])
    compute = covered([op for op in kernels if not COMMUNICATES.search(op.name)])
    busy = covered(ops)
    masks = compute, comm, comm & ~compute, busy & ~compute & ~comm, ~busy
    return [np.diff(edges)[mask].sum() for mask in masks]


def parts(totals):
    idle_us = totals.idle_us + totals.host_us
    return [totals.compute_us, totals.comm_us, totals.exposed_comm_us, totals.copy_us, idle_us]


def check(path, ops, within_us=1e-6):
    result, expected = sim.run(path, {"workload.step": "all"}), plain_sums(ops)
    assert parts(result.timeline.totals) == pytest.approx(expected, abs=within_us)
    assert result.lower_bound_us <= result.step_time_us - expected[-1] + within_us
    return result


def any_ops(draw):
    """On a grid of 5 µs, since times under 2 µs apart count as the same."""
    ops = []
    for stream in range(7, 7 + draw.randint(1, 5)):
        names, time_us = draw.choice([["gemm"], [NCCL], [COPY], ["add", "add", NCCL, COPY]]), 10_000
        for _ in range(draw.randint(1, 12)):
            time_us += 5 * draw.choice([0, 0, 1, 3, draw.randrange(30), draw.randrange(400)])
            ops.append(Ran(draw.choice(names), stream, time_us, 5 * draw.randint(1, 200)))
            time_us += ops[-1].time_us
    return sorted(ops, key=lambda op: op.start_us)


def as_kineto(ops, draw, path):
    cuda, launched, previous = Cuda(), draw.choice([0, 0.7, 1, 1]), {}
    for op in ops:
        lead_us = 5 * draw.choice([1, 4, 15, draw.randrange(1500)])
        cuda.host_us = previous[op.stream] = max(op.start_us - lead_us, previous.get(op.stream, 0))
        number = (
            cuda.call("cudaLaunchKernel") if draw.random() < launched else draw.randrange(999, 9999)
        )
        if draw.random() < 0.3:
            name = draw.choice(["StreamWaitEvent", "StreamSynchronize", "DeviceSynchronize"])
            cuda.call("cuda" + name, cuda.host_us + 5 * draw.randrange(300))
        category = "gpu_memcpy" if op.name == COPY else "kernel"
        cuda.event(category, op.name, *op[2:], op.stream, stream=op.stream, correlation=number)
    return cuda.write(path)


def as_xplane(ops, draw, path):
    events = [(op.stream, op.name, f"op.{n}", *op[2:]) for n, op in enumerate(ops)]
    (path / "host.xplane.pb").write_bytes(xplane(events))
    return path / "host.xplane.pb"


@pytest.mark.parametrize("written", [as_kineto, as_xplane])
def test_any_trace(tmp_path, written):
    for seed in range(int(os.environ.get("LHSIM_EXAMPLES", "40"))):
        draw = random.Random(seed)
        ops = any_ops(draw)
        result = check(written(ops, draw, tmp_path), ops)
        if seed % 4 == 0:
            told = sim.explain(result).to_dict()
            for key in ("compute_us", "exposed_comm_us", "copy_us", "idle_us", "host_wait_us"):
                assert sum(each[key] for each in told["layers"]) == pytest.approx(told[key])
            on_path_us = sum(told["critical_path"]["kinds_us"].values())
            assert on_path_us == pytest.approx(result.step_time_us)


def test_any_chakra_trace_with_start_times(tmp_path):
    for seed in range(20):
        ops = [op for op in any_ops(random.Random(seed)) if op.name != COPY]
        kinds = [NodeType.COLLECTIVE if op.name == NCCL else NodeType.COMP for op in ops]
        nodes = [
            Node(n, op.name, kind, [], op.time_us, {"stream": op.stream}, start_us=op.start_us)
            for n, (op, kind) in enumerate(zip(ops, kinds, strict=True))
        ]
        if len(nodes) > 2:
            (tmp_path / "step.et").write_bytes(encode_nodes(nodes))
            check(tmp_path / "step.et", ops)


def in_kineto(path):
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    ops = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    return [Ran(e["name"], e["tid"], e["ts"], e["dur"]) for e in ops]


def real(*patterns):
    """Large traces take a second or more each, and so wait for a longer run."""
    found = [path for pattern in patterns for path in sorted(SHARED.glob(pattern))]
    if "LHSIM_EXAMPLES" not in os.environ:
        found = [p for p in found if p.stat().st_size < (800_000 if ".json" in p.name else 40_000)]
    return [str(path.relative_to(SHARED)) for path in found] or patterns[:1]


@pytest.mark.parametrize("name", real("data/measured/traces/kineto*.gz", "data/gpu/torch/*/*.gz"))
def test_a_real_pytorch_trace(name):
    check(shared(name), in_kineto(shared(name)), within_us=5)


def test_each_rank_of_a_real_job_keeps_its_own_sums():
    folder = shared("data/measured/traces/kineto_dlrm_8xv100")
    timeline = sim.run(folder).timeline
    for rank in timeline.ranks:
        expected = plain_sums(in_kineto(folder / f"rank{rank.rank}.json.gz"))
        assert parts(rank.totals(timeline.step_time_us))[:4] == pytest.approx(expected[:4], abs=5)


@pytest.mark.parametrize("name", real("data/measured/traces/*.pb.gz", "data/gpu/*/*.xplane*"))
def test_a_real_jax_profile(name):
    events = max(read_jax_profile(shared(name)).gpus, key=lambda its: sum(e.time_us for e in its))
    ops = [Ran(e.kernel, 0, e.start_us, e.time_us) for e in events]
    check(shared(name), ops, within_us=2e-4 * (ops[-1].start_us - ops[0].start_us))


def test_a_second_stream_of_one_gpu_computes(tmp_path):
    cuda = Cuda(world=1)
    cuda.kernel(3000)
    cuda.kernel(5000, stream=9)
    cuda.kernel(100, stream=9)
    cuda.think(9000)
    cuda.kernel(3000)
    told = sim.explain(cuda.write(tmp_path)).to_dict()
    assert (told["comm_us"], told["collectives"], told["compute_us"]) == (0, [], 8106)
    assert sum(each["compute_us"] for each in told["kernels"]) == 8106


def test_communication_beside_a_late_host_is_exposed_and_said_to_be(tmp_path):
    cuda = Cuda()
    cuda.kernel(100)
    cuda.collective(400)
    cuda.think(5000)
    cuda.kernel(100)
    told = sim.explain(cuda.write(tmp_path)).to_dict()
    assert told["reasons_us"] == {"the host is late": 400}
    assert [each["change"] for each in told["what_if"]] == ["infinite bandwidth"]


def test_a_stored_trace_keeps_its_parts(tmp_path):
    from simulator.formats.graph_file.write import write_graph

    draw = random.Random(5)
    path = as_kineto(any_ops(draw), draw, tmp_path)
    write_graph(sim.load_graph(path), tmp_path / "graph.json")
    assert sim.run(tmp_path / "graph.json").timeline.totals == sim.run(path).timeline.totals


@pytest.mark.parametrize("most_spans", [10_000, 6])
def test_the_drawn_lane_shows_the_same_parts(tmp_path, monkeypatch, most_spans):
    from simulator.views.drawing import charts, tracks

    monkeypatch.setattr(tracks, "MOST_SPANS", most_spans)
    result = sim.run(ddp(Cuda(slowdown=5)).write(tmp_path))
    lane = tracks.make_track("", result.timeline, charts.TimeUnit("µs", 1.0)).lanes[0]
    drawn_us = np.bincount(lane.parts, np.subtract(lane.ends, lane.starts))
    expected = {charts.COMPUTE: result.compute_us, charts.EXPOSED: result.exposed_comm_us}
    for part, time_us in (expected | {charts.HOST: result.host_wait_us}).items():
        assert drawn_us[charts.PARTS.index(part)] == pytest.approx(time_us, abs=2)
    assert "otherwise idle" in lhsim("run", tmp_path / "rank0.json").out
