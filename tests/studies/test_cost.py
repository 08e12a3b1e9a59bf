import json

import pytest

from simulator.base.errors import InputError
from simulator.cli.app import main
from simulator.studies.cost import price_collective

XLAS_OWN_TEST = [
    f"--set=estimator.{name}=100"
    for name in ("nccl_op_launch_us", "chunk_prep_us", "rtt_us", "nic_speed_gbps")
]


def printed(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["cost", *arguments])
    assert ended.value.code == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "group_size", "expected_us"),
    [
        ("all_gather", 8, 284),
        ("all_reduce_perf", 16, 870),
        ("alltoall", 32, 4966),
        ("sendrecv", 8, 292),
        ("SendRecv", 16, 485),
        ("reduce-scatter", 32, 885),
    ],
)
def test_xlas_expected_values_come_out_of_the_command(capsys, kind, group_size, expected_us):
    arguments = kind, "8M", f"--group-size={group_size}", "--cost-model=s-curve", "--json"
    (row,) = json.loads(printed(capsys, *arguments, *XLAS_OWN_TEST))["rows"]
    assert (row["cost_model"], int(row["time_us"])) == ("s-curve", expected_us)


def test_the_table_gives_every_model_with_bus_bandwidth(capsys):
    table = printed(capsys, "all-reduce", "64MiB", "--group-size=16")
    rows = {line.split()[0]: line.split() for line in table.splitlines()}
    assert {"ring", "xla", "hardware", "approximate"} <= rows.keys()
    assert rows["approximate"][1:5] == ["5.00", "ms", "13.4", f"{2 * 15 / 16 * 2**26 / 5e6:.1f}"]


def test_the_cluster_grows_to_hold_the_group_unless_its_size_is_given():
    small_nodes = {"cluster.gpus_per_node": 4}
    assert price_collective("all-gather", "1M", 10, ["ring"], small_nodes).cluster.nodes == 3
    assert (
        price_collective("all-gather", "1M", None, ["ring"], {"cluster.nodes": 4}).group_size == 32
    )


def test_a_parameter_changes_only_the_models_that_take_it():
    usual, tuned = (
        dict(price_collective("all-gather", "1M", 16, ["ring", "xla"], overrides).rows)
        for overrides in ({}, {"estimator.nccl_op_launch_us": 55})
    )
    assert tuned["ring"] == usual["ring"]
    assert tuned["xla"].time_us == pytest.approx(usual["xla"].time_us + 10)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("all-reduse", "1M"), 'Did you mean "all-reduce"'),
        (("all-reduce", "-1"), "cannot be negative"),
        (("all-reduce", "1M", 0), "a group needs"),
        (("all-reduce", "1M", 10**9), "over the limit"),
        (("all-reduce", "1M", 16, [], {"cluster.nodes": 1}), "larger than the cluster"),
        (("all-reduce", "1M", 8, [], {"estimator.rtt": 1}), 'Did you mean "rtt_us"'),
        (("all-reduce", "1M", 8, [], {"clustr.nodes": 1}), 'Did you mean "cluster"'),
    ],
)
def test_bad_input_gets_a_clear_message(arguments, message):
    with pytest.raises(InputError, match=message):
        price_collective(*arguments)


def test_it_says_what_the_size_is_and_gives_both_bandwidths():
    gather = price_collective("all-gather", "64MiB", 16, ["hardware"]).to_dict()
    assert (gather["shard_bytes"], "whole output" in gather["size_is"]) == (4 << 20, True)
    (row,) = gather["rows"]
    assert row["algorithm_bytes_per_s"] == pytest.approx((64 << 20) / row["time_us"] * 1e6)
    assert row["bus_bytes_per_s"] == pytest.approx(row["algorithm_bytes_per_s"] * 15 / 16)
    assert price_collective("all-reduce", "64MiB").to_dict()["shard_bytes"] is None
