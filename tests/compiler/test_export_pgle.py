import json
from dataclasses import replace

import pytest

from simulator.base.errors import InputError
from simulator.cli.app import main
from simulator.compiler.export_pgle import export_pgle, export_target
from simulator.costs.prices import price_graph
from simulator.costs.registry import load_cost_model
from simulator.formats.hlo.files import read_hlo
from simulator.formats.pgle import read_pgle
from simulator.graph import Stage
from simulator.graph.builder import GraphBuilder
from simulator.scenario.run import run
from tests.costs.priced import H100
from tests.shared import BUILDS, shared


def compiled(**fields):
    builder = GraphBuilder("main", 16)
    body = builder.body("body")
    body.kernel("inner", time="7 us")
    body.collective("gather", "all-gather", "1 MiB")
    builder.loop("loop", body, 3, builder.parameter("p"))
    return replace(builder.build(), **{"fingerprint": "abc"} | fields)


def test_every_op_that_the_checker_wants_has_a_time_and_a_loop_has_its_kernels(tmp_path):
    export = export_pgle(compiled(), H100, "approximate", tmp_path)
    assert export.path == tmp_path / "abc.pbtxt" and export.xla_flag.endswith(f"={tmp_path}")
    assert read_pgle(export.path) == {"inner": 7, "gather.start": 5000, "gather": 1, "loop": 21}
    assert export.guessed_share == pytest.approx(5000 / 5007)


@pytest.mark.parametrize("fields", [{"fingerprint": ""}, {"stage": Stage.UNOPTIMISED}])
def test_a_graph_that_xla_did_not_compile_is_refused(tmp_path, fields):
    with pytest.raises(InputError, match="op names of a module that XLA compiled"):
        export_pgle(compiled(**fields), H100, "xla", tmp_path / "p.pbtxt")
    assert not list(tmp_path.iterdir())


def test_a_final_module_has_the_names_that_the_scheduler_asked_about(tmp_path):
    folder, names = shared("data/hlo/compiled/moe_scan_2x8"), {}
    for stage in ("before_lhs", "scheduled"):
        graph = read_hlo(folder / f"h100_sxm.lhs_sol.{stage}.hlo.gz")
        times_us = read_pgle(export_pgle(graph, H100, "xla", tmp_path / "p.pb").path)
        names[stage] = {name for name in times_us if not name.startswith("copy")}
    assert names["scheduled"] >= names["before_lhs"] > set()


def test_the_commands_export_read_back_as_the_truth_gives_the_same_step(tmp_path, capsys):
    out, graph = str(tmp_path / "p.pbtxt"), "mixtral_8x7b_2x8_scan"
    with pytest.raises(SystemExit):
        main(["export-pgle", graph, "--cost-model", "ring", "--out", out, "--json"])
    assert json.loads(capsys.readouterr().out)["cost_model"] == "ring"
    from_profile, from_ring = (run(graph, {"truth": truth}) for truth in (out, "ring"))
    assert from_profile.step_time_us == pytest.approx(from_ring.step_time_us, rel=1e-8)
    assert not any("the profile lacks" in warning for warning in from_profile.warnings)


def test_a_profile_that_names_the_wrapped_op_prices_its_async_start(tmp_path):
    module = shared("data/hlo/compiled/tiny_all_to_all_2x8/h100_sxm.lhs_sol.before_lhs.hlo.gz")
    graph = read_hlo(module)
    position, start = next(
        (p, op) for p, op in enumerate(graph.entry.ops) if op.hint("wrapped_name")
    )
    name = f"{graph.fingerprint}::{start.hint('wrapped_name')}"
    (tmp_path / "p.pbtxt").write_text(f'costs {{ name: "{name}" cost_us: 12 }}')
    prices = price_graph(graph, H100, load_cost_model(tmp_path / "p.pbtxt"))
    assert prices.costs[graph.entry.name][position].time_us == 12


@pytest.mark.parametrize("release", ["0.10.2", "0.11.2", "0.12.1"])
def test_a_final_module_names_every_transfer_as_the_scheduler_knew_it(release, tmp_path):
    stem = BUILDS / release / "moe_scan_ep_in_node_2x8.h100_sxm.lhs_sol"
    times = {}
    for stage in ("before_lhs", "scheduled"):
        export_target(f"{stem}.{stage}.hlo.gz", tmp_path / f"{stage}.pbtxt", "xla")
        times[stage] = read_pgle(tmp_path / f"{stage}.pbtxt")
    starts = [op.name for op in read_hlo(f"{stem}.before_lhs.hlo.gz").ops() if op.kind == "start"]
    assert {n: times["scheduled"].get(n) for n in starts} == {
        n: times["before_lhs"][n] for n in starts
    }


def test_collectives_are_stated_longer_where_that_hides_late_starts(tmp_path):
    module = shared("data/gpu/mixtral_8x7b_bf16_2x8/lhs_sol.hlo.gz")
    export = export_target(module, tmp_path / "p.pbtxt")
    assert 1 < export.slack <= 1.5
    steps_us = [
        run(module, {"scheduler": "lhs", "estimator": each}).step_time_us
        for each in (str(export.path), "hardware")
    ]
    assert steps_us[0] < 0.995 * steps_us[1]
