"""A key set inside a shorthand means what it would in the long form."""

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.scenario.overrides import parse_overrides
from simulator.scenario.scenario import load_scenario
from tests.cli.helpers import lhsim
from tests.shared import CASES

JOB = CASES / "set-into-shorthand/ov.yaml"
OFF = "{tp: true, dp: false, pp: false, ep: false}"


def settings(*assignments):
    return load_scenario(JOB, parse_overrides(assignments)).settings


def test_one_overlap_can_be_switched_on_where_all_are_off():
    def step_us(*flags):
        return lhsim("run", JOB, "--json", *(f"--set={f}" for f in flags)).json["step_time_us"]

    assert step_us("workload.overlap.tp=true") == step_us(f"workload.overlap={OFF}") != step_us()
    assert step_us("cluster.gpu.sms=100") != step_us()


@pytest.mark.parametrize(
    ("section", "short", "key", "long"),
    [
        ("workload.overlap", "true", "dp=false", "{tp: true, dp: false, pp: true}"),
        ("workload.pipeline", "gpipe", "layers=[32]", "{schedule: gpipe, layers: [32]}"),
        ("workload.pipeline", "interleaved", "interleave=4", "{schedule: 1f1b, interleave: 4}"),
        ("workload.pipeline", "interleaved", "schedule=gpipe", "gpipe"),
        ("workload.optimizer", "muon", "moments=bf16", "{name: muon, moments: bf16}"),
        ("workload.model", "qwen3-32b", "layers=2", "{name: qwen3-32b, layers: 2}"),
        ("workload", "fsdp_layer", "trip_counts.a=2", "{graph: fsdp_layer, trip_counts: {a: 2}}"),
        ("cluster.gpu", "b200", "sms=100", "{name: b200, sms: 100}"),
        ("scheduler", "search", "seed=3", "{name: search, seed: 3}"),
        ("measured", "2 s", "run.cluster.nodes=1", "{step_time: 2 s, run: {cluster: {nodes: 1}}}"),
    ],
)
def test_a_shorthand_takes_a_key_whichever_comes_first(section, short, key, long):
    flags = f"{section}={short}", f"{section}.{key}"
    assert settings(*flags) == settings(*reversed(flags)) == settings(f"{section}={long}")


def test_a_later_section_that_sets_the_same_key_wins():
    assert settings("scheduler.seed=3", "scheduler={seed: 4}").scheduler.seed == 4


def test_a_profile_named_by_its_file_takes_a_fallback(tmp_path):
    (path := tmp_path / "p.pbtxt").write_text('costs { name: "other" cost_us: 5 }')
    short = sim.run("fsdp_layer", {"truth": str(path), "truth.fallback": "ring"})
    long = sim.run("fsdp_layer", {"truth": {"name": "profile", "file": path, "fallback": "ring"}})
    assert short.step_time_us == long.step_time_us


def test_a_gpus_key_changes_the_usual_gpu_where_none_is_named():
    gpu = sim.run("fsdp_layer", {"cluster": {}, "cluster.gpu.sms": 100}).timeline.cluster.gpu
    assert (gpu.name, gpu.sms) == ("h100-sxm", 100)
    assert lhsim("cost", "all-reduce", "1MiB", "--set", "cluster.gpu.sms=100").code == 0


def test_a_gpus_key_changes_the_gpu_that_a_trace_ran_on():
    scenario = load_scenario("fsdp_layer", {"cluster": {}, "cluster.gpu.memory": "20 GiB"})
    gpu = scenario.cluster_for(8, {"gpu": "a100-sxm-40"}).gpu
    assert (gpu.name, gpu.memory_bytes) == ("a100-sxm-40", 20 << 30)


def test_a_gpus_key_changes_the_gpu_that_a_file_of_times_names(tmp_path):
    (table := tmp_path / "t.csv").write_text(
        "gpu,collective,ranks,bytes,time_us\nb200,all-reduce,8,64,20"
    )
    flags = "--set=cluster.gpu.sms=100", "--json"
    assert lhsim("calibrate", table, *flags).json["gpu"] == "b200"
    assert lhsim("validate", table, *flags).json["rows"][0]["id"].startswith("b200")
    table.write_text("gpu,batch_size,seq_len,pad_percentage,hf_time,bt_time\nl40s,8,64,0,11,6")
    assert lhsim("validate", table, *flags).json["rows"][0]["id"].startswith("l40s")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["workload.framework.year=3"], "workload.framework: this is one value, 'megatron'"),
        (["workload.pipeline.layers=[32]", "workload.pipeline.layers.0=3"], "set it whole"),
    ],
)
def test_what_has_no_keys_says_so(flags, message):
    with pytest.raises(InputError, match=message):
        settings(*flags)


@pytest.mark.parametrize(
    "written",
    [
        {"algorithm": "ring", "protocol": "LL"},
        {"NCCL_ALGO": "Ring", "protocol": "LL"},
        {"env": {"NCCL_ALGO": "Ring", "NCCL_PROTO": "LL"}},
        {"algorithm": "ring", "env": "export NCCL_ALGO=Ring NCCL_PROTO=LL"},
    ],
)
@pytest.mark.parametrize(
    ("assignment", "algorithm"),
    [
        *((f"{key}=Tree", "Tree") for key in ("algorithm", "NCCL_ALGO", "env.NCCL_ALGO")),
        ("env=NCCL_ALGO=Tree NCCL_PROTO=LL", "Tree"),
        ("algorithm=", ""),
    ],
)
def test_an_override_outweighs_every_spelling_of_an_nccl_setting(written, assignment, algorithm):
    job = {"workload": "fsdp_layer", "cluster": {"nccl": written}}
    nccl = load_scenario(job, parse_overrides([f"cluster.nccl.{assignment}"])).cluster_for(16).nccl
    assert (nccl.algorithm, nccl.protocol) == (algorithm, "LL")


def test_a_variable_that_is_set_outweighs_the_flags_and_vary():
    tree = {"cluster.nccl.NCCL_ALGO": "Tree"}
    job = {"workload": "fsdp_layer", "xla_flags": "NCCL_ALGO=Ring"}
    assert load_scenario(job, tree).cluster_for(16).nccl.algorithm == "Tree"
    rows = sim.sweep(job, {"cluster.nccl.algorithm": ["ring", "pat"]}, tree, workers=1).rows
    assert [row["nccl"] for row in rows] == [{"algorithm": "Tree"}]


def test_a_bound_that_a_count_of_channels_goes_against_is_named():
    job = {"workload": "fsdp_layer", "cluster": {"nccl": {"channels": 8, "min_ctas": 2}}}
    warnings = sim.run(job, {"cluster.nccl.NCCL_MAX_NCHANNELS": 4}).warnings
    assert "cluster.nccl.channels is 8, which outweighs max_channels." in warnings
