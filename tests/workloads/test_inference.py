import random
import statistics
from itertools import pairwise

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.costs.hardware.software.inference import fitted_pytorch
from simulator.graph import Attention, Collective, Kind, Matmul
from simulator.workloads.architecture import Architecture
from simulator.workloads.inference.layers import Batch
from simulator.workloads.inference.traffic import Lengths
from simulator.workloads.routing import busiest_rows, woken_experts


def run(mode, model="llama-3.1-8b", cluster=None, **keys):
    workload = {"mode": mode, "model": model, "parallel": {"tp": 1}} | keys
    return sim.run({"workload": workload, "cluster": cluster or {}})


def works(result, kind):
    """Each piece of work of that type, as often as the first stage runs it."""
    graph = result.timeline.schedule.graph
    return [
        op.work
        for name, runs in graph.executions().items()
        for op in graph.computations[name].ops
        if isinstance(op.work, kind) and op.kind is not Kind.DONE
        for _ in range(runs)
    ]


@pytest.mark.parametrize("model", ["llama-3.1-8b", "gpt-j-6b", "mixtral-8x7b", "deepseek-v3"])
def test_one_gpu_holds_every_parameter(model):
    held = run("decode", model).to_dict()["weight_bytes"]
    assert held == pytest.approx(2 * Architecture.model_validate(model).parameters, rel=1e-5)


@pytest.mark.parametrize("model", ["llama-3.1-8b", "mixtral-8x7b", "deepseek-v3"])
def test_one_token_meets_each_active_weight_once(model):
    shape = Architecture.model_validate(model)
    flops = sum(work.flops for work in works(run("decode", model), Matmul))
    used = shape.active_parameters - shape.embedding_parameters
    assert flops == pytest.approx(2 * used, rel=1e-3)


def test_the_cache_holds_keys_and_values_of_every_token():
    result = run("decode", seq_len=4096, global_batch=8)
    assert result.to_dict()["kv_cache_bytes"] == 8 * 4096 * 32 * 2 * 8 * 128 * 2
    assert result.peak_memory_bytes > result.to_dict()["weight_bytes"] + 4 * 2**30


def test_kv_heads_are_copied_once_there_are_more_ranks():
    eight, sixteen = (run("decode", parallel={"tp": tp}).to_dict() for tp in (8, 16))
    assert eight["kv_cache_bytes"] == sixteen["kv_cache_bytes"]


def test_a_sliding_window_bounds_the_cache_and_the_attention():
    model = {"name": "llama-3.1-8b", "sliding_window": 1024}
    short, long = (run("decode", model, seq_len=n, global_batch=32) for n in (1024, 65536))
    assert short.to_dict()["kv_cache_bytes"] == long.to_dict()["kv_cache_bytes"]
    assert long.step_time_us < 1.2 * short.step_time_us


def test_a_lone_decode_takes_a_little_longer_than_reading_the_weights():
    reading_us = 15e9 / 3352e9 * 1e6
    assert reading_us < run("decode").step_time_us < 1.8 * reading_us


def test_narrower_weights_are_smaller_and_quicker():
    results = [
        run(
            "decode",
            "llama-3.1-70b",
            {"gpu": "b200"},
            precision=precision,
            global_batch=128,
            seq_len=128,
        )
        for precision in ("bf16", "fp8", "fp4")
    ]
    for wide, narrow in pairwise(results):
        assert narrow.step_time_us < 0.95 * wide.step_time_us
        assert narrow.peak_memory_bytes < 0.7 * wide.peak_memory_bytes


def test_without_fp8_units_only_the_weights_are_narrow():
    result = run("prefill", cluster={"gpu": "a100-sxm-80"}, precision="fp8")
    assert {work.lhs_dtype for work in works(result, Matmul)} == {"bf16"}
    assert any("no fp8 units" in warning for warning in result.warnings)


def test_unquantized_layers_keep_their_16_bits():
    whole = run("decode", precision="fp8", unquantized_layers=32).to_dict()
    assert whole["weight_bytes"] == run("decode").to_dict()["weight_bytes"]


def test_tensor_parallelism_exposes_two_all_reduces_a_layer():
    result = run("decode", parallel={"tp": 4}, global_batch=16)
    reduces = [work for work in works(result, Collective) if work.kind == "all-reduce"]
    assert len(reduces) == 2 * 32 + 1
    assert {(w.buffer_bytes, w.group_size, w.backend) for w in reduces} == {
        (16 * 8192, 4, "trtllm")
    }
    assert result.exposed_comm_us == pytest.approx(result.comm_us)


def test_without_cuda_graphs_a_small_decode_waits_for_python():
    captured, eager = (run("decode", framework="vllm", cuda_graphs=on) for on in (True, False))
    assert captured.host_wait_us == 0
    assert eager.host_wait_us > 0.2 * eager.step_time_us
    assert eager.compute_us == pytest.approx(captured.compute_us)


def test_two_batch_overlap_hides_the_all_to_alls():
    keys = {"precision": "fp8", "parallel": {"ep": 64}, "micro_batch": 128, "seq_len": 4096}
    plain, overlapped = (
        run("decode", "deepseek-v3", two_batch_overlap=on, **keys) for on in (False, True)
    )
    sent = [sum(w.buffer_bytes for w in works(each, Collective)) for each in (plain, overlapped)]
    assert sent[0] == sent[1]
    assert overlapped.exposed_comm_us < 0.5 * plain.exposed_comm_us
    assert overlapped.compute_us > plain.compute_us


@pytest.mark.parametrize("batch", [Batch(7, 700), Batch(0, 0, 9, 1), Batch(1, 50, 1, 1)])
def test_halves_add_up_to_their_batch(batch):
    first, second = batch.halves()
    assert (first.tokens + second.tokens, first.keys + second.keys) == (batch.tokens, batch.keys)
    assert abs(first.tokens - second.tokens) <= 1


def test_a_pipeline_fills_and_drains():
    one, eight = (run("prefill", parallel={"pp": 4}, micro_batch=1, global_batch=n) for n in (1, 8))
    assert eight.step_time_us / one.step_time_us == pytest.approx((8 + 3) / 4, rel=0.1)


def test_a_replica_stays_inside_its_node():
    result = run("decode", cluster={"nodes": 2}, parallel={"pp": 2, "tp": 4})
    assert result.timeline.schedule.graph.programs[0].ranks == (0, 1, 2, 3, 8, 9, 10, 11)


@pytest.mark.parametrize(("model", "tp"), [("llama-3.1-8b", 1), ("llama-3.1-70b", 4)])
def test_with_no_plan_the_smallest_replicas_fill_the_cluster(model, tp):
    plan = run("decode", model, parallel=None).to_dict()["parallel"]
    assert (plan["tp"], plan["dp"]) == (tp, 8 // tp)


def test_cached_tokens_are_attended_to_and_not_computed():
    (attention, *_) = works(run("prefill", seq_len=4096, cached_len=3072), Attention)
    assert (attention.q_len, attention.kv_len) == (1024, 4096)


def test_a_model_that_does_not_fit_is_said_with_the_figures():
    result = run("decode", "llama-3.1-70b")
    assert not result.fits
    assert "131.7 GiB" in result.warnings[0]


def test_an_uneven_batch_is_said():
    result = run("decode", parallel={"dp": 4}, global_batch=6)
    assert any("one of 8" in warning for warning in result.warnings)
    assert result.to_dict()["tokens_per_s"] == pytest.approx(6e6 / result.step_time_us)


@pytest.mark.parametrize(("tokens", "top_k", "experts", "ep"), [(8, 2, 8, 1), (32, 8, 256, 16)])
def test_the_busiest_rank_is_that_of_random_routing(tokens, top_k, experts, ep):
    rng, rows, woken = random.Random(0), [], []
    for _ in range(60):
        picks = [e for _ in range(tokens * ep) for e in rng.sample(range(experts), top_k)]
        busiest = max(([e for e in picks if e % ep == rank] for rank in range(ep)), key=len)
        rows.append(len(busiest))
        woken.append(len(set(busiest)))
    expected = statistics.fmean(rows), statistics.fmean(woken)
    most = busiest_rows(tokens, top_k, experts, ep, None)
    assert (most, woken_experts(most, top_k, experts, ep)) == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize(
    ("mode", "keys", "said"),
    [
        ("decode", {"parallel": {"tp": 3}}, "workload.parallel.tp: 32 heads"),
        ("decode", {"parallel": {"fsdp": 2}}, "inference has no fsdp"),
        ("decode", {"parallel": {"ep": 2}}, "has no experts"),
        ("decode", {"parallel": {"pp": 64}}, "cannot fill 64 stages"),
        ("prefill", {"cached_len": 1024}, "workload.cached_len"),
        ("serve", {"max_output_len": 10}, "below the mean length"),
        ("serve", {"ttft_limit": 200}, "needs a unit"),
        ("decode", {"model": "bert-base"}, "Use mode: encode"),
        ("serve", {"seq_len": 100_000, "max_step_tokens": 1}, "workload.max_step_tokens: at"),
        ("encode", {"parallel": {"tp": 2}}, "only dp applies"),
    ],
)
def test_impossible_settings_name_their_key(mode, keys, said):
    with pytest.raises(InputError, match=said):
        run(mode, **keys)


def test_a_small_encoder_runs_at_the_pace_of_the_host():
    small, double = (run("encode", "bert-base", global_batch=n, seq_len=64) for n in (4, 8))
    launches = 20 * 12 + 11
    assert double.step_time_us == pytest.approx(small.step_time_us, rel=0.01)
    assert small.step_time_us == pytest.approx(launches * fitted_pytorch().eager_op_us, rel=0.01)
    assert small.host_wait_us > small.compute_us


def test_only_the_fused_encoder_gains_from_padding():
    def time_us(fused, padding):
        keys = {"global_batch": 64, "seq_len": 256, "fused": fused, "padding": padding}
        return run("encode", "bert-base", {"gpu": "t4"}, **keys).step_time_us

    assert time_us(False, 0.5) == time_us(False, 0.0)
    assert time_us(True, 0.5) < 0.55 * time_us(True, 0.0)


def test_lengths_keep_their_mean_under_a_cap():
    drawn = Lengths(300, 1.0, 600).draw(730, random.Random(1))
    assert (len(drawn), max(drawn)) == (730, 600)
    assert statistics.fmean(drawn) == pytest.approx(300, rel=0.005)


@pytest.mark.parametrize(
    ("model", "mode", "gpu", "nodes"),
    [
        ("llama-3.1-8b", "decode", "h100-sxm", 1),
        ("llama-3.1-405b", "decode", "h100-sxm", 2),
        ("llama-3.1-405b", "serve", "a100-sxm-40", 4),
        ("deepseek-v3", "prefill", "h100-sxm", 3),
    ],
)
def test_a_cluster_without_a_size_grows_until_the_model_fits(model, mode, gpu, nodes):
    keys = {"workload": {"model": model, "mode": mode, "global_batch": 8}, "cluster": {"gpu": gpu}}
    result = sim.run(keys)
    assert (result.timeline.cluster.nodes, result.fits) == (nodes, True)
    assert sim.run(keys, {"cluster.nodes": 1}).fits == (nodes == 1)
