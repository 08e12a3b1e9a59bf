"""Each schedule against its paper, on stages whose passes take fixed times."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.workloads.pipeline import registry
from simulator.workloads.pipeline.actions import B, F, I, W, check_actions
from simulator.workloads.pipeline.memory import early_peaks, peaks_of
from simulator.workloads.pipeline.registry import SCHEDULES

# A forward pass, the two gradients, and a joint forward and backward pass.
TF, TI, TW, TFB = 10, 10, 9, 29
TB = TI + TW


def lists_of(name, ranks, microbatches):
    scheme = SCHEDULES[name]
    shape = ranks, scheme.chunks or 1, microbatches
    return [list(scheme.schedule(scheme.is_dual)(rank, *shape)) for rank in range(ranks)]


def bubble(name, ranks, microbatches):
    """The longest that a rank idles between its first action and the end of its last."""
    pending, times = lists_of(name, ranks, microbatches), {F: TF, B: TB, I: TI, W: TW}
    stages = 1 + max(action.stage for each in pending for action in each)
    ends, clocks, firsts, busy = {}, [0] * ranks, {}, [0] * ranks
    while any(pending):
        for rank, own in enumerate(pending):
            some = own[: 1 + own[0].joins_next] if own else []
            sources = [
                (a.stage + (-1 if a.computes is F else 1), a.microbatch, a.computes is F)
                for a in some
                if a.computes is not W
            ]
            sources = [each for each in sources if 0 <= each[0] < stages]
            if some and all(each in ends for each in sources):
                start = max([clocks[rank], *(ends[each] for each in sources)])
                time = TFB if len(some) == 2 else times[some[0].computes]
                clocks[rank], busy[rank] = start + time, busy[rank] + time
                firsts.setdefault(rank, start)
                ends |= {(*a[:2], a.computes is F): start + time for a in some if a.computes != W}
                del own[: len(some)]
    return max(clocks[rank] - firsts[rank] - busy[rank] for rank in range(ranks))


@pytest.mark.parametrize("p", [4, 8])
def test_bubbles_are_those_of_the_papers(p):
    assert bubble("1f1b", p, 4 * p) == (p - 1) * (TF + TB)
    # Table 2 of arXiv 2401.10241.
    assert bubble("zb-1p", p, 4 * p) == (p - 1) * (TF + TI - TW)
    assert bubble("zb-2p", p, 4 * p) == (p - 1) * (TF + TI - 2 * TW)
    # Table 2 of arXiv 2412.19437, where DualPipeV has half as many ranks as stages.
    assert bubble("dualpipe", p, 4 * p) == (p // 2 - 1) * (TFB + TB - 3 * TW)
    assert bubble("dualpipe-v", p, 4 * p) == (p - 1) * (TFB + TB - 3 * TW)


def test_zb_v_has_no_bubble_where_the_three_passes_are_equal(monkeypatch):
    for name in ("TF", "TI", "TW"):
        monkeypatch.setitem(globals(), name, 10)
    assert bubble("zb-v", 4, 16) == bubble("zb-2p", 4, 16) == 0


def test_activations_are_those_of_the_papers():
    def most(name, p=8):
        sizes = dict.fromkeys(range(2 * p), 1)
        none = dict.fromkeys(sizes, 0)
        return max(peaks_of(each).most_bytes(sizes, none) for each in lists_of(name, p, 4 * p))

    held = [most(name) for name in ("1f1b", "zb-1p", "zb-2p", "zb-v", "dualpipe", "dualpipe-v")]
    assert held == [8, 8, 15, 16, 9, 17]


@given(st.sampled_from(sorted(SCHEDULES)), st.integers(1, 6), st.integers(1, 30), st.booleans())
def test_each_is_valid_and_its_early_peak_is_a_floor(name, ranks, microbatches, joins):
    scheme = SCHEDULES[name]
    if scheme.is_mirrored:
        ranks, microbatches = 2 * ranks, 2 * microbatches
    microbatches += 2 * ranks * scheme.is_dual
    schedule, shape = scheme.schedule(joins), (ranks, scheme.chunks or 2, microbatches)
    lists = [list(schedule(rank, *shape)) for rank in range(ranks)]
    check_actions(lists, ranks * shape[1], microbatches)
    sizes = dict.fromkeys(range(2 * ranks), 1)
    for rank, each in enumerate(lists):
        early = early_peaks(schedule, rank, *shape).most_bytes(sizes, sizes)
        assert 0 < early <= peaks_of(each).most_bytes(sizes, sizes)


def job(schedule, **keys):
    model = {"layers": 16, "hidden": 4096, "heads": 32, "vocab": 128}
    plan = {"parallel": {"pp": 4, "dp": 2}, "global_batch": 32, "pipeline": schedule}
    return {"workload": {"model": model, "framework": "generic"} | plan | keys}


def test_the_simulated_steps_come_in_the_papers_order():
    results = {name: sim.run(job(name)) for name in SCHEDULES}
    steps_us = {name: each.step_time_us for name, each in results.items()}
    assert steps_us["zb-2p"] < steps_us["zb-1p"] < steps_us["1f1b"]
    assert max(steps_us["zb-v"], steps_us["dualpipe-v"]) < steps_us["zb-1p"]
    weights = {name: each.memory.parameter_bytes for name, each in results.items()}
    assert weights["dualpipe"] > 1.3 * weights["dualpipe-v"]
    assert results["zb-2p"].peak_memory_bytes > results["zb-1p"].peak_memory_bytes


@pytest.mark.parametrize("zero_stage", [0, 1, 3])
@pytest.mark.parametrize("framework", ["megatron", "xla"])
@pytest.mark.parametrize("name", SCHEDULES)
def test_each_runs_with_experts_a_tied_head_and_any_sharding(name, framework, zero_stage):
    model = {"layers": 3, "hidden": 256, "heads": 2, "experts": 4, "tied_embeddings": True}
    keys = {"model": model | {"mtp_layers": 1}, "zero_stage": zero_stage, "framework": framework}
    plan = {"parallel": {"pp": 4, "ep": 2, "dp": 1}, "global_batch": 16, "overlap": {"ep": True}}
    result = sim.run(job(name, **keys, **plan))
    assert result.lower_bound_us <= result.step_time_us


def test_a_registered_schedule_runs_on_workers_and_one_that_deadlocks_is_refused(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})

    def forwards_first(rank, ranks, chunks, microbatches):
        return [f"{rank}{kind}{each}" for kind in "FB" for each in range(microbatches)]

    sim.register_pipeline_schedule("mine", forwards_first)
    rows = sim.sweep(job("1f1b"), {"workload.pipeline": ["mine", "gpipe"]}, workers=2).rows
    assert rows[0]["step_time_us"] == rows[1]["step_time_us"]
    sim.register_pipeline_schedule("stuck", lambda r, *shape: f"{r}F{r % 2} {r}B{r % 2}")
    with pytest.raises(sim.InputError, match="deadlocks"):
        sim.run(job("stuck"))


@pytest.mark.parametrize(
    ("pipeline", "keys", "said"),
    [
        ("dualpipe", {"global_batch": 8}, "needs 8 microbatches"),
        ("dualpipe", {"parallel": {"pp": 3, "dp": 2}}, "Make both even"),
        ({"schedule": "zb-1p", "interleave": 3}, {}, "sets its own stages"),
        ({"actions": ["0F0"]}, {}, "each of 4 ranks"),
        ({"actions": ["0X0"] * 4}, {}, "is no action"),
    ],
)
def test_what_a_schedule_cannot_run_is_refused(pipeline, keys, said):
    with pytest.raises(sim.InputError, match=said):
        sim.run(job(pipeline, **keys))


def test_plan_searches_only_the_schedules_that_the_framework_has():
    def searched(framework):
        scenario = job(None, framework=framework) | {"plan": {"pp": 4, "tp": 1, "micro_batch": 1}}
        return sim.plan(scenario, {"plan.top": 1}, workers=1).to_dict()["searched"]["schedule"]

    assert searched("megatron") == ["1f1b"]
    assert searched("torch") == ["1f1b", "zb-1p", "zb-v"]
    assert "megatron itself lacks" in sim.run(job("zb-v", framework="megatron")).warnings[0]
