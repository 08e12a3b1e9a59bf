import random
import re

import pytest

from simulator.base import limits
from simulator.base.errors import InputError
from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import Shape
from tests.formats.hlo.modules import COMPILED, module, ops_of

SPELLINGS = {
    "no percent signs": lambda text: text.replace("%", ""),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "tabs": lambda text: text.replace("\n  ", "\n\t"),
    "indented": lambda text: text.replace("\n", "\n  "),
    "no indentation": lambda text: text.replace("\n  ", "\n"),
    "one line": lambda text: text.replace("\n", " "),
    "two ops on a line": lambda text: text.replace("\n  %v =", " %v ="),
    "blank lines and trailing blanks": lambda text: text.replace("\n", "  \n\n"),
    "comments": lambda text: text.replace("\n", " // } a = 1\n").replace(", %", ", /*i=5*/%"),
    "wrapped": lambda text: re.sub(r", (?=[a-z_]+=)", ",\n      ", text),
    "no signatures": lambda text: re.sub(r" \(\w+: .* \{\n", " {\n", text),
    "operand shapes": lambda text: text.replace(
        "(%w, %v)", "(f32[64,32]{1,0:T(8,128)} %w, f32[32]{0} %v)"
    ).replace("(%loop)", "((s32[], f32[64,32]{1,0}) %loop)"),
    "frame tables": lambda text: text.replace(
        "\n\n", '\n\nFileNames\n1 "a {.py"\n\nStackFrames\n1 {file_location_id=1}\n\n', 1
    ),
    "a computation in an attribute": lambda text: text.replace(
        "{1}, to_apply=%sum", "{1}, to_apply={ a = f32[] parameter(0)\n c = f32[] add(a, a) }"
    ),
    "threads": lambda text: text.replace("}\n\n%body", '}, execution_thread="other"\n\n%body'),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_same_graph(spelling):
    text = SPELLINGS[spelling](COMPILED)
    assert text != COMPILED
    assert parse_hlo(text) == parse_hlo(COMPILED)


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("bf16[2, <=3]{0,1}", Shape("bf16", (2, 3), layout=(0, 1))),
        ("f32[8,4]{1,0:S(5)}", Shape("f32", (8, 4), on_host=True)),
        ("s4[16]{0:E(4)}", Shape("s4", (16,))),
        ("((), /*index=1*/token[])", Shape.of_parts(Shape.of_parts(), Shape("token"))),
    ],
)
def test_shapes(text, shape):
    assert ops_of(f"p = {text} parameter(0)")["p"].shape == shape


def test_constants_may_span_lines():
    ops = ops_of("c = s32[2,2] constant({\n{ 1, 2 },\n{ 3, 4 }\n})\nROOT n = s32[2,2] negate(c)")
    assert ops["n"].operands == (0,)


def test_a_label_is_only_text():
    label = r"f/dot[a, index=7, calls=%x] \"q\" }\303\251"
    entry = f'  p = (f32[]) parameter(0)\n  e = f32[] get-tuple-element(p), index=0, metadata={{op_type="x" op_name="{label}"}}'  # noqa: E501
    op = ops_of(entry)["e"]
    assert (op.number, op.label) == (0, 'f/dot[a, index=7, calls=%x] "q" }é')


def test_an_op_may_name_a_later_one():
    graph = parse_hlo(module("ROOT b = f32[] negate(a)\na = f32[] parameter(0)"))
    assert [op.name for op in graph.entry.ops] == ["a", "b"]
    assert graph.entry.root == 1


def test_unknown_opcodes_attributes_and_types_are_read():
    graph = parse_hlo(module("p = mx6[8] parameter(0)\nn = f32[8] frobnicate(p), how={a=[1]}"))
    work = graph.entry.ops[1].work
    assert (work.read_bytes, work.written_bytes, work.opaque) == (6, 32, True)
    opcode, attribute, dtype = graph.notes
    assert ("frobnicate (line 5)" in opcode, "how (line 5)" in attribute) == (True, True)
    assert '"mx6"' in dtype


def line_of(fragment):
    return COMPILED[: COMPILED.index(fragment)].count("\n") + 1


@pytest.mark.parametrize(
    ("old", "new", "where", "message"),
    [
        ("fusion(%w, %v)", "fusion(%w, %vv)", "%rows =", 'unknown operand "vv". Did you mean "v"'),
        ("multiply(%p, %wide)", "multiply(%p, %no)", "%product =", 'unknown operand "no"'),
        ("calls=%fused", "calls=%fusd", "%rows =", 'unknown computation "fusd"'),
        ("fusion(%w, %v)", "fusion(%w, %gemm)", "%rows =", "cycle.*rows → gemm → rows"),
        ("add(%i, %one)", "call(%i), to_apply=%body", "%next =", "calls itself"),
        ("{4,5,6,7}", "{4,5,6,8}", "%ar =", "names GPU 8, but there are only 8"),
        ("{4,5,6,7}", "{4,5,6,0}", "%ar =", "stands twice"),
        ("%v = f32[32]", "%v = f32[-32]", "%v =", "negative size"),
        ("%v = f32[32]", "%v = f32[?]", "%v =", "unknown size"),
        ("%first =", "%done =", "%first =", 'two ops are named "done"'),
        ("%test (", "%body (", "%test (", 'two computations are named "body"'),
        ("(%loop), index=1", "(%loop), index=2", "%last =", "no tuple with an element 2"),
        ("async-done(%start)", "async-done(%w)", "%done =", "is no start"),
        ("custom-call(%w, %w)", "custom-call(%w)", "%gemm =", "do not fit"),
        ("%v = f32", "%v f32", "%v =", "expected an instruction"),
        ("{0}: (0,", "{0}: (9,", "HloModule", "input_output_alias"),
        ("=8\n", "=-8\n", "HloModule", "whole numbers above 0"),
    ],
)
def test_a_fault_is_named_with_its_line(old, new, where, message):
    with pytest.raises(InputError, match=message) as caught:
        parse_hlo(COMPILED.replace(old, new), "step.hlo")
    assert str(caught.value).startswith(f"step.hlo:{line_of(where)}: ")


def test_a_module_cut_anywhere_is_called_truncated():
    for end in range(1, len(COMPILED) - 1, 3):
        with pytest.raises(InputError, match="truncated") as caught:
            parse_hlo(COMPILED[:end])
        assert caught.value.line == COMPILED[:end].rstrip().count("\n") + 1


def nested_calls(depth, width):
    text = "c0 { p = f32[] parameter(0) ROOT n = f32[] negate(p) }\n"
    for level in range(1, depth + 1):
        calls = [f"r{i + 1} = f32[] call(r{i}), to_apply=c{level - 1}" for i in range(width)]
        text += f"{'ENTRY ' * (level == depth)}c{level} {{ r0 = f32[] parameter(0) "
        text += " ".join(calls) + "}\n"
    return text


@pytest.mark.parametrize(
    "text",
    [
        module(f"p = {'(' * 10**5}f32[]{')' * 10**5} parameter(0)"),
        module("p = f32[] parameter(0)", header="num_partitions=99999999"),
        module(
            "p = f32[] parameter(0) g = f32[] all-to-all(p), replica_groups=[1,9]<=[99999,9999]"
        ),
        COMPILED.replace(
            "body=%body", 'body=%body, backend_config={"known_trip_count":{"n":"9e9"}}'
        ).replace("9e9", "9" * 12),
        nested_calls(limits.MAX_NESTING + 2, 1),
    ],
    ids=["tuples", "ranks", "iota", "trips", "calls"],
)
def test_limits_hold(text):
    with pytest.raises(InputError, match=r"limit|runs 0 to"):
        parse_hlo(text)


@pytest.mark.parametrize("equals", [" = ", "="])
def test_too_many_ops_are_refused(monkeypatch, equals):
    monkeypatch.setattr(limits, "MAX_OPS", 20)
    with pytest.raises(InputError, match="over the limit"):
        parse_hlo(COMPILED.replace(" = ", equals))


def test_calls_that_multiply_are_not_all_inlined(monkeypatch):
    monkeypatch.setattr("simulator.formats.hlo.estimate.simplifying._MAX_INLINED_OPS", 1000)
    assert sum(1 for _ in parse_hlo(nested_calls(40, 4)).ops()) < 1000


def mutated(text, chance):
    tokens = re.findall(r"[\w.\-%]+|\s+|.", text)
    odd = ["-1", "0", "9" * 30, "()", "{}", '"', "tuple", "fusion", "scatter", "send", "dot", "/*"]
    for _ in range(chance.choice([1, 1, 2, 4])):
        at = chance.randrange(len(tokens))
        alike = [each for each in tokens if each[:1] == tokens[at][:1] or each.isalpha()]
        tokens[at] = chance.choice(["", chance.choice(odd), *chance.choices(alike, k=3)])
    return "".join(tokens)


def assert_is_graph_or_refused(text):
    try:
        graph = parse_hlo(text)
    except InputError as error:
        assert error.file == "<text>"
        return False
    for computation in graph.computations.values():
        for position, op in enumerate(computation.ops):
            assert all(each < position for each in op.predecessors)
            assert op.work is not None or not op.does_work
    return True


def test_any_damage_gives_a_graph_or_an_input_error():
    chance = random.Random(0)
    unoptimised = re.sub(r".*(-start|-done|fusion|custom-call)\(.*\n", "", COMPILED)
    unoptimised = re.sub("%summed", "%x", re.sub("%rows|%done", "%w", unoptimised))
    seeds = [COMPILED, unoptimised.replace("is_scheduled=true, ", "")]
    read = [assert_is_graph_or_refused(mutated(seed, chance)) for seed in seeds * 400]
    assert 0.05 < sum(read) / len(read) < 0.95


@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("tuple(a, b)", "(f32[2,3,4], f32[2,4,5])"),
        ("get-tuple-element(t), index=1", "s32[]"),
        ("add(a, a)", "f32[2,3,4]"),
        ("compare(a, a), direction=LT", "pred[2,3,4]"),
        ("transpose(a), dimensions={2,0,1}", "f32[4,2,3]"),
        (
            "dot(a, b), lhs_batch_dims={0}, rhs_batch_dims={0}, "
            "lhs_contracting_dims={2}, rhs_contracting_dims={1}",
            "f32[2,3,5]",
        ),
    ],
)
def test_a_shape_that_follows_from_the_operands_may_be_left_out(op, shape):
    start = (
        "a = f32[2,3,4] parameter(0)\nb = f32[2,4,5] parameter(1)\nt = (f32[], s32[]) parameter(2)"
    )
    assert ops_of(f"{start}\nROOT r = {op}") == ops_of(f"{start}\nROOT r = {shape} {op}")


@pytest.mark.parametrize(
    ("op", "message"),
    [
        ("reshape(a)", 'the shape of "r" does not follow'),
        ("get-tuple-element(a), index=0", 'the shape of "r" does not follow'),
        ("negate(aa)", 'unknown operand "aa"'),
        ("f32[8] all-reduce(a), to_apply=sum", 'unknown computation "sum"'),
    ],
)
def test_a_missing_shape_or_reducer_is_named_with_its_line(op, message):
    with pytest.raises(InputError, match=f"^<text>:5: .*{message}"):
        ops_of(f"a = f32[8] parameter(0)\nr = {op}")
