"""A plugin changes only the prices that it gives."""

import pytest

import simulator as sim
from simulator.costs import registry
from simulator.scheduling import registry as schedulers
from tests.cli.helpers import lhsim
from tests.shared import BUILDS

TRAINING = {
    "workload": {"model": "mixtral-8x7b", "global_batch": 64, "parallel": {"pp": 4, "ep": 8}},
    "cluster": {"nodes": 4},
}
PLUGIN = """
import simulator as sim

class Gathers:
    def price(self, op, cluster):
        return sim.Cost(1000.0) if op.kind == "start" and op.work.kind == "all-gather" else None

sim.register_cost_model("gathers", Gathers())
"""


class Declines:
    def price(self, op, cluster):
        return None


@pytest.fixture(autouse=True)
def _nothing_stays_registered(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})
    monkeypatch.setattr(schedulers, "_registered", {})
    sim.register_cost_model("declines", Declines())


def figures(result):
    return {
        key: value for key, value in result.to_dict().items() if key.endswith(("_us", "_bytes"))
    }


@pytest.mark.parametrize("model", ["declines", Declines(), {"name": "declines"}])
@pytest.mark.parametrize("release", ["0.10.2", "0.12.1"])
def test_an_estimator_that_declines_all_schedules_as_xla(model, release):
    module = BUILDS / release / "moe_scan_ep_in_node_2x8.h100_sxm.lhs_sol.before_lhs.hlo.gz"
    result = sim.run(module, {"estimator": model})
    assert figures(result) == figures(sim.run(module))
    assert result.to_dict()["estimator_plugin_share"] == 0
    assert "priced 0 of" in result.warnings[-1]


def test_a_truth_that_declines_all_runs_as_hardware():
    assert figures(sim.run(TRAINING, {"truth": "declines"})) == figures(sim.run(TRAINING))


def test_a_fallback_takes_the_declined_ops():
    own = {"name": "declines", "fallback": "ring"}
    runs = [sim.run("mixtral_8x7b_2x8_scan", {"estimator": each}) for each in (own, "ring", "xla")]
    assert figures(runs[0]) == figures(runs[1]) != figures(runs[2])


def test_the_command_line_loads_a_file_and_reports_its_share(tmp_path):
    (path := tmp_path / "mine.py").write_text(PLUGIN)
    result = lhsim("run", "fsdp_layer", "--set", "truth=gathers", "--plugin", path, "--json").json
    gathers = lhsim("inspect", "fsdp_layer", "--json").json["collectives"]["all-gather"]
    gathers_us = 1000 * gathers["count"]
    share = gathers_us / (result["compute_us"] + result["comm_us"])
    # The share is of prices at the usual clock, and this step waits so much that it clocks higher.
    assert share * 0.85 < result["truth_plugin_share"] < share
    compared = lhsim("compare", "fsdp_layer", "--estimators", "xla,gathers", "--plugin", path)
    assert "The plugin gathers priced" in compared.err


@pytest.mark.parametrize(
    ("text", "message"),
    [("x = 1", "registers nothing"), ("\n1 / 0", ":2: the plugin does not"), ("def", ":1: the")],
)
def test_a_file_that_is_no_plugin_gets_one_message(tmp_path, text, message):
    (path := tmp_path / "mine.py").write_text(text)
    assert message in lhsim("run", "fsdp_layer", "--plugin", path).refusal


def test_a_scenario_cannot_load_one(tmp_path):
    (tmp_path / "mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for key in ("plugin", "truth"):
        (path := tmp_path / "job.yaml").write_text(f"workload: fsdp_layer\n{key}: ./mine.py")
        assert lhsim("run", path).refusal
    assert not (tmp_path / "ran").exists()


def test_a_truth_that_declines_all_is_explained_as_hardware():
    usual, declining = (
        sim.explain("mixtral_8x7b_2x8_scan", overrides={"truth": truth}).to_dict()["what_if"]
        for truth in ("hardware", "declines")
    )
    assert usual == declining
