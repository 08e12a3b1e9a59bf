import pytest

from simulator.graph.builder import GraphBuilder
from simulator.reports.explain.names import layer_number, plain
from simulator.reports.explain.repeats import Run, find_runs
from simulator.studies.explain.study import explain
from tests.reports.explain.drawn import explained
from tests.shared import shared


def layers(explanation):
    return {(r["block"], r["layer"]): r["time_us"] for r in explanation.to_dict()["layers"]}


@pytest.mark.parametrize(
    ("label", "name", "layer"),
    [
        ("jit(f)/transpose(jvp(Net))/layers_7/checkpoint/mlp/dot", "Net/layers_*/mlp/dot", 7),
        ("model.layers.12.self_attn", "model.layers.*.self_attn", 12),
        ("transformer.h.3.mlp", "transformer.h.*.mlp", 3),
        ("jit(step)/shard_map/jvp()/while/body/closed_call/all_gather", "all_gather", None),
        ("(all-gather.12:all-gather.16)", "all-gather", None),
        ("player_2/batch.4", "player_2/batch", None),
    ],
)
def test_names_lose_their_plumbing_and_give_their_layer(label, name, layer):
    assert (plain(label), layer_number(label)) == (name, layer)


def test_named_layers_take_the_unnamed_ops_that_feed_them():
    b = GraphBuilder(devices=2)
    y = b.kernel("embed", time="1 us", label="embed")
    for layer in range(2):
        w = b.collective(f"w{layer}", "all-gather", 1024, time=f"{10 + layer} us")
        y = b.kernel(f"y{layer}", y, w, time="100 us", label=f"jvp(layers_{layer})/dot")
    b.kernel("dy", y, time="200 us", label="transpose(jvp(layers_1))/dot")
    assert layers(explained(b)) == {
        ("outside the layers", None): 1,
        ("forward layers", 0): 110,
        ("forward layers", 1): 111,
        ("backward layers", 1): 200,
    }


def test_unnamed_layers_are_found_from_their_shapes():
    b = GraphBuilder(devices=2)
    y = b.matmul("embed", m=8, n=8, k=99, time="1 us")
    for layer in range(5):
        w = b.collective(f"w{layer}", "all-gather", 1024, time=f"{10 + layer} us")
        up = b.matmul(f"up{layer}", y, m=8, n=32, k=8, time="40 us")
        y = b.matmul(f"down{layer}", up, w, m=8, n=8, k=32, time="60 us")
    b.matmul("head", y, m=8, n=99, k=8, time="2 us")
    expected = {("layers", layer): 110 + layer for layer in range(5)}
    assert layers(explained(b)) == expected | {("outside the layers", None): 3}


def test_runs_take_their_shortest_period_and_do_not_overlap():
    sequence = [9, *[1, 2, 2] * 6, 8, *[3, 4] * 4, 7]
    assert find_runs(sequence) == [Run(1, 18, 3), Run(20, 8, 2)]
    assert find_runs([1, 2, 2, 3]) == find_runs([]) == []


def test_a_scanned_model_shows_its_loops_and_their_trips():
    rows = {row[0]: row[1] for row in explain("mixtral_8x7b_2x8_scan").tables()[0].rows}
    assert rows["forward loop"].startswith("32 × ")
    assert rows["backward loop"].startswith("31 × ")


def test_the_nameless_mixtral_benchmark_has_32_layers_each_way():
    folder = shared("data/hlo/compiled/mixtral_8x7b_bf16_2x8")
    breakdown = explain(folder / "h100_sxm.lhs_sol.scheduled.hlo.gz").breakdown
    for block in ("forward layers", "backward layers"):
        times = sorted(
            s.compute_us for place, s in breakdown.layers.items() if place.block == block
        )
        assert len(times) == 32
        assert times[-2] < 1.1 * times[1]
    assert breakdown.blocks["outside the layers"].time_us < 0.05 * breakdown.timeline.step_time_us
