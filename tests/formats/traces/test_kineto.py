import gzip
import json
import random

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.graph import Collective, Kind
from tests.formats.traces.cuda import MAIN, NCCL, Cuda, ddp, fsdp
from tests.shared import shared


def collectives(graph):
    ops = graph.entry.ops
    return [op.work for op in ops if op.kind is Kind.START and isinstance(op.work, Collective)]


def every_collective_takes(time_us):
    return {"truth.rules": [{"when": {"op": "collective"}, "time": f"{time_us} us"}]}


def span_us(*paths):
    events = [
        e for path in paths for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    ]
    ops = [e for e in events if e.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset")]
    return max(e["ts"] + e["dur"] for e in ops) - min(e["ts"] for e in ops)


@pytest.mark.parametrize(
    ("name", "cluster"),
    [
        ("kineto_ddp_2xa100_rank0.json.gz", "1 × 2 a100-sxm-40"),
        ("kineto_deepseek_v3_ep64_h800_rank0.json.gz", "8 × 8 h800"),
        ("kineto_dlrm_8xv100/rank3.json.gz", "1 × 8 v100-sxm-32"),
        ("kineto_dlrm_8xv100", "1 × 8 v100-sxm-32"),
    ],
)
def test_a_real_trace_replays_its_span_on_its_own_cluster(name, cluster):
    path = shared(f"data/measured/traces/{name}")
    result = sim.run(path, {"workload.step": "all"})
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    assert result.step_time_us == pytest.approx(span_us(*files), rel=0.001)
    assert str(result.timeline.cluster) == cluster


def test_an_old_trace_gives_kinds_and_sizes_on_its_ranges():
    found = collectives(
        sim.load_graph(shared("data/measured/traces/kineto_dlrm_8xv100/rank0.json.gz"))
    )
    assert [each.kind for each in found].count("all-to-all") == 5
    assert [w.buffer_bytes for w in found if w.kind == "all-reduce"] == [1576964, 448, 907840]


@pytest.mark.parametrize("details", [False, True])
@pytest.mark.parametrize("program", [ddp, fsdp])
@pytest.mark.parametrize("slowdown", [0.25, 1, 2, 4, 10])
def test_a_what_if_gives_what_the_program_would_have_taken(tmp_path, program, slowdown, details):
    path = program(Cuda(details=details)).write(tmp_path)
    result = sim.run(path, every_collective_takes(400 * slowdown))
    assert result.step_time_us == pytest.approx(program(Cuda(slowdown=slowdown)).span_us, rel=0.005)


def test_recorded_waits_win_over_the_guess_of_oldest_first(tmp_path):
    def program(cuda):
        cuda.kernel(100)
        cuda.collective(400)
        newest = cuda.collective(400)
        cuda.kernel(1000)
        cuda.wait(newest)
        cuda.kernel(5000)
        return cuda

    result = sim.run(program(Cuda(details=True)).write(tmp_path), every_collective_takes(2000))
    assert result.step_time_us == pytest.approx(program(Cuda(slowdown=5)).span_us, rel=0.005)


def test_a_slow_host_hides_a_slower_collective(tmp_path):
    cuda = Cuda()
    cuda.kernel(100)
    done = cuda.collective(400)
    cuda.think(5000)
    cuda.wait(done)
    cuda.kernel(100)
    path = cuda.write(tmp_path)
    assert sim.run(path, every_collective_takes(4000)).step_time_us == pytest.approx(cuda.span_us)
    assert sim.run(path, every_collective_takes(9000)).step_time_us == pytest.approx(9200, abs=5)


def test_a_copy_beside_a_long_kernel_does_not_wait_for_it(tmp_path):
    cuda = Cuda()
    cuda.kernel(3000)
    cuda.think(500)
    cuda.kernel(2800, stream=9)
    assert sim.run(cuda.write(tmp_path)).step_time_us == pytest.approx(cuda.span_us)


@pytest.mark.parametrize("seed", range(40))
def test_any_program_replays_its_span(tmp_path, seed):
    draw, cuda, events = random.Random(seed), Cuda(details=seed % 2), []
    cuda.kernel(50)
    for _ in range(120):
        stream, time_us = draw.choice([MAIN, MAIN, MAIN, 9, 11]), 10 ** draw.uniform(0.3, 3)
        match draw.randrange(12):
            case 0:
                events.append(cuda.collective(time_us))
            case 1:
                events.append(cuda.record(stream))
            case 2 | 3 if events:
                cuda.wait(draw.choice(events[-3:]), stream)
            case 4:
                cuda.think(time_us)
            case 5 if seed % 3:
                cuda.sync(draw.choice([stream, NCCL]))
            case _:
                cuda.kernel(time_us, stream)
    assert sim.run(cuda.write(tmp_path)).step_time_us == pytest.approx(cuda.span_us, abs=4)


def test_a_collective_keeps_its_size_and_a_group_stands_for_its_like(tmp_path):
    cuda = Cuda(rank=9, world=16)
    cuda.kernel(10)
    cuda.collective(50, "_allgather_base", 1000, **{"Process Group Ranks": "[1, 9]"})
    cuda.collective(50, "reduce_scatter", 1000, **{"Group size": 8, "dtype": "BFloat16"})
    cuda.collective(50, "send", 10, **{"Process Group Ranks": "[1, 9]", "Dst Rank": 0})
    gather, scatter, send = collectives(sim.load_graph(cuda.write(tmp_path)))
    assert (gather.buffer_bytes, gather.groups.members[:2]) == (8000, ((0, 8), (1, 9)))
    assert (scatter.kind, scatter.buffer_bytes, scatter.group_size) == ("reduce-scatter", 2000, 8)
    assert send.groups.members == ((9, 1),)


def two_ranks(folder, skew_us=0.0, second_collectives=1):
    """Rank 1 computes for 2 ms longer, so rank 0's all-reduce is mostly a wait."""
    for rank, compute_us in enumerate([1000, 3000]):
        cuda = Cuda(rank, start_us=1000 + rank * skew_us)
        cuda.kernel(compute_us)
        end_us = 4500 + rank * skew_us
        for _ in range(second_collectives if rank else 1):
            cuda.wait(cuda.collective(lambda start_us, end_us=end_us: max(end_us - start_us, 1)))
        cuda.kernel(100)
        cuda.write(folder)
    return folder


@pytest.mark.parametrize("skew_us", [0, 7e6])
def test_ranks_wait_for_each_other_whatever_their_clocks_say(tmp_path, skew_us):
    folder = two_ranks(tmp_path, skew_us)
    assert sim.run(folder).step_time_us == pytest.approx(3593, abs=2)
    assert sim.run(folder).comm_us == pytest.approx(492, abs=2)
    slow_first = sim.run(folder, {"execution.stragglers": {0: 2}}).step_time_us
    assert slow_first == pytest.approx(3693, abs=3)


def test_collectives_that_match_no_other_ranks_are_kept_and_named(tmp_path):
    result = sim.run(two_ranks(tmp_path, second_collectives=2))
    assert any("3 collectives" in w and "not be matched" in w for w in result.warnings)
    assert result.step_time_us == pytest.approx(3595, abs=3)


def test_a_folder_with_some_ranks_replays_the_first(tmp_path):
    for rank in (2, 5):
        span = ddp(Cuda(rank, world=16)).span_us
        ddp(Cuda(rank, world=16)).write(tmp_path)
    result = sim.run(tmp_path)
    assert result.step_time_us == pytest.approx(span)
    assert any("Only 2 of 16 ranks" in warning for warning in result.warnings)


def test_two_traces_of_one_rank_are_refused(tmp_path):
    path = ddp(Cuda()).write(tmp_path)
    (tmp_path / "again.json").write_bytes(path.read_bytes())
    with pytest.raises(InputError, match="both of rank 0"):
        sim.run(tmp_path)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"traceEvents": []}', "no GPU ops"),
        ('[{"ph": "X", "cat": "cpu_op", "name": "aten::add", "ts": 1, "dur": 2}]', "no GPU ops"),
        ('[{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": 0}]', "take no time"),
        ('{"traceEvents": [\n{"ph": "X", "cat": "ker', ":2: not valid JSON"),
        ('{"traceEvents": [{"ph": "X", "args": {"hlo_op": "fusion"}}]}', "xplane.pb"),
        ('{"schema": "1.0.1", "nodes": [{"id": 1}]}', "chakra_trace_link"),
    ],
)
def test_a_trace_without_a_step_is_an_error(tmp_path, text, problem):
    (tmp_path / "trace.json").write_text(text)
    with pytest.raises(InputError, match=problem):
        sim.run(tmp_path / "trace.json")


@pytest.mark.parametrize("name", ["pytorch_et_dlrm_rank0", "pytorch_et_resnet_2gpu"])
def test_an_execution_trace_is_told_how_to_get_times(name):
    with pytest.raises(InputError, match="export_chrome_trace"):
        sim.run(shared(f"data/measured/traces/{name}.json.gz"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_trace_reads_however_it_was_saved_or_named(tmp_path, encoding):
    cuda = ddp(Cuda())
    text = json.dumps(cuda.document(), indent=1, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "step.txt").write_bytes(gzip.compress(text.encode(encoding)))
    assert sim.run(tmp_path / "step.txt").step_time_us == pytest.approx(cuda.span_us)


@pytest.mark.parametrize(
    "fault",
    [
        '"Process Group Description": , "Process Group Ranks": "[]"',
        '"Process Group Description": default_pg',
        '"memory bandwidth (GB/s)": inf, "blocks per SM": -nan, "est. occupancy %": N/A',
        r'"kernel_file": "C:\Users\me\kernel.py"',
    ],
)
@pytest.mark.parametrize("indent", [None, 1])
def test_json_that_pytorch_gets_wrong_is_mended(tmp_path, fault, indent):
    cuda = ddp(Cuda())
    document = cuda.document() | {"traceName": "WINDOWS"}
    text = json.dumps(document, indent=indent).replace('"correlation"', f'{fault}, "correlation"')
    (tmp_path / "step.json").write_text(text.replace("WINDOWS", r"C:\logs\step.json"))
    result, sound = sim.run(tmp_path / "step.json"), sim.run(cuda.write(tmp_path))
    assert (result.step_time_us, result.comm_us) == (sound.step_time_us, sound.comm_us)
    assert result.warnings == sound.warnings


@pytest.mark.parametrize(("category", "is_told"), [("python_function", False), ("kernel", True)])
@pytest.mark.parametrize("place", [0, 5, 10_000])
def test_an_event_past_mending_is_left_out_alone(tmp_path, category, is_told, place):
    cuda = ddp(Cuda())
    document = cuda.document()
    document["traceEvents"] = list(cuda.events)
    document["traceEvents"].insert(place, {"ph": "X", "cat": category, "name": "QUOTES"})
    text = json.dumps(document).replace("QUOTES", 'Tuning("test", "IMPL")\n(1): <module>')
    (tmp_path / "step.json").write_text(text)
    result = sim.run(tmp_path / "step.json")
    assert result.step_time_us == pytest.approx(cuda.span_us)
    assert any("could not be mended: 1 event" in each for each in result.warnings) == is_told


def test_a_gpu_op_of_an_unknown_category_is_named(tmp_path):
    cuda = ddp(Cuda())
    cuda.event("gpu_graph", "k", 1000, 50, MAIN, stream=MAIN, correlation=999)
    assert any("(gpu_graph): 1 GPU op" in each for each in sim.run(cuda.write(tmp_path)).warnings)


def test_a_trace_cut_anywhere_is_refused(tmp_path):
    text = json.dumps(ddp(Cuda()).document())
    for length in range(text.index('"ph"'), len(text), 97):
        (tmp_path / "step.json").write_text(text[:length])
        with pytest.raises(InputError, match="not valid JSON"):
            sim.load_graph(tmp_path / "step.json")


def test_a_very_long_event_is_read(tmp_path):
    cuda = ddp(Cuda())
    cuda.kernel(700, dims=[[1024, 1024]] * 5000)
    assert sim.run(cuda.write(tmp_path)).step_time_us == pytest.approx(cuda.span_us)


def test_two_recordings_of_one_gpu_are_not_two_ranks(tmp_path):
    cuda = Cuda()
    cuda.kernel(100)
    for stamp in (1700000000, 1700000100):
        (tmp_path / f"host_12.{stamp}.pt.trace.json").write_text(json.dumps(cuda.events))
    with pytest.raises(InputError, match="not the ranks of one job"):
        sim.run(tmp_path)


def test_an_all_reduce_that_bypasses_nccl_is_communication(tmp_path):
    cuda = Cuda()
    cuda.kernel(100)
    cuda.kernel(30, name="void vllm::cross_device_reduce_1stage<__nv_bfloat16, 2>(RankData*)")
    assert sim.run(cuda.write(tmp_path)).comm_us == pytest.approx(30, abs=1)


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("void deep_ep::legacy::internode_ll::dispatch<true, 7168>(void*)", "all-to-all"),
        ("void deep_ep::elastic::hybrid_dispatch_impl<true>(void*)", "all-to-all"),
        ("void hybrid_ep::combine_kernel<8>(hybrid_ep::combine_kernel_param_t)", "all-to-all"),
        ("void userbuffers_fp16_sum_inplace_gpu_mc_rs<8>(int)", "reduce-scatter"),
        ("ncclSymkDevKernel_AllGather_STMC(ncclSymkDevWorkArgs4K)", "all-gather"),
        ("void deep_ep::intranode::cached_notify_combine<8>(void**)", "signal"),
        ("void deep_ep::elastic::dispatch_copy_epilogue_impl<true>(void*)", None),
        ("void permute(hybrid_ep::dispatch_kernel_param_t<int>)", None),
        ("triton_poi_fused_add_one_shot_all_reduce_3", None),
    ],
)
def test_kernels_that_communicate_are_known_by_name(tmp_path, name, kind):
    cuda = Cuda()
    cuda.kernel(30, name=name)
    path = cuda.write(tmp_path)
    assert sim.run(path).comm_us == (30 if kind else 0)
    assert [w.kind for w in collectives(sim.load_graph(path))] == [kind] * (
        kind not in (None, "signal")
    )


@pytest.mark.parametrize(
    ("kernel", "args", "around", "kind"),
    [
        ("own_kernel", {"Collective name": "_allgather_base"}, "", "all-gather"),
        ("own_kernel", {}, "nccl:reduce_scatter", "reduce-scatter"),
        ("own_kernel", {}, "symm_mem::all_to_all_vdev", "all-to-all"),
        ("own_kernel", {}, "vllm::all_reduce", "all-reduce"),
        ("own_kernel", {}, "fsdp::all_gather_copy_in", None),
        ("own_kernel", {}, "symm_mem::fused_all_gather_matmul", None),
        ("own_kernel", {"Collective name": "allreduce", "Group size": 1}, "", None),
        ("void at::native::elementwise_kernel<128>(int)", {}, "nccl:all_gather", None),
    ],
)
def test_a_kernel_of_any_name_is_known_by_what_is_recorded_of_it(
    tmp_path, kernel, args, around, kind
):
    cuda = Cuda()
    cuda.event("cpu_op", around, cuda.host_us - 1, 10)
    cuda.kernel(30, name=kernel, **args)
    assert [w.kind for w in collectives(sim.load_graph(cuda.write(tmp_path)))] == [kind] * bool(
        kind
    )


def test_a_linked_execution_trace_is_told_to_be_converted(tmp_path):
    linked = {"schema": "1.1.0-chakra.0.0.4", "nodes": [{"id": 1, "ph": "X", "cat": "kernel"}]}
    (tmp_path / "linked.json").write_text(json.dumps(linked))
    with pytest.raises(InputError, match="chakra_converter"):
        sim.run(tmp_path / "linked.json")
