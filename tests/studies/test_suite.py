import gzip
import json
import math
import shutil

import pytest

import simulator as sim
from simulator.formats.load import find_graph
from tests.cli.helpers import lhsim

MODULES = ["mixtral_8x7b_2x8_scan", "moe_scan_ep_in_node_2x8"]
ESTIMATORS = ["ring", "hardware"]


@pytest.fixture(scope="module")
def suite():
    return sim.compare(MODULES, ESTIMATORS).to_dict()


def step_us(module, estimator):
    return sim.run(module, {"estimator": estimator}).step_time_us


def test_each_gain_is_over_xla_on_the_same_module(suite):
    assert (suite["baseline"], suite["modules"]) == ("xla", MODULES)
    assert [each["estimator"] for each in suite["estimators"]] == ["xla", *ESTIMATORS]
    ring = suite["estimators"][1]
    ratios = [step_us(module, "xla") / step_us(module, "ring") for module in MODULES]
    assert list(ring["gains"].values()) == pytest.approx([ratio - 1 for ratio in ratios])
    assert ring["geometric_mean"] == pytest.approx(math.sqrt(math.prod(ratios)) - 1)
    assert ring["worst_regression"] == {"module": MODULES[0], "gain": pytest.approx(ratios[0] - 1)}
    assert suite["estimators"][2]["worst_regression"] is None
    assert [row["module"] for row in suite["rows"]] == [m for m in MODULES for _ in range(4)]


def test_a_folder_is_a_suite_and_so_is_a_varied_graph(suite, tmp_path):
    for name in MODULES:
        shutil.copy(find_graph(name), tmp_path)
    gzipped = tmp_path / f"{MODULES[0]}.hlo.gz"
    (tmp_path / f"{MODULES[0]}.hlo.txt").write_bytes(gzip.decompress(gzipped.read_bytes()))
    gzipped.unlink()
    (tmp_path / "README.md").write_text("Two modules.")
    varied = {"workload": {"graph": "fsdp_layer"}, "vary": {"workload.graph": MODULES}}
    for target in (tmp_path, varied):
        assert sim.compare(target, ESTIMATORS).to_dict()["estimators"] == suite["estimators"]


def test_a_dump_is_one_module_and_a_folder_of_dumps_a_suite(tmp_path):
    for dump in ("before", "after"):
        (tmp_path / dump).mkdir()
        for number, name in enumerate(MODULES):
            file = f"module_000{number}.jit_step.sm_9.0_gpu_after_optimizations.txt.gz"
            shutil.copy(find_graph(name), tmp_path / dump / file)
    assert list(sim.compare(tmp_path / "after", ["xla"]).to_dict()) == ["rows"]
    assert sim.compare(tmp_path, ["xla"]).to_dict()["modules"] == ["after", "before"]


def test_modules_of_one_name_are_told_apart():
    assert len(set(sim.compare(["fsdp_layer"] * 2, ["ring"]).to_dict()["modules"])) == 2


def test_each_truth_has_a_table():
    tables = sim.compare(MODULES, ["ring"], ["ring", "hardware"], baseline="hardware").tables()
    # No error was measured for `ring` as a truth, so it has no table of ranges.
    assert [table.title.rpartition(" ")[2] for table in tables] == ["ring", "hardware", "ranges"]
    assert tables[0].header == ["module", "hardware", "ring"]


def test_what_compare_does_not_vary_is_named():
    scenario = {"workload": {"graph": "fsdp_layer"}, "vary": {"cluster.gpu": ["b200", "h100-sxm"]}}
    assert "cluster.gpu" in sim.compare(scenario, ["ring"]).warnings[0]


def test_markdown_keeps_a_files_name_as_text(tmp_path):
    path = shutil.copy(find_graph("fsdp_layer"), tmp_path / "a|<b>*_c.yaml")
    outcome = lhsim("compare", str(path), "fsdp_layer", "--estimators", "ring", "--markdown")
    lines = outcome.out.splitlines()
    assert lines[2:4] == ["| module | xla | ring |", "| :-- | --: | --: |"]
    assert lines[4].startswith(r"| a\|\<b\>\*\_c |")
    assert lines[5].startswith("| fsdp_layer |")


def test_the_bundled_suite_shows_the_all_to_all_change():
    arguments = "suite", "--baseline", "xla-before-a2a", "--estimators", "xla", "--json"
    gains = json.loads(lhsim("compare", *arguments).out)["estimators"][1]["gains"]
    # As real XLA's two orders of that module give it.
    assert gains["mixtral_8x7b_ep_in_node_2x8"] == pytest.approx(0.057, abs=0.001)
    assert gains["llama_fsdp_scan_2x8"] == 0


def test_a_sweep_ranks_only_the_rows_of_one_module():
    graphs = {"workload.graph": ["fsdp_layer", MODULES[0]]}
    alone = sim.sweep("fsdp_layer", graphs, workers=1)
    assert [row[2] for row in alone.tables()[0].rows] == ["–", "–"]
    assert "none is ranked" in alone.findings[0]
    both = sim.sweep("fsdp_layer", graphs | {"cluster.gpu": ["h100-sxm", "b200"]}, workers=1)
    assert [row[3] for row in both.tables()[0].rows][1::2] == ["+0.0%", "+0.0%"]
    assert "workload.graph costs" not in " ".join(both.findings)
