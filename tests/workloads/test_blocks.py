from dataclasses import dataclass

import pytest

import simulator as sim
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks.block import Block
from simulator.workloads.blocks.ops import Linear, Tag, share
from simulator.workloads.blocks.registry import BLOCKS

SHAPE = {"layers": 4, "hidden": 512, "heads": 8}


@dataclass(frozen=True)
class Adapter(Block):
    name = "adapter"

    rank: int = 64

    def ops(self, tp):
        width = share(self.rank, tp)
        return [
            Linear("adapter.in", self.hidden, width, Tag.UP, "column"),
            Linear("adapter.out", width, self.hidden, Tag.DOWN, "row"),
        ]


def matmul_flops(result):
    graph = result.timeline.schedule.graph
    return sum(
        op.work.flops * runs
        for name, runs in graph.executions().items()
        for op in graph.computations[name].ops
        if isinstance(op.work, sim.Matmul)
    )


@pytest.mark.parametrize(("mode", "passes"), [("train", 3), ("prefill", 1)])
def test_a_new_block_needs_only_its_class_and_its_name(monkeypatch, mode, passes):
    monkeypatch.setitem(BLOCKS, "adapter", Adapter)
    model = SHAPE | {"pattern": [["attention", "mlp", {"type": "adapter", "rank": 32}]]}
    plain, adapted = (Architecture.model_validate(each) for each in (SHAPE, model))
    weights = 4 * 2 * 512 * 32
    assert adapted.parameters - plain.parameters == weights + 4 * 512
    keys = {"mode": mode, "seq_len": 256, "parallel": {"tp": 2, "dp": 1}}
    before, after = (sim.run({"workload": {"model": m} | keys}) for m in (SHAPE, model))
    assert matmul_flops(after) - matmul_flops(before) == passes * 2 * 256 * weights / 2
    assert after.comm_us > before.comm_us


@pytest.mark.parametrize("mode", ["train", "decode"])
def test_a_pattern_means_what_the_flat_keys_mean(mode):
    flat = SHAPE | {"sliding_window": 128, "sliding_share": 0.5}
    pattern = [[{"type": "attention", "window": 128}, "mlp"], ["attention", "mlp"]]
    runs = (
        sim.run({"workload": {"model": m, "mode": mode}})
        for m in (flat, SHAPE | {"pattern": pattern})
    )
    assert next(runs).to_dict() == next(runs).to_dict()


def test_the_last_layer_of_each_period_sees_the_whole_sequence():
    keys = {"layers": 62, "sliding_window": 1024, "sliding_share": 5 / 6}
    layers = Architecture.model_validate(SHAPE | keys).layer_blocks
    assert [n for n, layer in enumerate(layers) if not layer[0].window] == list(range(5, 62, 6))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ("atention", 'pattern.0: unknown block "atention". Did you mean "attention"'),
        ({"type": "mlp", "fn": 8}, 'unknown key "fn". Did you mean "ffn"'),
        ({"type": "mlp", "ffn": -1}, "pattern.0.ffn: it should be greater than 0"),
        ("experts", "pattern.0.experts: it should be greater than 0"),
    ],
)
def test_a_faulty_block_is_named(block, message):
    with pytest.raises(sim.InputError, match=message):
        sim.run({"workload": {"model": SHAPE | {"pattern": [[block]]}}})
