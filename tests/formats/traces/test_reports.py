"""What the commands, pages and warnings make of a trace."""

import json

import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.reports.trace import write_trace
from simulator.views.drawing.charts import Timelines
from simulator.views.steps import ComparisonView, StepView
from tests.formats.traces.cuda import Cuda, ddp


@pytest.fixture
def trace(tmp_path):
    return ddp(Cuda(world=8)).write(tmp_path)


@pytest.mark.parametrize("copy", ["MemcpyD2D", "[CUDA memcpy Device-to-Host]", "copy-start.1"])
def test_a_tables_kernels_are_known_by_their_names(tmp_path, copy):
    rows = f"gemm,0,1000\nncclDevKernel_AllReduce_Sum_bf16_RING_LL,500,2500\n{copy},2000,1100"
    (tmp_path / "ops.csv").write_text(f"hlo_op,start_us,time_us\n{rows}\n")
    result = sim.run(tmp_path / "ops.csv")
    assert (result.compute_us, result.exposed_comm_us, result.copy_us) == (1000, 2000, 100)


def test_a_what_if_on_nccl_keeps_its_guess_and_tells_its_limit(trace):
    few, many = (sim.run(trace, {"cluster.nccl.channels": count}) for count in (2, 32))
    assert few.guessed_share > 0
    for result, is_told in ((few, True), (many, True), (sim.run(trace), False)):
        assert any("whatever SMs" in each for each in result.warnings) == is_told


def test_our_own_timeline_is_no_ranks_trace(trace):
    before = sim.run(trace.parent)
    write_trace(before.timeline, trace.with_name("timeline.json"))
    assert sim.run(trace.parent).step_time_us == before.step_time_us
    with pytest.raises(InputError, match="a timeline that lhsim wrote"):
        sim.run(trace.with_name("timeline.json"))


def test_sync_leaves_no_overlap_on_any_rank(tmp_path):
    for rank in range(2):
        ddp(Cuda(rank)).write(tmp_path)
    result = sim.run(tmp_path, {"scheduler": "sync"})
    assert result.exposed_comm_us == pytest.approx(result.comm_us)


@pytest.mark.parametrize("old", [{"opcode": "gap"}, {"target": "Memcpy DtoD"}, {}])
def test_a_graph_that_an_earlier_release_saved_is_told(trace, old):
    sim.write_graph(sim.load_graph(trace), path := trace.with_name("saved.json"))
    saved = json.loads(path.read_text())
    saved["computations"]["rank 0"][0] |= old
    path.write_text(json.dumps(saved))
    assert any("Save it again" in each for each in sim.run(path).warnings) == bool(old)


def test_a_gain_has_the_replays_error(trace):
    low, high = sim.run(trace).gain_range_over(sim.run(trace, {"scheduler": "sync"}))
    assert 0.02 < high - low < 0.06


def test_a_page_shows_no_memory_and_promises_no_order(trace):
    view = StepView(sim.explain(trace))
    page = view.page()
    charts = [*view.picture().charts, *(item for each in page.sections for item in each.items)]
    assert [each.memory for each in charts if isinstance(each, Timelines)] == [None, None]
    remarks = {label: remark for label, _, remark in page.tiles}
    assert remarks["lower bound"] == "with no pause and no wait for the host"
    assert "peak memory" not in remarks


def test_compare_holds_each_estimator_to_the_recorded_step(trace):
    comparison = sim.compare(trace, ["ring", "hardware"])
    (table,) = comparison.tables()
    assert [row[0].strip() for row in table.rows] == [
        *("without overlap", "in the recorded order"),
        *("as ring predicts it", "as hardware predicts it"),
    ]
    assert "ring comes closest" in table.caption
    assert ComparisonView(comparison).page().findings[0].startswith("Overlap saves")
