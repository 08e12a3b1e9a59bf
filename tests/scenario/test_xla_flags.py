import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.costs.registry import load_cost_model
from simulator.scenario.overrides import apply_overrides
from simulator.scenario.xla_flags import read_xla_flags
from simulator.scheduling.settings import SchedulerSettings
from tests.shared import BUILDS

LHS = "--xla_gpu_enable_latency_hiding_scheduler"
SOL = "--xla_gpu_enable_analytical_sol_latency_estimator"
OPTIONS = "--xla_gpu_analytical_latency_estimator_options"
PROFILE = "--xla_gpu_pgle_profile_file_or_directory_path"


def statuses(text):
    return [each.status for each in read_xla_flags(text).report]


def scenario(text):
    """The keys that the flags imply, once their owners have accepted them."""
    data = apply_overrides({}, read_xla_flags(text).settings)
    SchedulerSettings.model_validate(data.get("scheduler", {}))
    load_cost_model(data.get("estimator", "xla"))
    return data


def test_a_string_pasted_from_a_launch_script_has_each_flag_reported():
    text = f'''# tuned for H100
export XLA_FLAGS="$XLA_FLAGS {LHS}=true \\
    --xla_gpu_memory_limit_slop_factor=50 --xla_gpu_memory_limit_slop_factor=80
    --xla_gpu_enable_pipelined_all_gather=true --xla_gpu_enable_command_buffer=''
    --xla_dump_to=/tmp/dump#1 --xla_gpu_memory_limit_slop_factr=3"'''
    assert scenario(text) == {"scheduler": {"name": "lhs", "memory_slop": 80}}
    assert statuses(text) == [
        *("applied", "no effect", "applied", "needs recompile", "needs recompile"),
        *("no effect", "aborts XLA"),
    ]
    assert "did you mean --xla_gpu_memory_limit_slop_factor?" in str(read_xla_flags(text).report[6])


@pytest.mark.parametrize(
    ("text", "scheduler", "estimator"),
    [
        (f"{LHS} {SOL}=true", "lhs", "xla"),
        (f"{LHS}=true {SOL}=false", "lhs", "approximate"),
        (f"{LHS}=false {SOL}=false", "as-given", "approximate"),
        (f"{SOL}=False", "as-given", "approximate"),
    ],
)
def test_the_two_switches_choose_scheduler_and_estimator(text, scheduler, estimator):
    assert scenario(text) == {"scheduler": {"name": scheduler}, "estimator": {"name": estimator}}


def test_switching_the_scheduler_off_does_nothing_while_the_estimator_is_on():
    assert (scenario(f"{LHS}=false"), statuses(f"{LHS}=false")) == ({}, ["no effect"])


def test_the_schedulers_knobs():
    text = (
        "--xla_gpu_experimental_parallel_collective_overlap_limit=2 "
        "--xla_gpu_experimental_parallel_async_compute_limit=3 "
        "--xla_gpu_experimental_collective_start_as_early_as_possible "
        "--xla_gpu_disable_async_collectives=ALLREDUCE,collectivepermute"
    )
    assert scenario(text)["scheduler"] == {
        "overlap_limit": 2,
        "async_compute_limit": 3,
        "start_early": True,
        "synchronous": ["all-reduce", "collective-permute"],
    }


def test_estimator_options_of_zero_or_less_are_ignored():
    text = f"{OPTIONS}=nic_speed_gbps=12.5,rtt_us=-1,partition_size=4"
    estimator = {"name": "xla", "nic_speed_gbps": 12.5, "partition_size": 4}
    assert scenario(text) == {"estimator": estimator}
    assert statuses(f"{text} {SOL}=false") == ["no effect", "applied"]


def test_a_profile_falls_back_to_the_estimator_of_the_other_flags(tmp_path):
    assert scenario(f"{PROFILE}={tmp_path} {OPTIONS}=rtt_us=9")["estimator"] == {
        "name": "profile",
        "file": str(tmp_path),
        "fallback": {"name": "xla", "rtt_us": 9},
    }
    assert statuses(f"{PROFILE}={tmp_path}/absent.pbtxt") == ["no effect"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{LHS}=yes", "true or false"),
        (f"{LHS} true", "is not a flag"),
        (f'"{LHS}', "quote is not closed"),
        (f"{OPTIONS}=rtt_us=1.5", "whole number"),
        (f"{OPTIONS}=rtt=1", 'Did you mean "rtt_us"'),
        ("--xla_gpu_experimental_parallel_collective_overlap_limit=0", "1 or more"),
        ("--xla_gpu_disable_async_collectives=allreduse", 'Did you mean "allreduce"'),
    ],
)
def test_a_value_that_cannot_be_used_is_an_error(text, message):
    with pytest.raises(InputError, match=message):
        read_xla_flags(text)


SLOP = "--xla_gpu_memory_limit_slop_factor"


@pytest.mark.parametrize(
    "text",
    [
        f'ENV XLA_FLAGS="${{XLA_FLAGS}} {SLOP}=70"',
        f"ENV XLA_FLAGS {SLOP}=70",
        f"ENV NCCL_DEBUG=WARN \\\n    XLA_FLAGS={SLOP}=70",
        f'export BASE_XLA_FLAGS="{SLOP}=70"',
        f"export BASE=${{BASE:-{SLOP}=70 --xla_dump_to=d}}\n"
        f'export XLA_FLAGS="$BASE ${{XLA_FLAGS:-}}"',
        f'N=70; export CUDA_DEVICE_MAX_CONNECTIONS=1\nXLA_FLAGS="{SLOP}=$N" python train.py --lr=3',
        f'XLA_FLAGS={SLOP}=5\nXLA_FLAGS+=" {SLOP}=70"',
        f"UNUSED={SLOP}=5\nXLA_FLAGS={SLOP}=70",
        f"os.environ['XLA_FLAGS'] = '{SLOP}=70'",
        f'XLA_FLAGS: "{SLOP}=70"',
        f'export XLA_FLAGS="{SLOP}=5" && export XLA_FLAGS="$XLA_FLAGS {SLOP}=70"',
        f"os.environ['XLA_FLAGS'] = (\n    '--xla_dump_to=d '\n    '{SLOP}=70'\n)",
        f'N=70\nXLA_FLAGS=${{BASE:-"--xla_dump_to=d {SLOP}=${{N}}"}}',
        f"export XLA_FLAGS={SLOP}=70\npython train.py --lr=3",
    ],
)
def test_flags_are_read_in_the_forms_that_people_keep_them_in(text):
    assert scenario(text) == {"scheduler": {"memory_slop": 70}}
    assert set(statuses(text)) <= {"applied", "no effect"}


def test_a_variable_that_the_text_does_not_set_is_named_and_never_taken_from_outside(monkeypatch):
    monkeypatch.setenv("N", "70")
    text = f'export XLA_FLAGS="$MORE {SLOP}=${{N}} --xla_gpu_all_gather_combine_threshold_bytes=$N"'
    assert (scenario(text), statuses(text)) == ({}, ["unknown", "unknown", "needs recompile"])


@pytest.mark.parametrize(
    "flag",
    [
        "--xla_gpu_enable_triton_gemm=no",
        "--xla_gpu_all_reduce_combine_threshold_bytes=1GB",
        "--xla_gpu_all_reduce_combine_threshold_bytes",
        "--xla_gpu_graph_level=0",
    ],
)
def test_what_xla_cannot_parse_aborts_it(flag):
    assert statuses(flag) == ["aborts XLA"]


def test_from_0_11_on_the_schedulers_flag_switches_it_off():
    assert read_xla_flags(f"{LHS}=false", ["0.11.2"]).settings == {"scheduler.name": "as-given"}


@pytest.mark.parametrize(
    "text",
    [
        f"export XLA_FLAGS=--xla_dump_to=d {SLOP[1:]}=70 --xla_dump_hlo_as_text",
        f'export XLA_FLAGS="--xla_dump_to=d {SLOP[1:]}=70"',
        f"export XLA_FLAGS=--xla_dump_to=d python train.py {SLOP}=70",
        "memory_limit_slop_factor=50",
    ],
)
def test_no_word_is_dropped_in_silence(text):
    with pytest.raises(InputError, match=r"is not a flag|outside XLA_FLAGS"):
        read_xla_flags(text)


def test_compare_reads_the_flags_as_the_modules_release_does():
    module = BUILDS / "0.12.1/llama_fsdp_4layer_1x8.b200.lhs_sol.before_lhs.hlo.gz"
    rows = sim.compare(module, ["xla"], overrides={"xla_flags": f"{LHS}=false"}).rows
    assert [row.scheduler for row in rows] == ["sync", "as-given", "lhs"]
