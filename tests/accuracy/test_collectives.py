import pytest

import simulator as sim
from simulator.accuracy.validation.collectives import validate_collectives
from simulator.base.errors import InputError
from simulator.hardware.cluster import Cluster
from tests.costs.priced import MiB, collective, time_us
from tests.formats.measurements.samples import AICONFIGURATOR, nccl_log
from tests.shared import shared

HEADER = (
    "gpu,library,collective,nodes,gpus_per_node,group_size,"
    "nics_per_node,nic_gbps,fabric,bytes,time_us"
)


@pytest.fixture
def validate(tmp_path):
    def validate(*rows, **options):
        (tmp_path / "c.csv").write_text("\n".join([HEADER, *rows]))
        return validate_collectives(tmp_path / "c.csv", **options)

    return validate


def test_each_row_is_priced_on_its_own_cluster_in_the_files_order(validate):
    rows = validate(
        "a100,nccl,all-gather,4,2,8,2,100,efa,1048576,90",
        "h200,trtllm 1.0,all-reduce,1,4,4,,,nvlink,1048576,",
        "a100,nccl,all-gather,4,2,8,2,100,efa,4194304,200",
    ).rows
    efa = Cluster(gpu="a100", nodes=4, gpus_per_node=2, nic_bandwidth="100 Gb/s", transport="efa")
    assert [row.predicted for row in rows] == [
        time_us("hardware", collective("all-gather", MiB, 8), efa),
        time_us(
            "hardware", collective("all-reduce", MiB, 4, backend="trtllm"), Cluster(gpu="h200")
        ),
        time_us("hardware", collective("all-gather", 4 * MiB, 8), efa),
    ]
    assert [row.measured for row in rows] == [90, None, 200]


def test_defaults_for_empty_cells_are_reported(validate):
    result = validate("h100,,all-reduce,2,8,16,,,,1024,30", "h100,,all-reduce,1,8,8,,,,1024,16")
    assert [len(row.extra["defaults"]) for row in result.rows] == [3, 0]
    assert "1 row(s) took the default nic_gbps: 400." in result.warnings


def test_a_row_cannot_see_its_own_measurement(validate):
    fast, slow = validate(*(f"b200,,send-recv,2,8,16,8,400,roce,4096,{t}" for t in (1, 999))).rows
    assert fast.predicted == slow.predicted


def test_another_cost_model_takes_the_same_rows(validate):
    (row,) = validate("h100,,all-reduce,2,8,16,8,400,roce,1048576,99", cost_model="ring").rows
    assert row.predicted == time_us("ring", collective("all-reduce", MiB))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("h999,,all-reduce,1,8,8,,,,8,1", 'c.csv:2: gpu: unknown GPU "h999"'),
        ("h100,,all-redux,1,8,8,,,,8,1", 'c.csv:2: collective: .*Did you mean "all-reduce"'),
        ("h100,,all-reduce,1,8,16,,,,8,1", "c.csv:2: group_size: 16 ranks are more than 1 × 8"),
        ("h100,,all-reduce,1,8,8,,,,-8,1", "c.csv:2: bytes: a whole number"),
    ],
)
def test_a_faulty_row_is_named(validate, row, message):
    with pytest.raises(InputError, match=message):
        validate(row)


def test_the_published_rows_ship_and_say_that_they_were_fitted():
    result = validate_collectives()
    assert len(result.rows) == 2884
    assert any("was fitted to these rows" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("text", "rows", "first_us"), [(AICONFIGURATOR, 2, 7.2), (nccl_log(), 21, 40.05)]
)
def test_what_calibrate_reads_can_be_validated_too(tmp_path, text, rows, first_us):
    (tmp_path / "times").write_text(text)
    checks = validate_collectives(tmp_path / "times").rows
    assert (len(checks), checks[0].measured) == (rows, pytest.approx(first_us))


def test_the_l40s_seed_is_taken_for_collectives_with_no_suite_named():
    path = shared("data/seeds/l40s_all_reduce.csv")
    assert sim.validate(path).to_dict() == sim.validate(path, "collectives").to_dict()


def test_a_gpu_without_a_sheet_takes_one_of_its_own_chip(validate):
    rows = (f"{gpu},nccl,all-reduce,1,8,8,,,nvlink,1048576,50" for gpu in ("a800", "a100-sxm-80"))
    found = validate(*rows)
    assert found.rows[0].predicted == found.rows[1].predicted
    assert "gpu: a100-sxm-80" in found.warnings[0]
