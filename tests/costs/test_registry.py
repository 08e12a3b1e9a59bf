import importlib.metadata
import json
import pickle
from dataclasses import dataclass

import pytest

from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError
from simulator.base.spec import Spec, parse_spec
from simulator.costs import registry
from simulator.costs.model import Cost
from simulator.costs.registry import (
    CostModelRef,
    cost_model_names,
    load_cost_model,
    register_cost_model,
)
from simulator.graph import Attention, Collective, CollectiveKind, HostCopy, Kernel, Matmul
from simulator.graph.builder import GraphBuilder
from simulator.hardware.cluster import Cluster
from tests.costs.priced import MiB, collective, cost, prices, time_us

NAMES = ("ring", "s-curve", "perf-table", "approximate", "xla", "xla-before-a2a", "hardware")
MATMUL = Matmul(4096, 4096, 4096)
GATHER = collective("all-gather", 64 * MiB)


@dataclass
class Flat:
    """Every collective takes the same time."""

    flat_us: float = 7.0

    def price(self, op, cluster):
        return Cost(self.flat_us, "flat") if isinstance(op.work, Collective) else None


class Roles(Spec):
    estimator: CostModelRef = "xla"


@pytest.fixture(autouse=True)
def no_plugins(monkeypatch):
    monkeypatch.setattr(registry, "_registered", {})


def refusal(spec):
    with pytest.raises(InputError) as caught:
        parse_spec(Roles, Document({"estimator": spec}))
    return str(caught.value)


@pytest.mark.parametrize("gpu", ["h100-sxm", "b200", "a100", "l40s"])
@pytest.mark.parametrize("name", NAMES)
def test_every_named_model_prices_and_explains_every_kind_of_work(name, gpu):
    builder = GraphBuilder("main", 16)
    for kind in CollectiveKind:
        for size in (8, 16):
            builder.collective(f"{kind}.{size}", kind, "4 MiB", groups=size)
    works = MATMUL, Kernel(MiB, MiB), Attention(1, 8, 8, 512, 512, 64, 64), HostCopy(MiB, True)
    for index, work in enumerate(works):
        builder.done(f"done.{index}", builder.start(f"start.{index}", work))
        builder.compute(f"kernel.{index}", work)
    priced = prices(name, builder, Cluster(gpu=gpu, nodes=2))
    pairs = zip(builder.build().entry.ops, priced.costs["main"], strict=True)
    costs = [each for op, each in pairs if op.does_work]
    assert priced.model == name and load_cost_model(name).by_work
    assert all(each.time_us > 0 and each.why for each in costs)
    assert any(each.demands for each in costs) == (name == "hardware")


def test_the_bundled_names_are_listed_with_descriptions():
    assert all(cost_model_names()[name] for name in (*NAMES, "profile"))


def test_the_first_rule_that_applies_and_answers_wins():
    model = {
        "rules": [
            {"when": {"op": "all-gather", "max_size": "1 MiB"}, "time": "1 us"},
            {"when": {"where": "across-nodes", "min_size": "1 GiB"}, "time": "2 us"},
            {"use": "perf-table"},
            {"when": {"op": ["collective"]}, "time": "3 us"},
        ]
    }
    times = [time_us(model, collective("all-gather", size)) for size in (MiB, 1 << 30, MiB + 1)]
    assert times == [1, 2, 3]
    inside = collective("all-gather", 1 << 30, size=8)
    assert time_us(model, inside) == time_us("xla", inside)
    with pytest.raises(InputError, match="has no price"):
        cost(model, Kernel())


def test_rules_go_ahead_of_a_named_model_and_match_targets_and_names():
    rules = [
        {"when": {"target": "my_*"}, "time": "40 us"},
        {"when": {"name": "*/mlp/*"}, "time": "2 ms"},
    ]
    builder = GraphBuilder("main", 16)
    builder.compute("a", MATMUL, target="my_gemm")
    builder.compute("b", MATMUL, label="jit(f)/mlp/dot")
    builder.compute("c", MATMUL)
    priced = prices({"name": "xla", "rules": rules}, builder).costs["main"]
    assert [each.time_us for each in priced] == pytest.approx([40, 2000, 176.16])


def test_a_parameter_reaches_nested_blocks_and_leaves_the_bundled_model_alone():
    usual_us = time_us("xla", GATHER)
    tuned_us = time_us({"name": "xla-before-a2a", "nccl_op_launch_us": 145}, GATHER)
    assert tuned_us == pytest.approx(usual_us + 100)
    assert time_us("xla-before-a2a", GATHER) == usual_us


def test_a_fallback_takes_the_place_of_the_last_rule():
    model = {"name": "ring", "fallback": "approximate"}
    assert (time_us(model, MATMUL), cost(model, GATHER)) == (1000, cost("ring", GATHER))


def test_paths_are_relative_to_the_file_that_holds_them(tmp_path):
    (tmp_path / "costs").mkdir()
    (tmp_path / "costs/inner.yaml").write_text("rules: [{time: 5 us}]")
    (tmp_path / "costs/mine.yaml").write_text("version: 1\nrules: [{use: inner.yaml}]")
    (tmp_path / "study.yaml").write_text("estimator: costs/mine.yaml")
    reference = parse_spec(Roles, read_document(tmp_path / "study.yaml")).estimator
    assert (load_cost_model(reference).name, time_us(reference, MATMUL)) == ("mine", 5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("xal", 'estimator: unknown cost model "xal". Did you mean "xla"?'),
        ({"name": "xal"}, "estimator.name: unknown cost model"),
        ({"name": "xla", "rtt": 1}, 'estimator.rtt: unknown key "rtt". Did you mean "rtt_us"?'),
        ({"name": "xla", "rtt_us": -1}, "estimator.rtt_us: it should be greater"),
        ({"rules": [{"use": "rng"}]}, 'estimator.rules.0.use: unknown cost model "rng"'),
        ({"rules": [{"use": {"name": "ring", "latency": 3}}]}, "estimator.rules.0.use.latency: "),
        ({"rules": [{"when": {"op": "gemm"}, "time": 0}]}, "estimator.rules.0.when.op: unknown"),
        ({"rules": [{"when": {"op": "matmul"}}]}, "estimator.rules.0: a rule needs either"),
        ({"name": "hardware", "fallback": "xla"}, "estimator.fallback: "),
        ({"rtt_us": 1}, "estimator: a cost model is a name"),
        (3, "estimator: a cost model is a name"),
    ],
)
def test_a_mistake_is_reported_under_its_key(spec, message):
    assert refusal(spec).startswith(message)


def test_a_mistake_in_a_file_names_its_line(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_text("version: 1\nrules:\n  - use: ring\n  - use:\n      name: xla\n      rt: 1\n")
    assert refusal(str(path)).startswith(f"{path}:6: rules.1.use.rt: unknown key")


def test_files_that_use_themselves_or_multiply_without_end_are_refused(tmp_path, monkeypatch):
    (tmp_path / "self.yaml").write_text("rules: [{use: self.yaml}]")
    assert "uses itself" in refusal(str(tmp_path / "self.yaml"))
    monkeypatch.setattr(registry, "_MAX_RULES", 100)
    for level in range(20):
        (tmp_path / f"{level}.yaml").write_text("rules:\n" + f"- use: {level + 1}.yaml\n" * 2)
    (tmp_path / "20.yaml").write_text("rules: [{time: 1 us}]")
    assert "may hold 100 rules" in refusal(str(tmp_path / "0.yaml"))


def test_a_reference_dumps_to_json_and_a_model_pickles():
    for spec, dumped in (({"name": "xla", "rtt_us": 2}, None), (Flat(), "Flat")):
        assert json.loads(Roles(estimator=spec).model_dump_json())["estimator"] == (dumped or spec)
    assert cost(pickle.loads(pickle.dumps(load_cost_model("xla"))), GATHER) == cost("xla", GATHER)


@pytest.mark.parametrize("plugin", [Flat, Flat(), lambda: Flat()])
def test_a_plugin_need_price_only_collectives(plugin):
    register_cost_model("flat", plugin)
    assert time_us("flat", GATHER) == 7
    assert cost("flat", MATMUL) == cost(Flat(), MATMUL) == cost("hardware", MATMUL)
    assert "flat" in cost_model_names()


def test_a_plugins_class_takes_parameters_and_serves_in_rules():
    register_cost_model("flat", Flat)
    model = {"name": "xla", "rules": [{"use": {"name": "flat", "flat_us": 9}}]}
    assert (time_us(model, GATHER), cost(model, MATMUL)) == (9, cost("xla", MATMUL))
    with pytest.raises(InputError, match="Pick another"):
        register_cost_model("xla", Flat)


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "flat_costs.py").write_text("from simulator.costs.ring import Ring")
    info = tmp_path / "flat_costs-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: flat-costs\nVersion: 1")
    (info / "entry_points.txt").write_text(
        "[lhsim.cost_models]\ntheirs = flat_costs:Ring\nbroken = flat_costs:Gone"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert cost("theirs", GATHER) == cost("ring", GATHER)
    assert cost_model_names()["theirs"] == "plugin: flat_costs:Ring"
    assert "does not load" in refusal("broken")
    monkeypatch.setattr(importlib.metadata, "entry_points", None)
    assert load_cost_model("xla").name == "xla"
