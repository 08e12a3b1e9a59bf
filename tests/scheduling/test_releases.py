"""`lhs` and `xla` against what each release of XLA recorded for our own programs."""

import json
from dataclasses import replace

import pytest

import simulator as sim
from simulator.accuracy.validation.xla import check_module, validate_xla
from simulator.base.files import read_text
from simulator.costs.prices import price_graph
from simulator.costs.registry import load_cost_model
from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import Kind
from tests.cli.helpers import lhsim
from tests.formats.hlo.modules import module
from tests.shared import BUILDS, bundled_builds, shared

MOE = "moe_scan_ep_in_node_2x8.h100_sxm.lhs_sol"


def assert_parity(extra):
    assert extra["same_position_share"] == 1
    assert (extra["worst_collective_error"] or 0) < 0.001
    assert (extra["worst_matmul_error"] or 0) < 0.001
    assert abs(extra["final_memory_error"]) < 0.02


@pytest.mark.parametrize("row", bundled_builds())
def test_costs_and_order_are_those_of_the_release_that_the_module_shows(row):
    check = check_module(row, BUILDS)
    assert check.extra["xla_release"] == row["jax"]
    assert_parity(check.extra)


def test_the_reference_builds_of_jax_0_12():
    for check in validate_xla(shared("data/hlo/jax-0.12/manifest.json")).rows:
        assert_parity(check.extra)


@pytest.mark.parametrize(
    ("name", "gpu"), [("8_1x8.b200", "b200"), ("8_1x8.h200", "h200"), ("2_1x8.gb200", "gb200")]
)
def test_xlas_own_all_reduce_kernels_cost_what_its_scheduler_waited_for_them(name, gpu):
    stem = BUILDS / f"0.12.1/collectives_of_{name}.lhs_sol"
    graph = read_hlo(f"{stem}.before_lhs.hlo.gz")
    timeline = json.loads(read_text(f"{stem}.timeline.json.gz"))["computations"]
    starts_us = {row[0]: row[1] for row in timeline[graph.entry.name]["instructions"]}
    cluster = sim.Cluster(gpu=gpu, gpus_per_node=8)
    costs, ops = price_graph(graph, cluster, load_cost_model("xla")).costs, graph.entry.ops
    pairs = [(s, d) for s, d in graph.entry.done_of.items() if ops[s].is_collective_fusion]
    assert len(pairs) >= 6
    for start, done in pairs:
        waited_us = starts_us[ops[done].name] - starts_us[ops[start].name]
        assert costs[graph.entry.name][start].time_us == pytest.approx(waited_us, rel=0.001)


def test_memory_fences_are_added_to_a_module_that_lacks_them():
    fenced = read_hlo(BUILDS / "0.12.1/llama_fsdp_4layer_1x8.b200.lhs_sol.before_lhs.hlo.gz")
    ops = tuple(op._replace(after=()) if op.kind is Kind.START else op for op in fenced.entry.ops)
    computations = {**fenced.computations, fenced.entry.name: replace(fenced.entry, ops=ops)}
    bare = replace(fenced, computations=computations)
    unaware = replace(bare, xla_releases=(), chosen_release="0.12.1")

    def order(graph):
        return sim.schedule(graph, sim.Cluster(gpu="b200")).op_names()

    assert order(unaware) == order(fenced) != order(bare)


COPIES = """
p = f32[64] parameter(0)
i = s32[] parameter(1)
early = f32[64] negate(p)
late = f32[64] negate(early)
s1 = ((f32[64], s32[]), f32[8]) fusion-start(late, i), kind=kLoop, calls=slice
s2 = ((f32[64], s32[]), f32[8]) fusion-start(early, i), kind=kLoop, calls=slice
d1 = f32[8] fusion-done(s1)
d2 = f32[8] fusion-done(s2)
ROOT t = tuple(d1, d2)
"""
SLICE = """slice { x = f32[64] parameter(0) j = s32[] parameter(1)
ROOT y = f32[8] dynamic-slice(x, j), dynamic_slice_sizes={8} }"""


@pytest.mark.parametrize(("release", "last"), [("0.11", "d2"), ("0.12", "d1")])
def test_from_0_12_the_copy_whose_data_is_made_later_ends_later(release, last):
    graph = parse_hlo(module(COPIES, before=SLICE))
    result = sim.run(graph, {"scheduler": "lhs", "xla_release": release})
    assert result.timeline.schedule.op_names()["main"][-2] == last


@pytest.mark.parametrize(
    ("written", "release"), [("0.10", "0.10.2"), ("0.12.0", "0.12.1"), ("jax 0.11", "0.11.2")]
)
def test_the_key_sets_the_release_and_the_result_reports_it(written, release):
    module = BUILDS / f"0.12.1/{MOE}.before_lhs.hlo.gz"
    result = lhsim("run", module, "--set", f"xla_release={written}", "--json").json
    assert result["xla_release"] == release
    assert (result["step_time_us"] == sim.run(module).step_time_us) == (release == "0.12.1")


def test_an_unknown_release_is_refused_with_the_known_ones():
    assert "0.10.2, 0.11.2" in lhsim("run", "fsdp_layer", "--set", "xla_release=0.4.35").refusal


def test_only_0_12_has_tables_for_gb200():
    def warnings(release):
        return " ".join(
            sim.run("fsdp_layer", {"cluster.gpu": "gb200", "xla_release": release}).warnings
        )

    assert "no measured tables for gb200" in warnings("0.11")
    assert "no measured tables" not in warnings("0.12")


def test_a_stored_graph_keeps_its_release_and_its_groups(tmp_path):
    graph = read_hlo(BUILDS / "0.11.2/grouped_2x8.h100_sxm.lhs_sol.scheduled.hlo.gz")
    sim.write_graph(graph, tmp_path / "graph.json")
    assert sim.run(tmp_path / "graph.json").to_dict() == sim.run(graph).to_dict()
