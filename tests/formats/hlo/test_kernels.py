import pytest

import simulator as sim
from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import Alias, Attention, Kind, Matmul
from tests.formats.hlo.modules import ADD, COMPILED, by_name, module, ops_of


def last(*shapes, op, before=""):
    parameters = [f"p{i} = {shape} parameter({i})" for i, shape in enumerate(shapes)]
    operands = ", ".join(f"p{i}" for i in range(len(shapes)))
    entry = "\n".join([*parameters, "r = " + op.replace("(…)", f"({operands})")])
    return ops_of(entry, before=ADD + before)["r"]


def fusion(*shapes, result, body, kind="kLoop"):
    parameters = " ".join(f"q{i} = {shape} parameter({i})" for i, shape in enumerate(shapes))
    op = f"{result} fusion(…), kind={kind}, calls=f"
    return last(*shapes, op=op, before=f"f {{ {parameters}\n{body} }}")


def test_a_batched_dot():
    dims = "lhs_batch_dims={1}, lhs_contracting_dims={0}, rhs_contracting_dims={2}"
    op = last("bf16[7,2,3]", "f8e4m3fn[2,5,7]", op=f"f32[2,3,5] dot(…), {dims}")
    assert op.work == Matmul(3, 5, 7, 2, "bf16", "f8e4m3fn", "f32")


def test_a_cublas_call_moves_its_bias_but_not_its_workspace():
    call = '(bf16[4,8], s8[999]) custom-call(…), custom_call_target="__cublas$lt$matmul"'
    assert last("bf16[4,2]", "bf16[2,8]", "bf16[8]", op=call).work == Matmul(
        4, 8, 2, 1, extra_bytes=16
    )


def test_a_ragged_dot_multiplies_each_row_once():
    dims = "lhs_contracting_dims={1}, rhs_contracting_dims={1}, lhs_ragged_dims={0}"
    op = last("bf16[64,8]", "bf16[4,8,16]", "s32[4]", op=f"bf16[64,16] ragged-dot(…), {dims}")
    assert op.work == Matmul(16, 16, 8, batch=4, grouped=True)


IMAGE, FILTER, OUTPUT = "f32[2,8,8,4]", "f32[3,3,4,16]", "f32[2,4,4,16]"
CUDNN = 'custom-call(…), custom_call_target="__cudnn$conv'


@pytest.mark.parametrize(
    ("shapes", "op"),
    [
        ((IMAGE, FILTER), f"{OUTPUT} convolution(…), window={{size=3x3 stride=2x2}}"),
        ((IMAGE, FILTER), f'({OUTPUT}, u8[0]) {CUDNN}Forward"'),
        ((OUTPUT, FILTER), f'({IMAGE}, u8[0]) {CUDNN}BackwardInput"'),
        ((IMAGE, OUTPUT), f'({FILTER}, u8[0]) {CUDNN}BackwardFilter"'),
    ],
)
def test_a_convolution_and_its_gradients_cost_alike(shapes, op):
    work = last(*shapes, op=f"{op}, dim_labels=b01f_01io->b01f").work
    assert work.convolution
    assert work.flops == 2 * (2 * 4 * 4) * 16 * (3 * 3 * 4)


def test_cudnn_attention():
    config = (
        '{"intermediate_tensor_shape": {"dimensions": ["2","32","512","512"]}, '
        '"mask_type": "CAUSAL", "sliding_window_length": 128}'
    )
    call = f'(bf16[2], u8[0]) custom-call(…), custom_call_target="__cudnn$fmhaSoftmaxBackward", backend_config={config}'  # noqa: E501
    work = last("bf16[2,512,32,64]", "bf16[2,512,8,64]", "bf16[2,512,8,64]", op=call).work
    assert work == Attention(2, 32, 8, 512, 512, 64, 64, True, True, window=128, backend="cudnn")


def test_transformer_engine_attention():
    sizes = "attn_heads=32 input_batch=2 kv_max_seqlen=1024 mask_type=1 num_gqa_groups=8 q_max_seqlen=512 qk_head_dim=192 v_head_dim=128 window_size_left=-1"  # noqa: E501
    config = ", ".join(f"{size.replace('=', ' = ')} : i64" for size in sizes.split())
    call = f'bf16[2] custom-call(…), custom_call_target="te_fused_attn_forward_ffi", backend_config={{{config}}}'  # noqa: E501
    expected = Attention(2, 32, 8, 512, 1024, 192, 128, causal=False, backend="cudnn")
    assert last("bf16[2]", op=call).work == expected


def test_a_broadcast_operand_is_read_once_but_xla_counts_each_use():
    work = by_name(parse_hlo(COMPILED))["rows"].work
    assert (work.read_bytes, work.written_bytes) == (4 * (64 * 32 + 32), 4 * 64)
    assert [read.uses for read in work.fusion.reads] == [1, 64]
    assert work.flops == 64 * 32 + 64 * 31
    assert (work.fusion.weighted_flops, work.fusion.threads) == (3 * work.flops, 64 * 32)


def test_a_reduction_that_is_broadcast_again_is_computed_once():
    body = """z = f32[] constant(0)
    s = f32[8] reduce(q0, z), dimensions={1}, to_apply=sum
    b = f32[8,100] broadcast(s), dimensions={0}
    ROOT d = f32[8,100] divide(q0, b)"""
    work = fusion("f32[8,100]", result="f32[8,100]", body=body, kind="kCustom").work
    assert (work.flops, work.read_bytes) == (8 * 99 + 800, 3200)


def test_a_slice_reads_its_part_and_an_update_writes_its_part_in_place():
    body = """s = f32[10] dynamic-slice(q1, q2), dynamic_slice_sizes={10}
    ROOT u = f32[1000] dynamic-update-slice(q0, s, q2)"""
    op = fusion("f32[1000]", "f32[500]", "s32[]", result="f32[1000]", body=body)
    assert (op.work.read_bytes, op.work.written_bytes) == (44, 40)
    assert op.aliases == (Alias((), 0),)


def test_a_scatter_touches_only_what_it_updates():
    op = last("f32[1000]", "s32[5]", "f32[5]", op="f32[1000] scatter(…), to_apply=sum")
    assert (op.work.read_bytes, op.work.written_bytes) == (60, 20)
    assert op.work.fusion.extra_written_bytes == 3980
    assert op.aliases == (Alias((), 0),)


def test_fusions_that_differ_only_in_their_wiring_are_not_confused():
    body = """%{0} {{
      %a = f32[8] parameter(0)
      %b = f32[8] parameter(1)
      ROOT %c = f32[8] add(%a, %{1})
    }}"""
    entry = (
        "p = f32[8] parameter(0) x = f32[8] fusion(p, p), calls=f y = f32[8] fusion(p, p), calls=g"
    )
    ops = ops_of(entry, before=body.format("f", "a") + body.format("g", "b"))
    assert (ops["x"].work.read_bytes, ops["y"].work.read_bytes) == (32, 64)


def test_a_triton_fusion_is_the_matmul_in_it():
    body = """w = bf16[8,16] convert(q1)
    d = bf16[4,16] dot(q0, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    ROOT c = f32[4,16] convert(d)"""
    op = fusion("bf16[4,8]", "s8[8,16]", result="f32[4,16]", body=body, kind="kCustom")
    assert (op.target, op.work) == ("kCustom", Matmul(4, 16, 8, out_dtype="f32"))


def test_a_dynamic_slice_fusion_is_the_library_call_in_it():
    body = """s = bf16[8,8] dynamic-slice(q0, q1, q1)
    c = (bf16[8,8], s8[9999]) custom-call(s, s), custom_call_target="__cublas$gemm"
    e = bf16[8,8] get-tuple-element(c), index=0
    w = s8[9999] get-tuple-element(c), index=1
    u = bf16[64,8] dynamic-update-slice(q0, e, q1, q1)
    ROOT t = (bf16[64,8], s8[9999]) tuple(u, w)"""
    op = fusion("bf16[64,8]", "s32[]", result="(bf16[64,8], s8[9999])", body=body, kind="kCustom")
    assert (op.work, op.aliases) == (Matmul(8, 8, 8), (Alias((0,), 0),))


@pytest.mark.parametrize(
    ("op", "kind"),
    [
        ('f32[4,2] custom-call(), custom_call_target="AllocateBuffer"', Kind.CONSTANT),
        ('f32[4,2] custom-call(…), custom_call_target="Sharding"', Kind.VIEW),
        ("u32[] partition-id()", Kind.CONSTANT),
        ("f32[4,2] opt-barrier(…)", Kind.VIEW),
        ("f32[2,4]{0,1} transpose(…), dimensions={1,0}", Kind.VIEW),
        ("f32[2,4]{1,0} transpose(…), dimensions={1,0}", Kind.KERNEL),
        ('f32[4,2] custom-call(…), custom_call_target="mine"', Kind.KERNEL),
    ],
)
def test_what_launches_a_kernel(op, kind):
    assert last("f32[4,2]", op=op).kind is kind


def test_a_command_buffer_runs_its_ops():
    before = "buffer { q = f32[8] parameter(0) ROOT n = f32[8] negate(q) }"
    op = last("f32[8]", op="f32[8] call(…), to_apply=buffer", before=before)
    assert (op.kind, op.calls) == (Kind.CALL, ("buffer",))


@pytest.mark.parametrize(
    ("edits", "trips"),
    [
        ({}, 5),
        ({"direction=LT": "direction=LE"}, 6),
        ({"direction=LT": "direction=NE"}, 5),
        ({"constant(1)": "constant(2)"}, 3),
        ({"constant(5)": "constant(-4)"}, 0),
        ({"(%j, %five), direction=LT": "(%five, %j), direction=GT"}, 5),
        ({"constant(5)": "constant(-4)", "=LT": "=GT", "add(%i": "subtract(%i"}, 4),
        ({"s32[] constant(0)": "s32[] parameter(2)"}, None),
        ({"add(%i": "multiply(%i"}, None),
        ({"=%body": '=%body, backend_config={"known_trip_count":{"n":"80"}}'}, 80),
        ({"=%body": '=%body, backend_config={"known_trip_count":{}}'}, 0),
    ],
)
def test_trip_counts(edits, trips):
    text = COMPILED
    for old, new in edits.items():
        text = text.replace(old, new)
    assert by_name(parse_hlo(text))["loop"].trips == trips


@pytest.mark.parametrize(
    ("name", "kind"),
    [("loop_slice_fusion.1", "kLoop"), ("input_reduce_fusion", "kInput"), ("fusion.2", "kCustom")],
)
def test_a_fusion_made_custom_after_scheduling_keeps_the_kind_that_was_scheduled(name, kind):
    body = "f { q = f32[64] parameter(0)\nn = f32[64] negate(q) }"
    entry = f"p = f32[64] parameter(0)\n{name} = f32[64] fusion(p), kind=%s, calls=f"
    assert ops_of(entry % "kCustom", before=body) == ops_of(entry % kind, before=body)
    assert ops_of(entry % "kCustom", before=body)[name].target == kind


@pytest.mark.parametrize(("root", "warns"), [("all-to-all(m)", True), ("negate(m)", False)])
def test_a_matmul_that_no_price_covers_is_reported(root, warns):
    body = f"""f {{
      q = f32[8,8] parameter(0)
      m = f32[8,8] dot(q, q), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
      r = f32[8,8] {root} }}"""
    entry = """
      p = f32[8,8] parameter(0)
      s = ((f32[8,8]), f32[8,8]) async-start(p), calls=f
      d = f32[8,8] async-done(s)"""
    notes = parse_hlo(module(entry, before=body)).notes
    assert any(note.endswith("too short: s.") for note in notes) == warns


@pytest.mark.parametrize("mask", ["pred", "f32"])
def test_a_mask_does_not_set_the_rate_of_a_kernel_with_an_estimate(mask, tmp_path):
    (tmp_path / "m.hlo").write_text(f"""HloModule m
ENTRY main {{
  q = bf16[16,8192,128] parameter(0)
  k = bf16[16,8192,128] parameter(1)
  m = {mask}[8192,8192] parameter(2)
  ROOT o = bf16[16,8192,128] custom-call(q, k, m), custom_call_target="mosaic_gpu_v2", frontend_attributes={{cost_estimate={{"flops": 1000}}}}
}}""")  # noqa: E501
    assert sim.load_graph(tmp_path / "m.hlo").entry.ops[-1].work.tensor_dtype == "bf16"
