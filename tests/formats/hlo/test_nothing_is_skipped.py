"""Text that the reader does not understand is an error or a warning."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulator.base.errors import InputError
from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import Kernel, Matmul
from tests.formats.hlo.modules import COMPILED, module, ops_of
from tests.shared import BUILDS, bundled_builds


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("fusion(%w, %v)", "fusion(%w@1, %v)"),
        ("fusion(%w, %v)", "fusion(%w %v)"),
        ("fusion(%w, %v)", "fusion(%w, %v, 7)"),
        ("fusion(%w, %v)", "fusion(%w#, %v)"),
        ("predecessors={%rows}", "predecessors={%rows!}"),
        ("dimensions={1}, to", "dimensions={1:2}, to"),
        ("kind=kInput", "kind=kInput, kind=kLoop"),
        ("{0}: (0, {}, may-alias)", "{0}: (0, {}, may-alias), {1}: [1]"),
        ("%w = f32[64,32]{1,0}", "%w = f32[64,32]{1,x0}"),
        ("{4,5,6,7}", "{4,5,6-7}"),
        ("[1,8]<=[8]", "mesh['x'=8,'y'~1] {'x'}"),
        ("body=%body", 'body=%body, backend_config={"known_trip_count":{"count":"9"}}'),
        ("num_partitions=8", "num_partitions=8, buffer_donor={ (1 of 2) }"),
    ],
)
def test_stray_characters_are_refused(old, new):
    assert COMPILED.count(old) == 1
    with pytest.raises(InputError, match=r"<text>:\d+: "):
        parse_hlo(COMPILED.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("multiply(%p", "ripple(%p", "ripple (line 13)"),
        ("kind=kInput", "kind=kInput, repeats=4", "repeats (line"),
        ("num_partitions=8", "num_partitions=8, stages=4", "stages (line 1)"),
        ("%w = f32[64,32]{1,0}", "%w = f32[64,32]{1,0:Q(3)}", "Q(3)"),
    ],
)
def test_unknown_words_are_named(old, new, named):
    assert named in " ".join(parse_hlo(COMPILED.replace(old, new)).notes)


@given(st.data(), st.sampled_from("#@!$&*+^~|?;"))
def test_no_sign_between_an_ops_parentheses_goes_unnoticed(data, sign):
    call = data.draw(st.sampled_from(["(%w, %v)", "(%p, %wide)", "(%last, %rows, %done)"]))
    at = data.draw(st.integers(1, len(call) - 1))
    with pytest.raises(InputError):
        parse_hlo(COMPILED.replace(call, call[:at] + sign + call[at:]))


@pytest.mark.parametrize("row", bundled_builds())
def test_real_modules_hold_nothing_unknown(row):
    assert read_hlo(BUILDS / row["path"]).notes == ()


@pytest.mark.parametrize("shape", ["f32[8]", "f32[8]{0}", "(f32[8], f32[8])"])
def test_no_blank_is_needed_after_a_shape(shape):
    call = ops_of(f"p = f32[8] parameter(0) c = {shape}custom-call(p)")["c"]
    assert (call.opcode, call.operands) == ("custom-call", (0,))


def test_a_string_as_a_notebook_echoes_it_is_read_or_named():
    assert parse_hlo(f"Out[3]: {COMPILED!r}\n") == parse_hlo(COMPILED)
    with pytest.raises(InputError, match=r"Python string.*print"):
        parse_hlo(repr(COMPILED)[:200])


def test_a_printed_module_cut_before_its_entry_is_not_taken_for_whole():
    with pytest.raises(InputError, match="truncated"):
        parse_hlo(COMPILED.partition("ENTRY")[0])


@pytest.mark.parametrize(
    "stated",
    [
        r'backend_config={cost_estimate_json = "{\22flops\22: 4000, \22bytes_accessed\22: 96}"}',
        'backend_config={"cost_estimate":{"flops":"4000","bytes_accessed":"96"}}',
        'frontend_attributes={cost_estimate={"flops": 4e3}}',
    ],
)
def test_a_kernel_with_a_cost_estimate(stated):
    call = (
        f'p = bf16[32] parameter(0) k = bf16[16] custom-call(p), custom_call_target="m", {stated}'
    )
    assert ops_of(call)["k"].work == Kernel(64, 32, 4000, tensor_dtype="bf16")


def te_call(target, operands, config):
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    call = f'g = (bf16[8], u8[9]) custom-call({names}), custom_call_target="{target}"'
    return parse_hlo(module("\n".join([*lines, f"{call}, backend_config={{{config}}}"]))).entry.ops[
        -1
    ]


def test_transformer_engines_matmuls():
    transposed = ["bf16[2,8,64]", "f32[0]", "bf16[16,32]", "f32[0]"]
    config = "lhs_axis_boundary = 2 : i64, lhs_transposed = true, collective_op = 0 : i64"
    assert te_call("te_gemm_ffi", transposed, config).work == Matmul(64, 32, 16)
    assert te_call("te_gemm_ffi", transposed, config.replace("= 0", "= 1")).work.opaque
    experts = ["bf16[1024]", "f32[0]", "bf16[2048]", "f32[0]", "bf16[0]", "s32[4]"]
    grouped = te_call("te_grouped_gemm_ffi", experts, "K = 16 : i64, M = 64 : i64, N = 32 : i64")
    assert grouped.work == Matmul(16, 32, 16, 4, grouped=True)
