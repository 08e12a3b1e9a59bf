"""The keys that real recipes need, each by what it must change."""

import pytest
from pytest import approx

import simulator as sim
from simulator.costs.hardware.software.training import fitted
from simulator.graph import Collective, Matmul
from tests.shared import CASES

GIB = 2**30
JOB = {
    "workload": {
        "model": {"name": "deepseek-v3", "layers": 4, "dense_layers": 0, "mtp_layers": 0},
        "framework": "megatron",
        "parallel": {"ep": 32},
        "global_batch": 32 * 8,
        "cuda_graphs": True,
    },
    "cluster": {"nodes": 4},
}


def run(**keys):
    return sim.run(JOB, {f"workload.{key.replace('__', '.')}": keys[key] for key in keys})


def works(result, kind):
    return [op.work for op in result.timeline.schedule.graph.ops() if isinstance(op.work, kind)]


@pytest.fixture(scope="module")
def usual():
    return run()


def test_each_overlap_hides_more_of_the_all_to_alls(usual):
    shared, delayed = run(moe__overlap_shared=True), run(moe__delay_weight_gradients=True)
    joint = run(overlap__ep=True)
    assert joint.exposed_comm_us < 0.6 * usual.exposed_comm_us
    assert joint.step_time_us < delayed.step_time_us < shared.step_time_us < usual.step_time_us
    # The transfers take SMs from the kernels beside them.
    assert joint.compute_us > usual.compute_us


def test_fp8_dispatch_halves_half_of_the_all_to_alls(usual):
    def sent(result):
        return sum(w.buffer_bytes for w in works(result, Collective) if w.kind == "all-to-all")

    assert sent(run(moe__fp8_dispatch=True)) / sent(usual) == approx(0.758, abs=0.001)


def test_sends_share_the_nics_with_overlapped_all_to_alls():
    def sends(overlaps):
        keys = {"parallel": {"pp": 2, "ep": 16}, "pipeline": "interleaved", "overlap__ep": overlaps}
        ops = run(**keys).timeline.schedule.graph.ops()
        return {op.background for op in ops if op.does_work and op.label.startswith("send")}

    assert (sends(True), sends(False)) == ({False}, {True})


def test_a_recomputed_module_frees_what_its_result_held(usual):
    tokens, layers = 4096, 4
    freed = usual.peak_memory_bytes - run(recompute=["mla_up_proj"]).peak_memory_bytes
    assert freed == approx(layers * 2 * tokens * 128 * (192 + 192 + 128), rel=0.3)
    times_us = [run(recompute=each).step_time_us for each in ("moe_act", "moe", "full")]
    assert usual.step_time_us < times_us[0] < times_us[1] < times_us[2]
    with pytest.raises(sim.InputError, match='Did you mean "moe_act"'):
        run(recompute="mlp, moe_akt")


def test_optimizers_keep_their_bytes_for_each_weight(usual):
    def state(result):
        entry = result.timeline.schedule.graph.entry
        return next(op.shape.size_bytes for op in entry.ops if op.name == "optimizer.state")

    narrow = run(optimizer={"master_weights": False, "moments": "bf16"})
    muon = run(optimizer="muon")
    assert state(narrow) == state(usual) / 3
    assert state(muon) / state(usual) == approx(8 / 12, abs=0.02)
    assert muon.compute_us > usual.compute_us


def test_narrower_types_are_faster_on_blackwell():
    results = [
        sim.run(JOB, {"workload.precision": name, "cluster.gpu": "b200"})
        for name in ("bf16", "mxfp8", "nvfp4")
    ]
    assert results[0].compute_us > results[1].compute_us > results[2].compute_us
    assert any(each.block_scaled for each in works(results[1], Matmul))
    assert "needs Blackwell" in " ".join(run(precision="nvfp4").warnings)


def test_a_further_prediction_costs_a_layer_and_a_head(usual):
    one_more = run(model__layers=5).compute_us
    assert 1.5 * one_more > run(model__mtp_layers=1).compute_us > one_more


def test_a_cuda_graph_waits_for_the_host_only_between_steps(usual):
    assert usual.host_wait_us == approx(fitted()["host_loop_us"])
    assert usual.host_wait_us < 0.5 * run(cuda_graphs=False).host_wait_us


def test_sorted_dispatch_under_xla_has_no_masks():
    keys = {"framework": "xla", "cuda_graphs": False}
    ragged = run(**keys, moe__dispatch="sorted")
    assert "ragged-all-to-all" in {work.kind for work in works(ragged, Collective)}
    assert ragged.compute_us < run(**keys).compute_us


def test_a_pipeline_may_have_more_stages_than_layers():
    result = run(parallel={"pp": 8, "ep": 4})
    by_stage = result.to_dict()["exposed_comm_by_stage_us"]
    assert len(by_stage) == 8
    row = next(row for row in result.tables()[0].rows if row[0] == "most exposed communication")
    assert f"on stage {by_stage.index(max(by_stage))};" in row[2]


def test_one_skew_slows_training_and_inference(usual):
    assert (
        run(moe__imbalance=1).step_time_us < usual.step_time_us < run(moe__imbalance=2).step_time_us
    )
    prefill = {"workload": {"model": "mixtral-8x7b", "mode": "prefill", "parallel": {"ep": 8}}}
    even, skewed = (sim.run(prefill, {"workload.moe.imbalance": n}) for n in (1, 2))
    assert skewed.compute_us > 1.4 * even.compute_us


def test_deepseek_v3_fits_and_takes_about_its_published_time():
    scenario = CASES / "moe-deepseek-v3/dsv3.yaml"
    result = sim.run(scenario, {"workload.pipeline.schedule": "dualpipe"})
    assert result.fits
    assert result.step_time_us == approx(19.9e6, rel=0.12)


def test_experts_fold_onto_tensor_parallel_ranks():
    result = sim.run(CASES / "moe-parallel-folding/folding.yaml")
    assert result.to_dict()["parallel"]["ep"] == 32
    assert result.to_dict()["microbatches"] == 2048 // 16
    assert {w.group_size for w in works(result, Collective) if w.kind == "all-to-all"} == {32}


def test_nvidias_recipe_fits():
    assert sim.run(CASES / "moe-recipe-fits/bridge07.yaml").fits


def test_stages_that_gather_in_turn_are_pointed_out():
    scenario = CASES / "pipeline-dp-overlap/overlap.yaml"
    assert "gather in turn" in sim.run(scenario).warnings[0]
    assert not sim.run(scenario, {"workload.overlap.dp": False}).warnings


def test_load_graph_takes_a_workload(usual):
    ops = len(list(usual.timeline.schedule.graph.ops()))
    assert len(list(sim.load_graph(JOB).ops())) == ops
    assert sim.load_graph(CASES / "moe-recipe-fits/bridge07.yaml").devices == 256


@pytest.mark.parametrize("keys", [{"moe__overlap_shared": True}, {"recompute": "full"}])
def test_what_megatron_would_refuse_beside_a_joint_pass_is_said(keys):
    assert "lacks" not in " ".join(run(overlap__ep=True).warnings)
    assert "megatron itself lacks `overlap.ep` with" in " ".join(
        run(overlap__ep=True, **keys).warnings
    )
