import json

import pytest
from pytest import approx

import simulator as sim
from simulator import InputError
from simulator.accuracy.validation.training import BUNDLED_RUNS, read_runs
from simulator.costs.hardware.software.training import traced
from simulator.graph import Collective, Matmul, Role
from simulator.graph.software import LAUNCHES
from tests.shared import shared
from tools.refit import traced as refit

SMALL = {"name": "llama-3.1-8b", "layers": 4}


def run(cluster=None, **keys):
    workload = {"model": SMALL, "framework": "hugging-face", "parallel": {"dp": 1}} | keys
    return sim.run({"workload": workload} | ({"cluster": cluster} if cluster else {}))


def ops_of(result):
    graph = result.timeline.schedule.graph
    runs = graph.executions()
    return [
        (op, runs[name]) for name in runs for op in graph.computations[name].ops if op.does_work
    ]


def moved(result, kind):
    works = ((op.work, runs) for op, runs in ops_of(result) if isinstance(op.work, Collective))
    return sum(work.buffer_bytes * runs for work, runs in works if work.kind == kind)


@pytest.fixture(scope="module")
def real():
    runs = (run for run in read_runs(BUNDLED_RUNS)[0] if run.source == refit.SOURCE)
    return [(run, sim.run(run.scenario)) for run in runs]


def test_steps_on_the_real_h100_are_within_the_readmes_errors(real):
    times = [abs(result.step_time_us / 1e6 / run.step_time_s - 1) for run, result in real]
    sizes = [abs(result.peak_memory_bytes / run.peak_memory_bytes - 1) for run, result in real]
    assert len(real) == 4
    assert sum(times) / 4 < 0.021
    assert sum(sizes) / 4 < 0.036


def test_a_step_launches_about_as_many_kernels_as_its_trace(real):
    for run, result in real:
        folder = shared("data/gpu/torch") / run.id.removeprefix("own-h100-")
        facts = json.loads((folder / "facts.json").read_text())["runs"][0]
        assert run.step_time_s == facts["step_us"] / 1e6
        launched = sum(
            int(op.hint(LAUNCHES) or op.role is not Role.STRIDED) * runs
            for op, runs in ops_of(result)
        )
        recorded = list(refit.host_times_us(refit.events_of(folder / "wire_x1.json.gz")))
        assert launched == approx(len(recorded), rel=0.1)


def test_the_traced_constants_are_what_the_traces_give():
    assert refit.measure(shared("data/gpu/torch")) == traced()._asdict()


@pytest.mark.parametrize("name", ["rms-norm", "rotary", "swiglu", "loss"])
def test_each_unfused_op_costs_time(name):
    assert run(unfused=[name]).step_time_us > 1.005 * run(unfused=False).step_time_us


def test_compiling_fuses_all_that_is_not_named():
    eager, compiled, but_loss = run(), run(compile=True), run(compile=True, unfused="loss")
    assert compiled.step_time_us < but_loss.step_time_us < eager.step_time_us
    assert compiled.peak_memory_bytes < eager.peak_memory_bytes
    assert not any(op.role is Role.UNFUSED for op, _ in ops_of(compiled))
    assert run(tuned=True).step_time_us == compiled.step_time_us


def test_torch_is_eager_unless_it_needs_the_compiler():
    def is_eager(**keys):
        return any(op.role is Role.UNFUSED for op, _ in ops_of(run(framework="torch", **keys)))

    assert is_eager() and not is_eager(precision="fp8") and is_eager(precision="fp8", compile=False)


def test_a_key_that_a_framework_cannot_use_is_pointed_out():
    assert "`compile` has no effect" in " ".join(run(framework="megatron", compile=True).warnings)
    assert "`tuned` has no effect" in " ".join(run(framework="neox", tuned=True).warnings)
    assert "`reshard_after_forward` has no" in " ".join(run(reshard_after_forward=True).warnings)
    assert "`unfused`, but for" in " ".join(run(model="gpt-3-125m", unfused="rotary").warnings)
    with pytest.raises(InputError, match="unfused"):
        run(unfused=["softmax"])


def test_gradients_and_activations_do_not_peak_together():
    weights = sim.run({"workload": {"model": SMALL}}).parameters
    short = {"seq_len": 128, "unfused": False}
    assert run(**short).peak_memory_bytes == approx(16 * weights, rel=0.05)
    long = {"seq_len": 4096, "micro_batch": 4}
    once, twice = run(**long), run(**long, global_batch=8)
    assert twice.peak_memory_bytes - once.peak_memory_bytes == approx(4 * weights, rel=0.01)


def test_tuned_megatron_overlaps_tp_and_reduces_at_16_bits():
    keys = {"framework": "megatron", "parallel": {"tp": 4, "dp": 2}}
    ordinary, tuned = run(**keys), run(**keys, tuned=True)
    spelt_out = run(**keys, gradients="bf16", overlap={"tp": True})
    assert spelt_out.step_time_us == tuned.step_time_us < ordinary.step_time_us


def test_weights_that_are_not_resharded_are_gathered_once():
    keys = {"framework": "torch", "parallel": {"fsdp": 8}, "global_batch": 16}
    usual, kept = run(**keys), run(**keys, reshard_after_forward=False)
    assert moved(kept, "all-gather") == approx(2 * usual.parameters, rel=0.01)
    assert moved(usual, "all-gather") > 3 * moved(kept, "all-gather")
    assert kept.peak_memory_bytes > usual.peak_memory_bytes


def test_xla_gathers_a_layers_experts_inside_it_unless_they_are_prefetched():
    keys = {"model": {"name": "mixtral-8x7b", "layers": 3}, "framework": "xla"}
    keys |= {"parallel": {"fsdp": 2, "ep": 4}, "recompute": "full"}
    inside, ahead = run(**keys), run(**keys, moe={"prefetch": True})

    def waits_for_a_gather(result):
        for each in result.timeline.schedule.graph.computations.values():
            for op in (op for op in each.ops if op.label == "experts.down"):
                yield any(each.ops[at].label == "gather-experts" for at in op.operands)

    assert any(waits_for_a_gather(inside)) and not any(waits_for_a_gather(ahead))
    for kind in ("all-gather", "reduce-scatter"):
        assert moved(inside, kind) == moved(ahead, kind)


def test_per_op_recomputes_one_of_a_gated_mlps_first_two_matmuls():
    def flops(policy):
        ops = ops_of(run(framework="torch", recompute=policy))
        return sum(op.work.flops * runs for op, runs in ops if isinstance(op.work, Matmul))

    assert flops("per_op") - flops("none") == 4 * 2 * 4096 * 4096 * (4096 + 14336)


def test_a_budget_of_no_tokens_is_refused():
    with pytest.raises(InputError, match="tokens"):
        run(tokens=0)


def test_a_range_widens_outside_what_was_measured():
    def width(**keys):
        result = run(**keys)
        low, high = result.step_time_range_us
        assert low < result.step_time_us < high
        return high / low

    unknown = {"gpu": {"name": "h100-sxm", "arch": "gfx942"}, "gpus_per_node": 1}
    assert width() < width(seq_len=64) < width(seq_len=64, cluster=unknown)


def test_a_step_that_does_not_fit_takes_its_time_on_a_gpu_with_room():
    def on(memory):
        return run({"gpu": {"name": "h100-sxm", "memory": memory}}, **keys)

    keys = {"framework": "xla", "parallel": {"fsdp": 8}}
    cramped, roomy = on("2 GiB"), on("500 GiB")
    assert roomy.fits and not cramped.fits
    assert cramped.step_time_us == roomy.step_time_us


def test_memory_grows_with_tokens_and_shrinks_with_fusion():
    keys = {"model": "llama-3.1-70b", "parallel": {"fsdp": 16}, "recompute": "full"}
    short, long, fused = (
        run(**keys, seq_len=length, unfused=unfused).peak_memory_bytes
        for length, unfused in [(1024, True), (2048, True), (2048, False)]
    )
    assert short <= long >= fused


def test_a_cuda_graph_keeps_the_trainers_loop():
    graphed, launched = (run(framework="torch", cuda_graphs=on) for on in (True, False))
    assert 10_000 < graphed.host_wait_us < launched.host_wait_us


def test_asking_for_tp_overlap_compiles_every_plan():
    asked = run(framework="torch", overlap={"tp": True})
    assert asked.step_time_us == run(framework="torch", compile=True).step_time_us


def test_steps_of_different_classes_err_independently():
    def width(before, after):
        low, high = after.gain_range_over(before, is_order=False)
        return (1 + high) / (1 + low)

    usual, larger, narrow = (
        run(framework="megatron", **keys) for keys in ({}, {"seq_len": 2048}, {"precision": "fp8"})
    )
    assert width(usual, narrow) > 1.1 * width(usual, larger)
