import pytest

from simulator.base.errors import InputError
from simulator.formats.hlo.reader import parse_hlo
from simulator.formats.hlo.writer import write_hlo
from simulator.graph import Stage
from tests.formats.hlo.modules import COMPILED, module

ORDER = ["v", "first", "w", "rows", "start", "gemm", "init", "loop", "done", "last", "all"]


def names(text):
    return {n: [op.name for op in each.ops] for n, each in parse_hlo(text).computations.items()}


def test_the_same_order_gives_the_same_text():
    assert write_hlo(COMPILED, names(COMPILED), keep_sync_marks=True) == COMPILED


def test_a_new_order_moves_lines_and_clears_sync_marks():
    text = write_hlo(COMPILED, names(COMPILED) | {"main": ORDER})
    assert names(text)["main"] == ORDER
    cleared = COMPILED.replace('"is_sync":true', '"is_sync":false')
    assert sorted(text.splitlines()) == sorted(cleared.splitlines())


def test_a_reordered_scheduler_input_reads_back_as_final():
    mark = 'num_partitions=8, frontend_attributes={fingerprint_before_lhs="ab"}'
    source = COMPILED.replace("num_partitions=8", mark).replace("true}}", "false}}")
    assert parse_hlo(source).stage is Stage.UNSCHEDULED
    assert parse_hlo(write_hlo(source, {"main": ORDER})).stage is Stage.FINAL


def test_a_module_with_no_schedule_gains_one_and_keeps_its_root():
    entry = "p = f32[8] parameter(0) c = f32[8] fusion(p), calls=f g = f32[8] all-to-all(p)"
    source = module(entry, "", "f { q = f32[8] parameter(0) }")
    graph = parse_hlo(write_hlo(source, {"main": ["p", "g.start", "g", "c"]}))
    assert graph.stage is Stage.FINAL
    assert [op.name for op in graph.entry.ops] == ["p", "g.start", "g", "c"]
    assert graph.entry.root == 2


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (ORDER[:-1], 'leaves out "all"'),
        ([*ORDER, "v"], '"v" twice'),
        (["w", "gemm"], '"gemm" before "rows"'),
    ],
)
def test_an_order_that_does_not_fit_is_refused(order, message):
    with pytest.raises(InputError, match=message):
        write_hlo(COMPILED, {"main": order})


def test_estimated_fusions_cannot_be_written():
    with pytest.raises(InputError, match="only a compiled module"):
        write_hlo(module("p = f32[] parameter(0)", ""), {"main": ["p"]})
