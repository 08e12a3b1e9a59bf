import pytest
import yaml

import simulator as sim
from simulator.scenario.scenario import load_scenario
from simulator.scenario.stages import Stages
from simulator.studies.metric import STEP_TIME
from simulator.studies.plan import search
from simulator.studies.plan.screen import Screen
from simulator.studies.plan.screening import screen_plans
from simulator.studies.plan.settings import PlanSettings
from simulator.studies.plan.space import plans_of, workload_keys
from simulator.studies.plan.study import plan
from simulator.studies.plan.verdicts import conclude
from tests.cli.helpers import lhsim

DENSE = {"layers": 4, "hidden": 8192, "heads": 64, "vocab": 32000}
MOE = DENSE | {"experts": 4, "top_k": 2, "expert_ffn": 16384}


def scenario(model=DENSE, memory="80 GiB", plan=None, **workload):
    return {
        "workload": {"model": model, "seq_len": 4096, "global_batch": 8} | workload,
        "cluster": {"gpu": {"name": "h100-sxm", "memory": memory}, "gpus_per_node": 4},
        "plan": plan or {},
    }


def pasted(keys, plan_keys):
    return keys | {"workload": keys["workload"] | plan_keys}


def every_run(keys):
    """Each plan of the space with its screen and its plain run."""
    loaded = load_scenario(keys)
    workload, pinned = loaded.settings.workload, PlanSettings(**keys["plan"]).pinned
    plans = plans_of(workload, loaded.cluster_for(None), pinned)
    screens = screen_plans(plans, 1 << 60, Stages(), loaded)["screens"]
    runs = [sim.run(pasted(keys, workload_keys(each, workload))) for each in plans]
    return list(zip(screens, runs, strict=True))


SMALL = {"top": 2, "micro_batch": [1, 2], "recompute": ["none", "full"], "interleave": 1}


@pytest.mark.parametrize(
    "keys",
    [
        scenario(DENSE, "28 GiB", SMALL | {"fsdp": 1, "zero_stage": 1}, framework="megatron"),
        scenario(MOE, "32 GiB", SMALL | {"zero_stage": 3, "micro_batch": 2, "dp": 1}),
    ],
    ids=["dense under megatron", "experts under xla"],
)
def test_pruning_never_loses_the_optimum(keys):
    runs = every_run(keys)
    for screen, run in runs:
        assert screen.cost <= run.step_time_us and screen.memory_bytes <= run.peak_memory_bytes
    found = plan(keys, {"plan.exhaustive": True}, workers=1)
    limit = found.memory_limit_bytes
    times = sorted(run.step_time_us for _, run in runs if run.peak_memory_bytes <= limit)
    assert [row["step_time_us"] for row in found.rows] == times[:2]
    counts = found.counts
    assert counts.too_large and counts.too_slow and not counts.not_simulated
    assert sum(counts[1:]) == counts.plans == len(runs)


@pytest.fixture(scope="module")
def searched():
    pins = {"headroom": "20%", "top": 3, "micro_batch": 1, "zero_stage": 1, "fsdp": 1}
    keys = scenario(memory="60 GiB", plan=pins, parallel={"pp": 4}, framework="megatron")
    return keys, plan(keys, workers=1)


def test_a_row_pasted_into_the_scenario_runs_to_the_same_figures(searched):
    keys, found = searched
    for row in found.rows:
        assert sim.run(pasted(keys, row["plan"])).to_dict().items() <= row.items()
        assert row["peak_memory_bytes"] <= 0.8 * 60 * 2**30
        assert (row["plan"]["micro_batch"], row["plan"]["zero_stage"]) == (1, 1)


def test_the_scenarios_own_plan_is_the_baseline_and_binds_nothing(searched):
    keys, found = searched
    assert found.baseline["step_time_us"] == sim.run(keys).step_time_us
    assert found.best["step_time_us"] < found.baseline["step_time_us"]
    assert "The scenario's own plan is" in found.findings[1]


def test_the_frontier_holds_just_the_plans_that_none_beats_in_both(searched):
    _, found = searched
    rows = [*found.rows, *found.slower]
    figures = [(row["step_time_us"], row["peak_memory_bytes"]) for row in rows]
    for at, (time_us, size) in enumerate(figures):
        is_beaten = any(t <= time_us and s <= size for t, s in figures[:at])
        assert rows[at]["on_frontier"] != is_beaten
    assert figures == sorted(figures) and len(found.frontier) > 1
    assert all(row["why"] for row in (*rows[1:], *found.alternatives))


def test_workers_change_nothing(searched):
    keys, found = searched
    assert plan(keys, workers=2).to_dict() == found.to_dict()


def test_a_search_that_stops_early_says_what_it_left(searched, monkeypatch):
    keys, whole = searched
    for name, value in {
        "_CHEAP_WORK": 0,
        "_MOST_WORK": 0,
        "_ROUND": 3,
        "_FRONTIER_WORK": 0,
    }.items():
        monkeypatch.setattr(search, name, value)
    found = plan(keys, workers=1)
    assert found.counts.not_simulated and "plan.exhaustive" in found.findings[-1]
    floor_us = found.best["step_time_us"] * (1 - found.unproven_share)
    assert floor_us <= whole.best["step_time_us"]


def test_when_nothing_fits_it_says_so_with_the_figures(tmp_path):
    path = tmp_path / "big.yaml"
    path.write_text(
        "workload: {model: llama-3.1-70b, global_batch: 2}\ncluster: {gpus_per_node: 2}"
    )
    outcome = lhsim("plan", path, "--json", "--workers", 1).json
    assert outcome["rows"] == [] and outcome["counts"]["too_large"] == outcome["counts"]["plans"]
    assert (
        "No plan fits in 75" in outcome["warnings"][0]
        and "needs at least" in outcome["warnings"][0]
    )
    assert "No plan fits" in lhsim("plan", path, "--workers", 1).err


def test_the_printed_plan_can_be_pasted(searched):
    _, found = searched
    assert yaml.safe_load(found.tables()[-1].caption) == found.best["plan"]


SERVED = {"mode": "serve", "global_batch": 32, "seq_len": 256, "output_len": 4}


def test_serving_ranks_by_tokens_within_the_limits():
    pins = {"top": 1, "pp": 1, "max_step_tokens": [512]}
    keys = scenario(plan=pins, **SERVED, tpot_limit="6 ms")
    best = max(run.to_dict()["max_tokens_per_s_per_gpu"] for _, run in every_run(keys))
    assert plan(keys, workers=1).best["max_tokens_per_s_per_gpu"] == best > 0


def test_a_latency_limit_that_no_plan_meets_is_said():
    keys = scenario(plan={"tp": 2, "pp": 1, "max_step_tokens": 512}, **SERVED, tpot_limit="1 us")
    found = plan(keys, workers=1)
    assert not found.rows and "over its limit of 1.0 µs" in found.warnings[0]


def test_decoding_ranks_by_step_time():
    keys = scenario(mode="decode", plan={"top": 1})
    best_us = min(run.step_time_us for _, run in every_run(keys))
    assert plan(keys, workers=1).best["step_time_us"] == best_us


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("workload: {graph: mixtral_8x7b_2x8_scan}", ":1: workload: a graph has its plan"),
        ("workload: {model: llama-3.1-8b}", ":1: workload.global_batch: plans are compared"),
        ("plan: {headrom: 5%}", ':2: plan.headrom: unknown key "headrom". Did you mean'),
        ("plan: {headroom: 10}", ":2: plan.headroom: it should be less than 1"),
        ("plan: {headroom: x%}", ":2: plan.headroom: "),
        ("plan: {recompute: ful}", ':2: plan.recompute: unknown policy "ful"'),
        ("plan: {tp: 3}", ":2: plan: no plan fills 8 GPUs with llama-3.1-8b, tp 3 and splits"),
        ("plan: {ep: 2}", ":1: workload.parallel.ep: ep is 2, but llama-3.1-8b has no experts"),
        ("plan: {max_step_tokens: 8}", ":2: plan.max_step_tokens: mode train has no such choice"),
    ],
)
def test_a_search_that_cannot_work_is_bad_input_with_its_line(tmp_path, text, message):
    usual = "workload: {model: llama-3.1-8b, global_batch: 8}\n" * text.startswith("plan")
    (path := tmp_path / "job.yaml").write_text(usual + text)
    assert f"job.yaml{message}" in lhsim("plan", path, "--workers", 1).refusal


@pytest.mark.parametrize("factor", [0.7, 1.4])
def test_every_plan_runs_under_the_truth_that_the_measured_step_gives(factor):
    keys = scenario(plan=SMALL | {"fsdp": 1}, framework="megatron", parallel={"tp": 4})
    keys["measured"] = f"{factor * sim.run(keys).step_time_us} us"
    changed = {"workload.global_batch": 16}
    found = plan(keys, changed, workers=1)
    own = sim.run(keys, changed).to_dict()
    assert found.baseline["step_time_us"] == own["step_time_us"]
    assert found.to_dict()["adjustment"] == own["adjustment"]
    assert not any("beat its own bound" in warning for warning in found.warnings)
    for row in (found.best, found.slower[0]):
        planned = {f"workload.{key}": value for key, value in row["plan"].items()}
        assert row["step_time_us"] == sim.run(keys, changed | planned).step_time_us


def test_a_poor_plan_does_not_speak_for_better_ones_that_a_bound_ruled_out():
    keys = {"workload": {"model": DENSE, "mode": "decode", "global_batch": 4}}
    choices = [{"tp": 2, "pp": 1}, {"tp": 1, "pp": 2}, {"tp": 1, "pp": 1}]
    found = search.Search(choices, dict, STEP_TIME, 10, None, None)
    found.screens = {0: Screen(1, 90.0), 1: Screen(1, 90.0), 2: Screen(1, 120.0)}
    parts = dict.fromkeys(("exposed_comm_us", "idle_us", "host_wait_us"), 0)
    found.rows = {
        number: parts | {"step_time_us": us, "compute_us": us, "peak_memory_bytes": 1}
        for number, us in enumerate((100.0, 300.0))
    }
    loaded = load_scenario(keys)
    result = conclude(found, loaded.settings.workload, sim.Cluster(), PlanSettings(top=1), 0.0)
    assert [each["why"] for each in result.alternatives] == [
        "at least 20.0% slower",
        "200.0% slower: 200.0 µs more compute",
    ]


def test_the_scenarios_own_plan_is_weighed_even_if_its_bound_rules_it_out(searched):
    keys, _ = searched
    own = {"workload.parallel": {"pp": 2, "dp": 2}, "workload.recompute": "full", "plan.top": 1}
    found = plan(keys, own | {"workload.zero_stage": 1, "workload.micro_batch": 1}, workers=1)
    assert found.baseline["plan"] in [row["plan"] for row in (*found.rows, *found.slower)]


def test_it_names_the_plans_that_it_cannot_tell_from_the_best(searched):
    _, result = searched
    best, *others = (*result.rows, *result.slower)
    near = result.to_dict()["indistinguishable"]
    assert near == others[: len(near)] and best["slower_by_range"] is None
    for row in others:
        low, high = row["slower_by_range"]
        assert low < row["step_time_us"] / best["step_time_us"] - 1 < high
        assert (row in near) == (low <= 0)
    assert near and "cannot tell it apart" in " ".join(result.findings)
