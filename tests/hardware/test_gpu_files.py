import csv

import pytest

from simulator.base.errors import InputError
from simulator.hardware.gpu import Gpu, gpu_names
from tests.shared import shared


@pytest.mark.parametrize("name", gpu_names())
def test_each_sheet_is_named_for_its_file_and_has_a_source(name):
    gpu = Gpu.model_validate(name)
    assert (gpu.name, bool(gpu.source)) == (name, True)


@pytest.mark.parametrize("name", gpu_names())
def test_the_fp32_peak_agrees_with_the_sms_and_the_clock(name):
    gpu = Gpu.model_validate(name)
    lanes = 64 if gpu.arch in ("sm_70", "sm_75", "sm_80") else 128
    assert gpu.sms * lanes * 2 * gpu.clock_ghz / 1e3 == pytest.approx(gpu.fp32_tflops, rel=0.08)


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100-sxm"),
        ("A100-SXM4-40GB", "a100-sxm-40"),
        ("NVIDIA H200-NVL-141GB", "h200-nvl"),
        ("h100_sxm", "h100-sxm"),
        ("Tesla T4", "t4"),
    ],
)
def test_a_gpu_goes_by_the_names_that_tools_print(spelling, name):
    assert Gpu.model_validate(spelling).name == name


@pytest.mark.parametrize("table", ["collectives.csv", "training.csv"])
def test_every_gpu_of_the_measured_tables_is_bundled(table):
    with shared(f"data/measured/{table}").open() as file:
        assert {row["gpu"] for row in csv.DictReader(file)} <= set(gpu_names())


def test_an_unknown_gpu_gets_the_nearest_name():
    with pytest.raises(ValueError, match='Did you mean "h100-sxm"') as caught:
        Gpu.model_validate("h100sxm")
    assert isinstance(caught.value.errors()[0]["ctx"]["error"], InputError)


def test_an_architecture_with_a_suffix_is_of_the_same_generation():
    assert Gpu.model_validate({"name": "h100-sxm", "arch": "sm_90a"}).generation == "hopper"


@pytest.mark.parametrize(
    ("keys", "is_known"),
    [
        ({"name": "mine", "arch": "sm_90a"}, True),
        ({"name": "mine"}, False),
        ({"name": "mine", "arch": "sm_130"}, False),
        ({"name": "mi300x", "arch": "gfx942"}, False),
        ({"name": "mine", "device_name": "AMD Instinct MI300X", "arch": "sm_90"}, False),
    ],
)
def test_only_nvidias_measured_architectures_are_known(keys, is_known):
    sheet = {"sms": 304, "memory": "192 GB", "memory_bandwidth": "5.3 TB/s", "bf16_tflops": 1307}
    assert Gpu.model_validate(sheet | keys).is_known_architecture is is_known


def test_every_bundled_gpu_is_of_a_known_architecture():
    assert all(Gpu.model_validate(name).is_known_architecture for name in gpu_names())
