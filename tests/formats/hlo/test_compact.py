"""`%x#1` in place of a get-tuple-element, as dumps are written from JAX 0.11 on."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import simulator as sim
from simulator.base.errors import InputError
from simulator.base.files import read_text
from simulator.formats.hlo.reader import parse_hlo
from simulator.formats.hlo.writer import write_hlo
from tests.formats.hlo.modules import module
from tests.shared import BUILDS, bundled_builds, shared

TREES = st.recursive(
    st.integers(1, 64), lambda t: st.lists(t, min_size=1, max_size=3), max_leaves=6
)


def shape(tree):
    return f"f32[{tree},8192]" if isinstance(tree, int) else f"({', '.join(map(shape, tree))})"


@st.composite
def two_spellings(draw):
    """Kernels, fusions and collectives that read parts of each other's tuples."""
    values = [("p", draw(st.lists(TREES, min_size=1, max_size=3)))]
    longhand = [f"p = {shape(values[0][1])} parameter(0)"]
    compact, bodies = list(longhand), ([], [])
    for number in range(draw(st.integers(1, 6))):
        name, tree = draw(st.sampled_from(values))
        short, long, outer, elements = name, name, tree, []
        while not isinstance(tree, int):
            index = draw(st.integers(0, len(tree) - 1))
            tree, short = tree[index], f"{short}#{index}"
            elements.append(
                f"{long}_{index} = {shape(tree)} get-tuple-element({long}), index={index}"
            )
            long = f"{long}_{index}"
        own, result = f"v{number}", draw(TREES)
        kind = draw(st.sampled_from(["call", "gather", "fusion"]))
        if kind == "fusion":
            head, tail = f"f{number} {{ {name} = {shape(outer)} parameter(0)", f"r = {shape(tree)}"
            bodies[0].append(f"{head} {' '.join(elements)} {tail} sine({long}) }}")
            bodies[1].append(f"{head} {tail} sine(%{short}) }}")
            result, line = tree, f"fusion({name}), kind=kLoop, calls=f{number}"
        else:
            longhand += [each for each in elements if each not in longhand]
            result = 8 * tree if kind == "gather" else result
            line = "all-gather(@)" if kind == "gather" else 'custom-call(@), custom_call_target="k"'
        longhand.append(f"{own} = {shape(result)} {line.replace('@', long)}")
        compact.append(f"{own} = {shape(result)} {line.replace('@', '%' + short)}")
        values.append((own, result))
    return [
        module("\n".join(lines), before="\n".join(before))
        for lines, before in zip((longhand, compact), bodies, strict=True)
    ]


@given(two_spellings(), st.sampled_from(["as-given", "lhs"]))
def test_both_spellings_give_one_result(texts, scheduler):
    longhand, compact = (sim.run(parse_hlo(t), {"scheduler": scheduler}).to_dict() for t in texts)
    assert compact == longhand


@pytest.mark.parametrize("row", bundled_builds("compact"))
def test_a_real_dump_runs_as_its_longhand_does(row):
    assert "#" in read_text(BUILDS / row["compact"])
    longhand, compact = (sim.compare(BUILDS / row[key], ["xla"]) for key in ("path", "compact"))
    for ours, theirs in zip(compact.to_dict()["rows"], longhand.to_dict()["rows"], strict=True):
        assert ours.pop("peak_memory_bytes") == pytest.approx(theirs.pop("peak_memory_bytes"))
        assert ours == theirs


def test_the_reference_dump_runs_as_its_longhand_does():
    stem = shared("data/hlo/jax-0.12/compiled/llama_fsdp_scan_2x8") / "h100_sxm.lhs_sol.scheduled"
    assert sim.run(f"{stem}.compact.hlo.gz").to_dict() == sim.run(f"{stem}.hlo.gz").to_dict()


@pytest.mark.parametrize("row", bundled_builds("compact"))
def test_a_new_order_is_written_compact_and_runs_as_promised(row):
    text = read_text(BUILDS / row["compact"])
    result = sim.run(parse_hlo(text), {"scheduler": "lhs", "estimator": "hardware"})
    written = write_hlo(text, result.timeline.schedule.op_names())
    assert written.count("#") == text.count("#")
    assert sim.run(parse_hlo(written)).step_time_us == pytest.approx(result.step_time_us, rel=0.005)


def test_a_plain_collective_becomes_a_pair_where_an_op_runs_beside_it():
    text = module("p = f32[8] parameter(0) g = f32[64] all-gather(p) ROOT n = f32[8] negate(p)")
    graph = parse_hlo(write_hlo(text, {"main": ["p", "g.start", "n", "g"]}))
    assert [(op.name, op.sync) for op in graph.entry.ops[1:]] == [
        *(("g.start", False), ("n", False), ("g", False))
    ]


@pytest.mark.parametrize(
    ("operand", "message"),
    [("p#2", "no tuple with an element 2"), ("p#0#0", "no tuple"), ("q#0", 'operand "q"')],
)
def test_an_element_that_is_not_there_is_refused_with_its_line(operand, message):
    with pytest.raises(InputError, match=f":5: .*{message}"):
        parse_hlo(module(f"p = (f32[8], f32[4]) parameter(0)\nn = f32[8] negate(%{operand})"))


def test_a_control_edge_from_an_element_that_is_not_printed_is_dropped_with_a_warning():
    text = """HloModule m
ENTRY main {
  p = (f32[8], f32[8]) parameter(0)
  a = f32[8] negate(p#0)
  ROOT b = f32[8] negate(%s), control-predecessors={a, get-tuple-element.7}
}"""
    graph = parse_hlo(text % "p#1", "m.hlo")
    ops = graph.computations["main"].ops
    assert [ops[p].name for p in ops[-1].after] == ["a"]
    assert any("get-tuple-element.7 (line 5)" in note for note in graph.notes)
    longhand = text.replace("negate(p#0)", "get-tuple-element(p), index=0") % "a"
    with pytest.raises(InputError, match=r"get-tuple-element\.7"):
        parse_hlo(longhand, "m.hlo")
