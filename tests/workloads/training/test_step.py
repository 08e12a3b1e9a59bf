import itertools
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.execution.engine import execute
from simulator.graph import Attention, Collective, Matmul, Software
from simulator.scenario.stages import Stages
from simulator.workloads.training.figures import model_flops
from simulator.workloads.training.frameworks import framework_names
from simulator.workloads.training.recompute import POLICIES
from simulator.workloads.training.workload import spread_layers
from tests.shared import shared

SMALL = {"name": "llama-3.1-8b", "layers": 8}


def scenario(cluster=None, **workload):
    return sim.Scenario(workload={"model": SMALL} | workload, cluster=cluster)


def run(cluster=None, **workload):
    return sim.run(scenario(cluster, **workload))


def totals(graph):
    """FLOPs by kind of kernel and bytes by kind of collective, over all GPUs."""
    found = Counter()
    for program in graph.programs:
        for name, runs in graph.executions(program).items():
            for op in graph.computations[name].ops:
                times = runs * len(program.ranks) * op.does_work
                if isinstance(op.work, Collective):
                    found[str(op.work.kind)] += times * op.work.buffer_bytes
                elif isinstance(op.work, Matmul | Attention):
                    found[type(op.work).__name__] += times * op.work.flops
    return found


def totals_of(**workload):
    return totals(Stages().job(scenario(**workload)).graph)


def test_a_model_alone_runs_and_fills_a_node():
    result = sim.run({"workload": {"model": "llama-3.1-8b"}}).to_dict()
    assert result["parallel"]["fsdp"] == 8
    assert result["fits"]
    assert result["tokens_per_s"] == pytest.approx(8 * 4096 / result["step_time_us"] * 1e6)
    assert result["mfu"] == pytest.approx(result["model_tflops_per_gpu"] / 989)
    assert result["days"] == pytest.approx(1e12 / result["tokens_per_s"] / 86400)
    low, high = result["step_time_range_us"]
    assert low < result["step_time_us"] < high


def test_generated_mixtral_agrees_with_the_compiled_benchmark():
    module = "data/hlo/compiled/mixtral_8x7b_bf16_2x8/h100_sxm.lhs_sol.scheduled.hlo.gz"
    real = totals(sim.load_graph(shared(module)))
    ours = totals_of(model="mixtral-8x7b", parallel={"fsdp": 2, "ep": 8}, recompute="full")
    assert real["Matmul"] == pytest.approx(16 * 471.6e12, rel=1e-3)
    assert ours["Matmul"] == pytest.approx(real["Matmul"], rel=0.02)
    for kind in ("Attention", "all-gather", "all-to-all"):
        assert ours[kind] == pytest.approx(real[kind], rel=0.02)
    # XLA reduces the experts' gradients by an all-reduce and a slice, not by a reduce-scatter.
    assert ours["reduce-scatter"] == pytest.approx(
        real["reduce-scatter"] + real["all-reduce"], rel=0.02
    )


def test_generated_mixtral_hides_its_transfers_as_well_as_the_compiled_loop_does():
    real = sim.run("moe_scan_ep_in_node_2x8")
    ours = run(model="mixtral-8x7b", parallel={"fsdp": 2, "ep": 8}, recompute="full")
    assert ours.exposed_comm_us == pytest.approx(real.exposed_comm_us, rel=0.3)


@pytest.mark.parametrize("model", [SMALL, {"name": "deepseek-v3", "layers": 5}])
@pytest.mark.parametrize(
    "parallel", [{"dp": 2}, {"tp": 2, "pp": 2, "dp": 1}, {"cp": 4, "fsdp": 2, "tp": 2}]
)
def test_no_plan_changes_the_flops_of_a_step(model, parallel):
    chosen = scenario(model=model, framework="megatron", parallel=parallel, global_batch=4)
    job = Stages().job(chosen)
    found = totals(job.graph)
    # The backward kernel computes five products, of which MFU counts four.
    counted = found["Matmul"] + found["Attention"] * 3 / 3.5
    expected = model_flops(chosen.settings.workload.job(job.cluster))
    assert counted == pytest.approx(expected, rel=0.005)


@pytest.mark.parametrize(
    ("stage", "gathered", "scattered", "summed"), [(0, 0, 0, 1), (1, 1, 1, 0), (2, 1, 3, 0)]
)
@pytest.mark.parametrize("overlap", [True, False])
def test_each_zero_stage_moves_the_weights_as_often_as_it_must(
    stage, gathered, scattered, summed, overlap
):
    keys = {"framework": "megatron", "gradients": "bf16", "parallel": {"dp": 4}, "global_batch": 12}
    found = totals_of(**keys, zero_stage=stage, overlap=overlap)
    weights = 4 * 2 * scenario().settings.workload.model.parameters
    moved = [found[kind] / weights for kind in ("all-gather", "reduce-scatter", "all-reduce")]
    assert moved == pytest.approx([gathered, scattered, summed], abs=1e-3)


def test_recomputation_trades_memory_for_time():
    names = ("none", "minimal", "save_dot_except_mlp", "full")
    results = [run(recompute=name, micro_batch=4) for name in names]
    for less, more in itertools.pairwise(results):
        assert less.step_time_us < more.step_time_us
        assert less.peak_memory_bytes > more.peak_memory_bytes


def test_interleaving_shrinks_the_bubble_and_gpipe_holds_every_microbatch():
    plain, interleaved, gpipe = (
        run(
            model={"name": "llama-3.1-8b", "layers": 16, "vocab": 1024},
            framework="megatron",
            parallel={"pp": 4, "dp": 1},
            global_batch=8,
            pipeline=pipeline,
        )
        for pipeline in ({}, {"interleave": 2}, "gpipe")
    )
    assert plain.idle_us / plain.compute_us == pytest.approx(3 / 8, rel=0.15)
    assert interleaved.idle_us / interleaved.compute_us == pytest.approx(3 / 16, rel=0.2)

    def held(result):
        return {each.name: each.size_bytes for each in result.memory.live_at_peak}["activations"]

    assert held(gpipe) == pytest.approx(2 * held(plain), rel=0.02)


@pytest.mark.parametrize("axis", ["tp", "dp"])
def test_overlap_hides_communication(axis):
    plan = {"framework": "megatron", "parallel": {"dp": 2, "tp": 4}, "micro_batch": 4}
    on, off = (run(**plan, overlap={axis: flag}) for flag in (True, False))
    assert on.exposed_comm_us < off.exposed_comm_us
    assert on.step_time_us < off.step_time_us


def test_uneven_routing_and_padding_lengthen_the_step():
    plan = {"model": {"name": "mixtral-8x7b", "layers": 2}, "parallel": {"ep": 8}}
    even = run(**plan, framework="megatron").step_time_us
    assert run(**plan, framework="megatron", moe={"imbalance": 1.5}).step_time_us > 1.1 * even
    assert run(**plan, moe={"capacity_factor": 2}).compute_us > 1.3 * run(**plan).compute_us


def test_the_ends_of_an_uneven_pipeline_get_fewer_layers():
    assert spread_layers(126, 16) == (7, *[8] * 14, 7)
    assert spread_layers(126, 128) == (0, *[1] * 126, 0)


@pytest.mark.parametrize("framework", ["pax", "megatron"])
def test_a_graph_holds_plain_work_and_only_hardware_adds_to_it(framework, tmp_path):
    result = run(framework=framework, parallel={"tp": 2, "dp": 2})
    graph, cluster = result.timeline.schedule.graph, result.timeline.cluster
    assert all(op.slowdown == 1 and op.host_us is None for op in graph.ops())
    norm = next(op for op in graph.ops() if op.label == "mlp.norm")
    assert norm.work.read_bytes == norm.work.written_bytes == norm.shape.size_bytes

    def step_us(graph, truth):
        return sim.simulate(
            sim.schedule(graph, cluster, "xla", "as-given"), cluster, truth
        ).step_time_us

    bare = replace(graph, software=Software())
    assert step_us(graph, "ring") == step_us(bare, "ring")
    assert step_us(graph, "hardware") > 1.05 * step_us(bare, "hardware")
    sim.write_graph(graph, tmp_path / "step.json")
    assert step_us(sim.load_graph(tmp_path / "step.json"), "hardware") == step_us(graph, "hardware")


@st.composite
def plans(draw):
    def one(*choices):
        return draw(st.sampled_from(choices))

    experts = one(0, 4)
    parallel = {axis: one(1, 2) for axis in ("dp", "fsdp", "cp", "tp")}
    parallel |= {"pp": one(1, 2, 3), "ep": one(1, 2) if experts else 1}
    if one(False, True):
        parallel["order"] = draw(st.permutations(list(parallel)))
    model = {"layers": one(7, 9), "hidden": 512, "heads": 8, "experts": experts}
    model |= {"dense_layers": 1, "tied_embeddings": one(False, True), "gated_mlp": one(False, True)}
    model |= {"sliding_window": one(None, 100), "sliding_share": 0.5, "kv_lora_rank": one(0, 64)}
    return {
        "model": model,
        "parallel": parallel,
        "seq_len": 512,
        "global_batch": parallel["dp"] * parallel["fsdp"] * parallel["ep"] * one(1, 2, 5, 7),
        "framework": one(*framework_names()),
        "software_year": one(2026, 2021),
        "precision": one("bf16", "fp8"),
        "recompute": one("selective", *POLICIES),
        "zero_stage": one(None, 0, 1, 2, 3),
        "overlap": one(None, True, False),
        "sequence_parallel": one(None, True, False),
        "context_parallel": one(None, "ring", "all-gather", "all-to-all"),
        "pipeline": {"schedule": one("1f1b", "gpipe"), "interleave": one(1, 2, 3)},
        "moe": {"split_by_tp": one(None, True, False)},
    }


@given(plans())
def test_any_valid_mix_runs_above_its_bounds(workload):
    gpus = sim.Scenario(workload=workload).settings.workload.parallel.devices
    cluster = {"nodes": gpus // 2, "gpus_per_node": 2} if gpus % 2 == 0 else None
    chosen = sim.Scenario(workload=workload, cluster=cluster, estimator="hardware")
    result, training = sim.run(chosen), chosen.settings.workload
    cluster = result.timeline.cluster
    assert result.lower_bound_us <= result.step_time_us
    assert 0 < training.memory_bound_bytes(cluster) <= result.peak_memory_bytes
    moved = totals(result.timeline.schedule.graph)
    assert moved["send"] == moved["recv"]


@pytest.mark.parametrize("framework", ["megatron", "xla"])
def test_a_folded_pipeline_equals_the_unfolded_and_can_be_rescheduled(framework):
    chosen = scenario(
        model={"name": "mixtral-8x7b", "layers": 4},
        framework=framework,
        parallel={"pp": 2, "ep": 2, "tp": 2},
        pipeline={"interleave": 2},
        global_batch=6,
    )
    line = sim.run(chosen).timeline
    unfolded = execute(line.schedule, line.cluster, line.prices, shortcuts=False)
    assert unfolded.step_time_us == pytest.approx(line.step_time_us, rel=1e-9)
    without, hidden = (sim.run(chosen.with_overrides({"scheduler": s})) for s in ("sync", "lhs"))
    assert hidden.step_time_us < without.step_time_us


@pytest.mark.parametrize(
    ("workload", "message"),
    [
        ({"parallel": {"dp": 3, "tp": 2}}, "needs 6 GPUs, but the cluster has 16"),
        ({"parallel": {"tp": 3}}, "needs 3 GPUs, but the cluster has 16"),
        ({"global_batch": 24}, "24 sequences do not split over 16 data ranks.*16 or 32"),
        ({"parallel": {"ep": 2}}, "has no experts"),
        ({"model": "mixtral-8x7b", "parallel": {"ep": 16}}, "8 experts do not split over ep 16"),
        ({"model": "gpt-3-125m", "parallel": {"tp": 8}}, "12 attention heads do not split"),
        ({"parallel": {"pp": 2}, "pipeline": {"layers": [4, 5]}}, "add up to 8.*add up to 9"),
        ({"global_batch": 2**40}, "counts sequences and not tokens"),
        ({"recompute": "ful"}, 'Did you mean "full"'),
        ({"framework": "megatorn"}, 'Did you mean "megatron"'),
    ],
)
def test_an_impossible_plan_is_refused_with_its_numbers(workload, message):
    with pytest.raises(sim.InputError, match=message):
        run({"nodes": 2}, **workload)


def test_a_job_unlike_any_measured_is_flagged():
    def is_flagged(**workload):
        return any("outside the measured runs" in each for each in run(**workload).warnings)

    assert not is_flagged()
    assert is_flagged(seq_len=2**20)
    assert is_flagged(cluster={"gpu": "l40s"})


def test_each_json_key_is_an_attribute_of_the_result():
    result = sim.run({"workload": {"model": "llama-3.1-8b"}})
    assert {key: getattr(result, key) for key in result.to_dict()} == result.to_dict()
    assert "mfu" in result.to_dict() and not hasattr(result, "mfus")


def test_a_step_that_waits_for_python_says_so_and_fp8_adds_little_to_the_wait():
    plan = {"framework": "megatron", "parallel": {"tp": 8}, "seq_len": 1024, "global_batch": 8}
    wide, narrow = (run(**plan, precision=each) for each in ("bf16", "fp8"))
    assert any("waits for Python" in warning for warning in wide.warnings)
    assert narrow.step_time_us < 1.25 * wide.step_time_us


def test_deepep_cannot_merge_the_copies_of_a_token_that_has_only_one():
    model = {"name": "qwen3-30b-a3b", "layers": 4, "top_k": 1}
    keys = {"framework": "megatron", "parallel": {"ep": 32, "dp": 1}, "micro_batch": 4}
    timeline = run(model=model, **keys, moe={"dispatch": "deepep"}).timeline
    span = next(s for s in timeline.busiest.spans() if "dispatch.start" in s.op.name)
    assert span.cost.time_us > 0.75 * span.op.work.buffer_bytes / 50e3


def test_deepep_is_no_default_without_nvlink():
    keys = {"model": {"name": "qwen3-30b-a3b", "layers": 2}, "parallel": {"ep": 8}}
    usual = run({"gpu": "l40s"}, **keys, framework="megatron")
    plain = run({"gpu": "l40s"}, **keys, framework="megatron", moe={"dispatch": "all-to-all"})
    assert usual.step_time_us == plain.step_time_us


@pytest.mark.parametrize("keys", [{"parallel": {"ep": 8}}, {"framework": "megatron"}])
def test_an_imbalance_that_cannot_arise_is_reported(keys):
    keys = keys | {"model": {"name": "mixtral-8x7b", "layers": 2}}
    uneven = run(**keys, moe={"imbalance": 2})
    assert uneven.step_time_us == run(**keys).step_time_us
    assert any("moe.imbalance" in warning for warning in uneven.warnings)


@pytest.mark.parametrize("interleave", [1, 2])
def test_the_bound_counts_a_pipelines_fill_when_receives_are_posted_early(interleave):
    keys = {"model": "llama-3.1-8b", "framework": "megatron", "global_batch": 8}
    keys |= {"parallel": {"pp": 8, "dp": 1}, "pipeline": {"interleave": interleave}}
    result = run(**keys, overlap={"pp": True})
    assert 0.9 * result.step_time_us < result.bound_us <= result.step_time_us


@pytest.mark.parametrize("noise", [{"stragglers": {1: 1.3}}, {"jitter": 0.1}])
@pytest.mark.parametrize("framework", ["megatron", "generic", "xla"])
def test_a_noisy_pipeline_in_lockstep_equals_one_run_op_by_op(framework, noise):
    keys = {"parallel": {"pp": 2, "ep": 2, "tp": 2}, "pipeline": "interleaved", "global_batch": 8}
    chosen = scenario(model={"name": "mixtral-8x7b", "layers": 4}, framework=framework, **keys)
    result = sim.run(chosen, {"execution": noise})
    line, settings = result.timeline, result.scenario.settings.execution
    slow = execute(line.schedule, line.cluster, line.prices, settings, shortcuts=False)
    assert line.busiest.detail and not slow.busiest.detail
    assert line.step_time_us == pytest.approx(slow.step_time_us, rel=1e-9)
    assert line.totals == pytest.approx(slow.totals, rel=1e-6)
    assert max(span.end_us for span in line.busiest.spans()) == pytest.approx(line.busiest.end_us)
