"""What needs no JAX. real_xla/ has the rest."""

import json

import pytest

import simulator as sim
from simulator.studies.tune.finish import _as_python
from simulator.studies.tune.ladder import Rung
from simulator.studies.tune.moves import MOVES
from tests.cli.helpers import lhsim
from tests.shared import CASES

MODULE = "llama_fsdp_scan_2x8"


def test_a_compiled_module_gets_what_needs_no_compile_and_is_told_the_rest(tmp_path):
    outcome = lhsim("tune", MODULE, "--out", str(tmp_path), "--json")
    answer = json.loads(outcome.out)
    assert answer["baseline_step_time_us"] == sim.run(MODULE).step_time_us
    assert answer["step_time_us"] < 0.98 * answer["baseline_step_time_us"]
    assert answer["compiles"] == 0
    assert "nic_bandwidth" in answer["network"]["assumed"]
    assert any("left out: pipelining" in warning for warning in answer["warnings"])
    # The module is from JAX 0.10 and donates its weights, so only a profile can be used.
    assert [row["name"] for row in answer["rows"]] == ["XLA as it is", "a profile"]
    profiled = sim.run(MODULE, {"xla_flags": answer["xla_flags"]})
    assert profiled.step_time_us == pytest.approx(answer["step_time_us"])


def test_a_small_gain_is_said_to_be_inside_the_error():
    before, after = (sim.run(MODULE, {"estimator": name}) for name in ("xla", "s-curve"))
    assert 0 < Rung("", (), after, before).gain < 0.015
    assert Rung("", (), after, before).remarks == "inside the error"
    assert (
        Rung(
            "", (), sim.run(MODULE, {"scheduler": "search"}), sim.run(MODULE, {"scheduler": "sync"})
        ).remarks
        == ""
    )


def test_flags_for_loops_are_tried_only_where_a_loop_has_collectives():
    def proposed(name):
        result = sim.run(name)
        return " ".join(flag for move in MOVES for each in move(result) for flag in each.flags)

    assert "pipelined_all_gather" in proposed(MODULE)
    assert "double_buffering" in proposed(MODULE)
    unrolled = next((CASES / "explain-control-edge").glob("*.yaml"))
    assert "pipelined" not in proposed(unrolled)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["missing.py:step"], "no such file"),
        (["fsdp_layer"], "lhsim plan"),
        ([MODULE, "--time-limit", "0"], "above 0"),
        ([MODULE, "--set", "estimator=ring"], "only keys of"),
    ],
)
def test_bad_input_is_refused(arguments, said, tmp_path):
    outcome = lhsim("tune", *arguments, "--out", str(tmp_path))
    assert (outcome.code, said in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"budget": "10 s"}, "counts the sweeps"),
        ({"scheduler": "optimal"}, "would hang"),
        ({"scheduler": {"time_limit": "2 s"}}, "would hang"),
        ({"save": "a", "load": "b"}, "not both"),
        ({"load": "."}, "no saved order"),
        ({"save": True}, "names a folder"),
        ({"scheduler": None}, "a name or a dict"),
        ({"scheduler": {"robust": "nope"}}, "nope"),
    ],
)
def test_schedule_jax_refuses_what_could_differ_between_processes(
    keys, said, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(sim.InputError, match=said):
        sim.schedule_jax(**keys)


@pytest.mark.parametrize(
    "gpu", ["b200", {"name": "h100-sxm", "memory": "94 GB"}], ids=["bundled", "changed"]
)
def test_the_line_for_the_script_gives_the_same_cluster(gpu):
    keys = {
        "cluster.gpu": gpu,
        "cluster.nic_bandwidth": "200 Gb/s",
        "cluster.nvlink_latency": "5 us",
    }
    result = sim.run(MODULE, keys)
    line = _as_python(result).removeprefix("sim.schedule_jax")
    assert eval(line) == result.timeline.cluster


def test_a_flag_that_would_abort_xla_is_refused_first(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_no_such_flag=1")
    with pytest.raises(sim.InputError, match="in XLA_FLAGS"):
        sim.tune("missing.py:step", tmp_path)
