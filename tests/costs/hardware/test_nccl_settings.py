"""NCCL as a job configures it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.base.errors import InputError
from simulator.hardware.cluster import Cluster
from tests.cli.helpers import lhsim
from tests.costs.hardware.test_collectives import GiB, cases
from tests.costs.priced import MiB, collective, cost, time_us
from tests.formats.measurements.samples import nccl_log, usual_us
from tests.shared import CASES

JOB = CASES / "output-over-input/job.yaml"


def priced(nccl, kind="all-reduce", size_bytes=GiB, ranks=8, **cluster):
    return cost(
        "hardware", collective(kind, size_bytes, size=ranks), Cluster(nodes=2, nccl=nccl, **cluster)
    )


@pytest.mark.parametrize(
    "variables",
    [
        "NCCL_ALGO=Ring NCCL_MAX_NCHANNELS=8",
        'export NCCL_DEBUG=INFO; export NCCL_ALGO="Ring"\nexport NCCL_MAX_NCHANNELS=${N:-8}',
        "NCCL_ALGO=Tree\nNCCL_ALGO=Ring;NCCL_MAX_NCHANNELS=8\n# NCCL_PROTO=LL",
        "mpirun -x NCCL_ALGO=Ring -x NCCL_MAX_NCHANNELS=8 \\\n -x TORCH_NCCL_PROTO=1 ./train",
        "srun --export=ALL,NCCL_ALGO=Ring,NCCL_MAX_NRINGS=8 ./train",
        "ENV NCCL_ALGO Ring\nENV NCCL_MAX_NCHANNELS=8",
        "os.environ['NCCL_ALGO'] = 'Ring'\nos.environ['NCCL_MAX_NCHANNELS'] = '8'",
        '{"NCCL_ALGO": "Ring", "NCCL_MAX_NCHANNELS": 8}',
        "NCCL_PROTO= NCCL_ALGO=Ring NCCL_MAX_NCHANNELS=8",
        ["NCCL_ALGO=Ring", "NCCL_MAX_NCHANNELS=8"],
        {"NCCL_ALGO": "Ring", "NCCL_MAX_NCHANNELS": 8},
        {"env": {"NCCL_ALGO": "Ring", "NCCL_MAX_NCHANNELS": "4"}, "max_channels": 8},
    ],
)
def test_variables_read_as_their_keys(variables):
    assert Cluster(nccl=variables) == Cluster(nccl={"algorithm": "Ring", "max_channels": 8})


@pytest.mark.parametrize(
    ("nccl", "message"),
    [
        ({"algorithm": "rings"}, 'nccl.algorithm: unknown algorithm "rings". Did you mean "ring"'),
        ({"protocol": "allgather:ll,allreduce:ll"}, "unknown collective"),
        ({"channels": 0}, "nccl.channels: it should be greater than 0"),
        ("NCCL_MAX_CTAS=many", "NCCL_MAX_CTAS takes a whole number"),
        ("NCCL_ALGO=$ALGO", "not set here"),
        ("ring", "sets no variable"),
    ],
)
def test_a_faulty_setting_is_named(nccl, message):
    with pytest.raises(InputError, match=message):
        Cluster(nccl=nccl)


@pytest.mark.parametrize(
    ("nccl", "kind", "ranks", "why"),
    [
        ("NCCL_NVLS_ENABLE=0", "all-reduce", 8, "ring, Simple"),
        ("NCCL_PROTO=LL128", "all-reduce", 8, "ring, LL128"),
        ("NCCL_PROTO=^Simple,LL128", "all-gather", 8, "ring, LL:"),
        ("NCCL_PROTO=LL", "all-to-all", 8, "sends, Simple"),
        ("NCCL_ALGO=ring;allreduce:tree", "all-reduce", 16, "tree"),
        ("NCCL_ALGO=ring;allreduce:tree", "all-reduce", 8, "tree"),
        ("NCCL_ALGO=ring;allreduce:tree", "all-gather", 16, "ring"),
        ("NCCL_ALGO=NVLS", "all-reduce", 4, "NVLS"),
    ],
)
def test_the_lists_decide_what_runs(nccl, kind, ranks, why):
    assert priced(nccl, kind, ranks=ranks).why.startswith(why)


@pytest.mark.parametrize(("gpu", "measured_gb_per_s"), [("h200", 367), ("b200", 682)])
def test_a_forced_ring_reaches_its_published_bus_bandwidth(gpu, measured_gb_per_s):
    ring_us = priced("NCCL_ALGO=Ring", size_bytes=8 * GiB, gpu=gpu).time_us
    assert 2 * 7 / 8 * 8 * GiB / ring_us / 1e3 == pytest.approx(measured_gb_per_s, rel=0.03)


@pytest.mark.parametrize(
    ("nccl", "kind", "sms"),
    [
        ({"channels": 6}, "all-reduce", 6),
        ({"max_channels": 6}, "all-gather", 6),
        ({"max_channels": 6}, "all-reduce", 16),
        ({"max_channels": 6}, "all-to-all", 8),
        ({"max_ctas": 6}, "all-reduce", 6),
        ({"nvls_channels": 32}, "all-reduce", 32),
        ({"min_channels": 32, "max_channels": 4}, "all-gather", 32),
    ],
)
def test_a_collective_takes_an_sm_for_each_channel_that_it_is_given(nccl, kind, sms):
    assert priced(nccl, kind).demands.sm_share * 132 == pytest.approx(sms)


def test_few_channels_slow_a_large_message_and_hardly_a_small_one():
    def slowdown(size_bytes):
        few, usual = (priced(nccl, "all-gather", size_bytes) for nccl in ({"channels": 4}, {}))
        return few.time_us / usual.time_us

    assert slowdown(1024) < 1.01 < 4 < slowdown(GiB) < 6


def test_each_channel_of_a_ring_reaches_one_nic():
    half, usual = (
        priced(nccl, "all-gather", 4 * GiB, 16, nic_bandwidth="50 Gb/s")
        for nccl in ({"channels": 4}, {})
    )
    assert half.time_us / usual.time_us == pytest.approx(2, rel=0.05)


SETTINGS = st.fixed_dictionaries(
    {},
    optional={
        "algorithm": st.sampled_from(["ring", "tree", "nvls", "nvlstree", "pat", "^ring"]),
        "protocol": st.sampled_from(["ll", "ll128", "simple"]),
        "nvls": st.booleans(),
        "channels": st.integers(1, 64),
    },
)


@given(cases(), SETTINGS)
def test_no_setting_beats_nccls_own_choice_or_overruns_its_time(case, nccl):
    work, cluster = case
    configured = cost(
        "hardware", work, Cluster(**cluster.model_dump(by_alias=True) | {"nccl": nccl})
    )
    assert configured.time_us >= time_us("hardware", work, cluster) * (1 - 1e-9)
    for use in configured.demands.links:
        assert configured.demands.latency_us + use.busy_us <= configured.time_us * (1 + 1e-9)


def test_channels_trade_a_steps_compute_against_its_communication():
    few, many = (sim.run(JOB, {"cluster.nccl.channels": count}) for count in (4, 48))
    assert few.comm_us > many.comm_us
    assert few.to_dict()["nccl"] == {"channels": 4}
    more = sim.run("llama_fsdp_scan_2x8", {"cluster.nccl.channels": 48})
    assert more.compute_us > sim.run("llama_fsdp_scan_2x8").compute_us


@pytest.mark.parametrize(
    ("keys", "warning"),
    [
        ({"cluster.nccl": "NCCL_ALGO=Tree"}, "all-gather on 2 GPUs"),
        ({"cluster.nccl": "NCCL_IB_DISABLE=1 NCCL_DEBUG=INFO"}, "does not model NCCL_IB_DISABLE."),
        ({"cluster.nccl.algorithm": "ring,collnetdirect"}, "CollNet is not modelled"),
        ({"cluster.nccl.nvls": False, "truth": "ring"}, "Only `hardware` follows"),
    ],
)
def test_what_is_not_followed_is_said(keys, warning):
    assert warning in " ".join(sim.run(JOB, keys | {"workload.model.layers": 2}).warnings)


def test_the_environment_changes_no_result_and_is_said_not_to(monkeypatch):
    command = "cost", "all-reduce", "1GiB", "--json"
    plain = lhsim(*command)
    monkeypatch.setenv("NCCL_ALGO", "Ring")
    assert lhsim(*command).out == plain.out
    assert "NCCL_ALGO=$NCCL_ALGO" in lhsim(*command).err


def test_variables_and_xlas_flag_among_pasted_flags_are_applied():
    flags = 'export NCCL_PROTO=Simple\nexport XLA_FLAGS="--xla_gpu_nccl_collective_max_nchannels=8"'
    result = sim.run("fsdp_layer", {"xla_flags": flags}).to_dict()
    assert result["nccl"] == {"protocol": "Simple", "max_ctas": 8}
    assert [flag["status"] for flag in result["xla_flags"]] == ["applied"] * 2


def test_an_imported_script_keeps_its_variables(tmp_path):
    script = (CASES.parent / "trainers/mixtral.sh").read_text()
    (path := tmp_path / "job.sh").write_text(f"export NCCL_NVLS_ENABLE=0 NCCL_BUFFSIZE=8\n{script}")
    imported = lhsim("import", path, "--json").json
    assert imported["scenario"]["cluster"]["nccl"] == {"nvls": False}
    assert "lhsim does not model NCCL_BUFFSIZE." in imported["warnings"]


def test_times_measured_under_settings_come_back_under_the_same(tmp_path):
    log, model = tmp_path / "log", tmp_path / "model.yaml"
    log.write_text("n0:1:1 [0] NCCL INFO NCCL_MAX_CTAS set by environment to 2.\n" + nccl_log(8, 1))
    flag = "--set=cluster.nccl.max_ctas=2"
    assert "It ran with NCCL_MAX_CTAS=2." in lhsim("calibrate", log, flag, "--out", model).err
    limited, usual = (
        lhsim("cost", "all-reduce", "256MiB", "--cost-model", model, "--json", *flags).json["rows"][
            0
        ]
        for flags in ([flag], [])
    )
    assert limited["time_us"] == pytest.approx(usual_us(256 * MiB), rel=0.01)
    assert usual["time_us"] < limited["time_us"]
