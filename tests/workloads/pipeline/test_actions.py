import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.workloads.pipeline.actions import (
    Action,
    B,
    F,
    I,
    W,
    check_actions,
    parse_actions,
)
from simulator.workloads.pipeline.memory import early_peaks, peaks_of
from simulator.workloads.pipeline.registry import SCHEDULES


def actions(text):
    return list(parse_actions(text))


def run(lists, stages, microbatches, **keys):
    workload = {
        "model": {"layers": stages, "hidden": 2048, "heads": 16, "vocab": 128},
        "parallel": {"pp": len(lists), "dp": 1, "tp": keys.pop("tp", 1)},
        "global_batch": microbatches,
        "pipeline": {
            "actions": [" ".join(map(str, each)) for each in lists],
            "interleave": stages // len(lists),
        },
    }
    return sim.run({"workload": workload | keys})


def test_1f1b_warms_up_alternates_and_cools_down():
    assert list(SCHEDULES["1f1b"].actions(0, 2, 1, 3)) == actions("0F0 0F1 0B0 0F2 0B1 0B2")
    assert list(SCHEDULES["1f1b"].actions(1, 2, 2, 2)) == actions("1F0 1F1 3F0 3B0 3F1 3B1 1B0 1B1")


@given(st.sampled_from(["1f1b", "gpipe"]), st.integers(1, 5), st.integers(1, 3), st.integers(1, 40))
def test_each_schedule_is_valid_and_its_early_peak_is_its_peak(name, ranks, chunks, microbatches):
    shape = ranks, chunks, microbatches
    lists = [list(SCHEDULES[name].actions(rank, *shape)) for rank in range(ranks)]
    check_actions(lists, ranks * chunks, microbatches)
    sizes = dict.fromkeys(range(ranks * chunks), 1)
    for rank, each in enumerate(lists):
        early = early_peaks(SCHEDULES[name].actions, rank, *shape)
        assert early.most_bytes(sizes, sizes) == peaks_of(each).most_bytes(sizes, sizes)


def test_a_deferred_weight_gradient_keeps_its_inputs():
    peaks = peaks_of(actions("0F0 0I0 0F1 0I1 0F2 0W0 0W1 0B2"))
    assert peaks.most_bytes({0: 10}, {0: 4}) == 18


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("0F0 0B0 0F1 0B1", "1F0 1F1 1B0 1B1", "deadlocks, with rank 0 at 0B0, rank 1 at 1F1"),
        ("0F0 0F1 0B0 0I1", "1F0 1B0 1F1 1B1", "leaves out"),
        ("0F0 0F1 0B0 0W1", "1F0 1B0 1F1 1B1", "rank 0 cannot run 0W1"),
        ("0F0 0F1 0B0", "1F0 1B0 1F1 1B1 0B1", "rank 1 cannot run 0B1"),
    ],
)
def test_an_invalid_list_is_refused(first, second, message):
    with pytest.raises(sim.InputError, match=message):
        run([actions(first), actions(second)], 2, 2)


def test_deferring_weight_gradients_fills_the_bubble():
    plain = [list(SCHEDULES["1f1b"].actions(rank, 2, 1, 2)) for rank in range(2)]
    deferred = [actions("0F0 0F1 0I0 0W0 0I1 0W1"), actions("1F0 1I0 1F1 1I1 1W0 1W1")]
    before, after = (run(lists, 2, 2, framework="xla") for lists in (plain, deferred))
    assert after.compute_us == pytest.approx(before.compute_us, rel=0.02)
    assert after.step_time_us < 0.93 * before.step_time_us


def random_lists(seed, ranks, chunks, microbatches):
    """Any placement of the stages, and any order that their dependencies allow."""
    draw, stages = random.Random(seed), ranks * chunks
    rank_of = draw.sample([*range(ranks)] * chunks, stages)
    lists, ready = [[] for _ in range(ranks)], [Action(0, n, F) for n in range(microbatches)]
    while ready:
        stage, batch, computes, _ = action = ready.pop(draw.randrange(len(ready)))
        lists[rank_of[stage]].append(action)
        if computes is F and stage + 1 < stages:
            ready.append(Action(stage + 1, batch, F))
        elif computes is not W and stage >= (computes is not F):
            ready.append(Action(stage - (computes is not F), batch, draw.choice([B, I])))
        ready += [Action(stage, batch, W)] * (computes is I)
    return lists


def work_of(result):
    graph, found = result.timeline.schedule.graph, Counter()
    for program in graph.programs:
        for name, runs in graph.executions(program).items():
            for op in graph.computations[name].ops:
                if isinstance(op.work, sim.Matmul):
                    found["flops"] += runs * op.work.flops
                elif op.kind is sim.Kind.START:
                    found[op.work.kind] += runs
    return found


@given(
    st.integers(0, 10**6),
    st.tuples(st.integers(2, 3), st.integers(1, 2), st.integers(1, 4)),
    st.sampled_from(["megatron", "xla"]),
    st.booleans(),
)
def test_the_builder_runs_any_valid_list(seed, shape, framework, overlap):
    ranks, chunks, microbatches = shape
    keys = {"framework": framework, "overlap": overlap, "tp": 2}
    usual = [list(SCHEDULES["1f1b"].actions(rank, *shape)) for rank in range(ranks)]
    expected, result = (
        run(lists, ranks * chunks, microbatches, **keys)
        for lists in (usual, random_lists(seed, *shape))
    )
    work = work_of(result)
    assert work["flops"] == work_of(expected)["flops"] and work["send"] == work["recv"]
    assert result.bound_us <= result.step_time_us * (1 + 1e-9)
