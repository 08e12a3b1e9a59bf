import csv

import pytest

import simulator as sim
from simulator.formats.traces.jax_profile import read_jax_profile
from simulator.formats.traces.matching import match_ops
from simulator.graph import Matmul
from tests.shared import shared


def load(folder, program, order="lhs_sol"):
    with (folder / "runs.csv").open() as file:
        (row,) = (r for r in csv.DictReader(file) if (r["program"], r["order"]) == (program, order))
    return sim.load_graph(folder / row["module"]), folder / row["profile"], row


@pytest.mark.parametrize(
    "program", ["decode_8b_batch_16", "llama_fsdp_4layer_1x8", "offloading", "recurrent", "resnet"]
)
def test_a_default_profile_is_matched_for_98_percent_of_its_time(program):
    graph, path, _ = load(shared("data/gpu"), program)
    (events,) = read_jax_profile(path).of_module(graph.name)
    runs = match_ops(graph, events)
    assert sum(run.time_us for run in runs) > 0.98 * sum(each.time_us for each in events)
    # A library's matmul kernel belongs to a matmul, whatever its label.
    for run in runs:
        if any("nvjet" in each.kernel for each in run.events):
            assert isinstance(graph.computations[run.computation].ops[run.position].work, Matmul)


def test_a_profile_as_truth_gives_the_step_that_it_timed():
    graph, path, row = load(shared("data/gpu"), "gpt2_plain_attention")
    result = sim.run(graph, {"truth": str(path)})
    assert result.step_time_us == pytest.approx(float(row["step_us"]), rel=0.05)


def test_the_profile_of_another_program_is_not_matched_by_order():
    folder = shared("data/gpu")
    graph, other = load(folder, "prefill_8b")[0], load(folder, "resnet")[1]
    profile = read_jax_profile(other)
    assert profile.op_times(graph) == profile.op_times()
