"""Inputs after real files and public reports, each of which once gave a wrong answer."""

from dataclasses import replace

import pytest

import simulator as sim
from simulator.graph import CollectiveKind, Groups
from tests.cli.helpers import lhsim
from tests.shared import CASES


def run(name, *settings):
    return lhsim("run", CASES / name, "--json", *(f"--set={each}" for each in settings)).json


def test_each_collective_of_a_group_is_priced_by_its_own_ranks():
    apart = run("hlo-scale-up-stream/scale_up_domain.hlo", "execution.comm_streams=1")
    result = run("hlo-collective-group/collectives_group.hlo")
    assert result["step_time_us"] == pytest.approx(apart["comm_us"], rel=0.01)
    counts = lhsim("inspect", CASES / "hlo-collective-group/collectives_group.hlo", "--json").json
    assert counts["collectives"]["all-reduce"]["count"] == 2
    assert counts["collectives"]["all-reduce"]["cross_node"] == 1


def test_the_scale_up_domain_has_a_stream_of_its_own():
    result = run("hlo-scale-up-stream/scale_up_domain.hlo")
    assert result["step_time_us"] == pytest.approx(2910, rel=0.02)
    assert result["comm_us"] == pytest.approx(3470, rel=0.02)


def test_a_reduce_to_one_rank_is_a_collective():
    result = run("hlo-collective-reduce/collective_reduce.hlo")
    assert result["compute_us"] == 0
    assert result["comm_us"] > 8192 * 8192 * 2 / 50e3


def test_compact_tuples():
    longhand = run("hlo-compact-tuples/compact_gte_longhand.hlo")
    assert run("hlo-compact-tuples/compact_gte.hlo") == longhand
    assert longhand["step_time_us"] - longhand["host_wait_us"] == pytest.approx(520, rel=0.02)


@pytest.mark.parametrize("command", ["run", "inspect", "compare", "explain"])
def test_loops_nested_beyond_reason_are_refused(command):
    assert "Lower their trip counts" in lhsim(command, CASES / "hlo-nested-trips/nest.json").refusal


def test_a_computation_by_itself_is_the_entry():
    facts = lhsim("inspect", CASES / "hlo-no-header/bare.hlo", "--json").json
    assert (facts["gpus"], facts["collectives"]["all-gather"]["count"]) == (4, 1)
    assert "marked ENTRY" in facts["warnings"][-1]


@pytest.mark.parametrize("name", ["hlo-no-space/tight.hlo", "hlo-pasted-repr/pasted.hlo"])
def test_other_spellings_run(name):
    assert run(name)["compute_us"] > 0


def test_transformer_engines_matmul_takes_what_the_same_dot_takes():
    result, control = run("hlo-te-gemm/gemm.hlo"), run("hlo-te-gemm/control.hlo")
    assert result["step_time_us"] == control["step_time_us"] > 3900
    assert result["estimator_step_time_us"] == 10


def test_a_dump_gives_its_step_and_says_that_it_was_for_another_maker():
    picked, maker = run("dump-picks-helper/dump")["warnings"]
    assert ("jit_step" in picked, "AMD GPU (gfx942)" in maker) == (True, True)


def statuses(name, *settings):
    return [flag["status"] for flag in run(name, *settings)["xla_flags"]]


def test_flags_from_a_dockerfile():
    assert statuses("flags-dockerfile/job.yaml") == ["applied"]


def test_todays_pipelining_flags_need_a_recompile_and_abort_an_older_release():
    assert statuses("flags-new-pipelining/job.yaml") == ["needs recompile"] * 3
    assert statuses("flags-new-pipelining/job.yaml", "xla_release=0.10") == ["aborts XLA"] * 3


def test_typos_and_retired_flags_abort_xla():
    aborts = ["aborts XLA"]
    expected = ["applied", *aborts * 3, "no effect", "applied", *aborts]
    assert statuses("flags-that-abort-xla/r20.yaml") == expected
    warnings = " ".join(run("flags-that-abort-xla/r20.yaml")["warnings"])
    assert "retired" in warnings
    assert "did you mean --xla_gpu_enable_pipelined_all_gather?" in warnings


def test_a_group_waits_for_the_ranks_of_all_its_collectives():
    builder = sim.GraphBuilder(devices=4)
    inside, across = (
        sim.Collective(CollectiveKind.ALL_REDUCE, 8, Groups.strided(4, 2, stride))
        for stride in (1, 2)
    )
    first = builder.kernel("first", time="1 ms")
    builder.done("done", builder.start("group", replace(inside, grouped_with=(across,)), first))
    slow = {"execution.stragglers": {0: 3}}
    assert min(rank.end_us for rank in sim.run(builder.build(), slow).timeline.ranks) > 3000
