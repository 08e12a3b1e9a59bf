import pytest

from simulator.accuracy.validation.profile import validate_profile
from simulator.base.errors import InputError
from simulator.graph.builder import GraphBuilder
from tests.shared import shared


@pytest.fixture
def graph():
    builder = GraphBuilder(devices=8)
    body = builder.body("layer")
    body.matmul("dot", m=8, n=8, k=8, time="90 us")
    builder.loop("layers", body, 10)
    builder.collective("sum", "all-reduce", "1 MiB", time="50 us")
    builder.kernel("unseen", size=8, time="50 us")
    return builder.build()


def test_ops_stand_beside_their_prices_with_the_largest_miss_first(tmp_path, graph):
    (tmp_path / "ops.csv").write_text("hlo_op,time_us\nsum.start,100\ndot,100\n")
    validation = validate_profile(tmp_path / "ops.csv", graph)
    rows = [(row.id, row.group, row.predicted, row.measured) for row in validation.rows]
    assert rows == [("dot", "matmul", 90, 100), ("sum.start", "all-reduce", 50, 100)]
    assert validation.tables()[-1].rows[-1] == ("all", "2", "1.10 ms", "950.0 µs", "-13.6%")
    assert "lacks 1 op, 5.0%" in validation.warnings[-1]


def test_a_profile_of_another_module_is_an_error(tmp_path, graph):
    (tmp_path / "ops.csv").write_text("hlo_op,time_us\nfusion.7,100\n")
    with pytest.raises(InputError, match=r"names no op of main.*fusion\.7"):
        validate_profile(tmp_path / "ops.csv", graph)


def test_a_trace_is_no_module_to_compare_with(tmp_path):
    (tmp_path / "ops.csv").write_text("hlo_op,start_us,time_us\nfusion.1,0,100\n")
    with pytest.raises(InputError, match="Give --graph the compiled module"):
        validate_profile(tmp_path / "ops.csv", tmp_path / "ops.csv")


def test_a_real_profile_times_every_op_of_its_module():
    profile, module = (shared(f"data/gpu/resnet/lhs_sol.{end}.gz") for end in ("xplane.pb", "hlo"))
    validation = validate_profile(profile, module)
    assert len(validation.rows) == 492
    assert not any("lacks" in each for each in validation.warnings)
    assert sum(row.measured for row in validation.rows) == pytest.approx(12_676, rel=0.01)
