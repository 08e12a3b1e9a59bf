import json

import pytest

import simulator as sim
from simulator.costs.hardware.software.inference import constants
from simulator.workloads.inference.server import RUNTIME_BYTES

SMALL = {"seq_len": 256, "output_len": 32, "micro_batch": 32}


def serve(overrides=None, **keys):
    workload = {"mode": "serve", "model": "llama-3.1-8b", "parallel": {"tp": 1}} | SMALL | keys
    return sim.run({"workload": workload} | (overrides or {})).to_dict()


def test_a_light_load_has_the_times_of_a_prefill_and_a_decode():
    served = serve(requests_per_s=0.01)
    for mode, key in (("prefill", "ttft_p50_us"), ("decode", "tpot_p50_us")):
        workload = {"mode": mode, "model": "llama-3.1-8b", "seq_len": 256, "parallel": {"tp": 1}}
        step_us = sim.run({"workload": workload}).step_time_us
        assert served[key] == pytest.approx(step_us + served["host_wait_us"], rel=0.02)
    assert served["tokens_per_s"] == pytest.approx(0.32)


def test_offline_throughput_is_that_of_the_mean_step():
    served = serve()
    made = served["mean_batch"] * 32 / 31
    assert served["tokens_per_s"] == pytest.approx(made / served["step_time_us"] * 1e6, rel=0.1)


def test_replicas_add_throughput():
    one, sixteen = serve(), serve(parallel={"dp": 16})
    assert sixteen["tokens_per_s"] == pytest.approx(16 * one["tokens_per_s"])


def test_a_tighter_limit_lowers_the_highest_rate():
    loose, tight = (serve(ttft_limit=limit) for limit in ("1 s", "50 ms"))
    assert 0 < tight["max_requests_per_s"] < loose["max_requests_per_s"] < serve()["requests_per_s"]
    assert tight["within_limits"]
    assert tight["ttft_p50_us"] <= tight["ttft_p90_us"] <= tight["ttft_p99_us"] <= 50_000


def test_a_limit_that_cannot_be_met_is_said_with_the_figures():
    served = serve(tpot_limit="1 ms")
    assert (served["max_requests_per_s"], served["within_limits"]) == (0, False)
    said = f"is {served['tpot_p99_us'] / 1000:.2f} ms, over its limit of 1.00 ms"
    assert any(said in warning for warning in served["warnings"])


def test_a_rate_that_misses_a_limit_is_told_the_rate_that_holds_it():
    served = serve(ttft_limit="50 ms", requests_per_s=0.95 * serve()["requests_per_s"])
    assert not served["within_limits"]
    assert any(f"hold up to {served['max_requests_per_s']:.1f}" in w for w in served["warnings"])


def test_an_overloaded_server_has_no_time_to_first_token():
    served = serve(requests_per_s=1e6)
    assert served["ttft_p99_us"] is None
    assert served["tokens_per_s"] == serve()["tokens_per_s"]
    assert any("grow without end" in warning for warning in served["warnings"])


def test_a_model_that_does_not_fit_serves_nothing():
    served = serve(model="llama-3.1-70b")
    assert (served["fits"], served["tokens_per_s"], served["tpot_p50_us"]) == (False, 0, None)
    assert any("131.4 GiB for weights" in warning for warning in served["warnings"])
    json.dumps(served, allow_nan=False)


def test_the_cache_may_take_all_free_memory_and_still_fit():
    served = serve(kv_memory_share=1, micro_batch=1024)
    assert served["fits"]
    assert served["peak_memory_bytes"] + RUNTIME_BYTES > 0.97 * 84.9e9


def test_the_seed_decides_the_run():
    keys = {"requests_per_s": 50, "length_spread": 0.5}
    first = serve(**keys)
    assert serve(**keys) == first
    assert serve({"execution": {"seed": 1}}, **keys)["ttft_p99_us"] != first["ttft_p99_us"]


def test_a_host_that_keeps_up_raises_throughput():
    quick, slow = (serve(host_time_per_sequence=t, overlap_host=False) for t in (0, "1 ms"))
    assert slow["host_wait_us"] - quick["host_wait_us"] == pytest.approx(32_000, rel=0.05)
    assert quick["tokens_per_s"] > serve(overlap_host=False)["tokens_per_s"] > slow["tokens_per_s"]


def test_an_overlapped_host_costs_nothing_until_it_is_slower_than_the_gpu():
    free, usual, slow = (serve(host_time_per_sequence=time) for time in (0, None, "1 ms"))
    assert usual["tokens_per_s"] == pytest.approx(free["tokens_per_s"], rel=0.002)
    assert slow["step_time_us"] == pytest.approx(
        32_000 + constants()["assumed"]["step_us"], rel=0.01
    )


@pytest.mark.parametrize("keys", [{"beams": 2}, {"cuda_graphs": False}])
def test_a_host_that_is_needed_between_steps_is_not_overlapped(keys):
    assert serve(**keys) == serve(**keys, overlap_host=False) != serve(**keys, overlap_host=True)


def test_a_reservation_that_holds_the_batch_down_is_said():
    keys = {"max_output_len": 100_000}
    reserving, evicting = serve(**keys), serve(**keys, kv_policy="evict")
    assert reserving["mean_batch"] <= reserving["kv_cache_tokens"] / 100_000 < 5
    assert evicting["mean_batch"] > 30
    assert any("reserves the cache for 100,000" in warning for warning in reserving["warnings"])


def test_steps_follow_the_scenarios_truth():
    slow = serve({"truth": {"name": "hardware", "compute_efficiency": 0.5}})
    assert 0.5 <= slow["tokens_per_s"] / serve()["tokens_per_s"] < 0.65
