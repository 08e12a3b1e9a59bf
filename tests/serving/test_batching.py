import random
import statistics
from dataclasses import replace

import pytest

from simulator.costs.hardware import Hardware
from simulator.hardware.cluster import Cluster
from simulator.serving.batching import simulate_serving
from simulator.serving.rates import Loads
from simulator.serving.steps import StepTime, StepTimes
from simulator.workloads.inference.modes import Serve


def server_of(gpus=1, **keys):
    cluster = Cluster(gpus_per_node=gpus)
    return Serve(**{"model": "llama-3.1-8b"} | keys).server(cluster), cluster


class Clockwork:
    """Every step takes a millisecond, and is remembered."""

    def __init__(self, server):
        self.server, self.steps = server, []

    def between(self, decodes, keys, prefill_tokens, seen):
        self.steps.append((decodes, keys, prefill_tokens))
        return StepTime(1000.0, 1000.0 / self.server.replica.plan.pp)


def clockwork(gpus=1, **keys):
    return Clockwork(server_of(gpus, **keys)[0])


def test_a_lone_request_takes_a_step_for_each_chunk_and_each_further_token():
    times = clockwork(seq_len=5000, output_len=10, max_step_tokens=2048)
    record = simulate_serving(times, 20, 0, 0, [1e6] * 20)
    assert set(record.ttft_us) == {3000.0}
    assert set(record.tpot_us) == {1000.0}
    assert set(record.latency_us) == {12_000.0}


def test_one_request_at_a_time_waits_as_in_an_md1_queue():
    times, load = clockwork(seq_len=100, output_len=1, micro_batch=1), 0.6
    rng = random.Random(0)
    gaps_us = [rng.expovariate(load / 1000) for _ in range(20_000)]
    record = simulate_serving(times, len(gaps_us), 0, 0, gaps_us)
    waiting_us = 1000 * load / (2 * (1 - load))
    assert statistics.fmean(record.ttft_us) - 1000 == pytest.approx(waiting_us, rel=0.08)


@pytest.mark.parametrize("stages", [1, 4])
def test_offline_every_seat_of_every_lane_makes_a_token_a_step(stages):
    keys = {"seq_len": 16, "output_len": 50, "length_spread": 0.5, "micro_batch": 32}
    loads = Loads(clockwork(stages, parallel={"pp": stages}, **keys), 1, 0)
    assert loads.offline.requests_per_s * 50 == pytest.approx(stages * 32 * 1000, rel=0.005)


def test_no_step_exceeds_its_tokens_and_beams_count():
    times = clockwork(seq_len=300, output_len=200, length_spread=1, max_step_tokens=256, beams=4)
    simulate_serving(times, 300, 0, 0, None)
    assert max(decodes + tokens for decodes, _, tokens in times.steps) == 256
    assert all(decodes % 4 == 0 for decodes, _, _ in times.steps)


def test_a_full_cache_evicts_and_is_never_overrun():
    server, _ = server_of(seq_len=50, output_len=400, length_spread=0.3, kv_policy="evict")
    times = Clockwork(replace(server, kv_memory_share=0.01))
    record = simulate_serving(times, 300, 0, times.server.most_decoding, None)
    assert record.evictions > 0
    assert 0.95 < max(keys for _, keys, _ in times.steps) / times.server.kv_tokens <= 1
    assert record.output_tokens / len(record.ttft_us) == pytest.approx(400, rel=0.1)


def test_a_server_that_reserves_never_evicts_and_runs_fewer():
    def run(**keys):
        server, _ = server_of(seq_len=50, output_len=400, length_spread=0.3, **keys)
        times = Clockwork(replace(server, kv_memory_share=0.01))
        record = simulate_serving(times, 300, 0, times.server.most_decoding, None)
        return record.evictions, record.decodes / record.steps, times.server.kv_tokens

    evictions, batch, cache_tokens = run(max_output_len=950)
    assert evictions == 0
    assert batch == pytest.approx(cache_tokens // 1000, rel=0.15)
    assert batch < run()[1] < run(kv_policy="evict")[1]


@pytest.mark.parametrize("policy", ["evict", "reserve"])
def test_short_prompts_with_long_answers_of_one_length_keep_a_steady_batch(policy):
    """All that the cache can take at first would make a convoy, and a run inside its burst."""
    times = clockwork(seq_len=16, output_len=4000, micro_batch=2048, kv_policy=policy)
    record = Loads(times, 1, 0).offline.record
    assert record.decodes / record.steps == pytest.approx(times.server.most_decoding, rel=0.2)


def test_a_cache_that_holds_one_request_still_serves():
    server, _ = server_of(2, parallel={"pp": 2}, seq_len=500, output_len=500, max_step_tokens=64)
    record = simulate_serving(Clockwork(replace(server, kv_memory_share=1e-9)), 40, 0, 0, None)
    assert len(record.latency_us) > 20


def test_the_highest_rate_holds_the_limit_and_a_little_more_does_not():
    loads, limits = Loads(clockwork(output_len=20, micro_batch=4), 1, 0), {"ttft": 30_000}
    best = loads.highest_within(limits, 99)
    assert best.requests_per_s < 0.95 * loads.offline.requests_per_s
    assert not best.misses(limits, 99)
    assert loads.at(1.05 * best.requests_per_s).misses(limits, 99)
    assert loads.highest_within({"tpot": 999}, 99) is None


def test_interpolated_steps_are_close_to_the_engines_own():
    server, cluster = server_of(2, parallel={"tp": 2}, precision="fp8")
    times, rng, errors = StepTimes(server, cluster, Hardware()), random.Random(0), []
    for _ in range(60):
        decodes, tokens = int(2 ** rng.uniform(0, 9)), rng.choice([0, rng.randint(1, 1500)])
        keys, seen = decodes * rng.randint(500, 3000), rng.uniform(400, 900)
        exact = times.exact(server.batch(decodes, tokens, keys, seen))
        errors.append(abs(times.between(decodes, keys, tokens, seen)[0] / exact[0] - 1))
    assert statistics.median(errors) < 0.02
    assert max(errors) < 0.12
