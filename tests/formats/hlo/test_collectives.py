import pytest

from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import Alias, HostCopy, Kind, Stage
from tests.formats.hlo.modules import ADD, COMPILED, by_name, module, ops_of

GLOBAL = "channel_id=1, use_global_device_ids=true"


def members(attributes, header="num_partitions=8", opcode="all-reduce"):
    entry = f"  p = f32[8] parameter(0)\n  r = f32[8] {opcode}(p), {attributes}"
    return [list(group) for group in ops_of(entry, header=header)["r"].work.groups.members]


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ("{}", [[0, 1, 2, 3, 4, 5, 6, 7]]),
        ("{{0, 2}, {1, 3}}", [[0, 2], [1, 3]]),
        ("[2,4]<=[8]", [[0, 1, 2, 3], [4, 5, 6, 7]]),
        ("[4,2]<=[2,4]T(1,0)", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("mesh['a'=2,'b'=4] {'a'}", [[0, 4], [1, 5], [2, 6], [3, 7]]),
        ("mesh['a'=2,'b'=4] {'b','a'}", [[0, 4, 1, 5, 2, 6, 3, 7]]),
        ("mesh['a'=8] {'a':(2)2}", [[0, 2], [1, 3], [4, 6], [5, 7]]),
        ("mesh['a'=2,'b'=4] {'a','b':(1)2}", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        ("mesh['a'=2,'b'=4], device_ids=([4,2]T(1,0)) {'b'}", [[0, 2, 4, 6], [1, 3, 5, 7]]),
        ("mesh['a'=2,'b'=2], device_ids=(3,1,2,0) {'b'}", [[3, 1], [2, 0]]),
    ],
)
def test_replica_groups_in_each_spelling(groups, expected):
    assert members(f"replica_groups={groups}, {GLOBAL}") == expected


@pytest.mark.parametrize(
    ("opcode", "attributes", "expected"),
    [
        ("all-reduce", "replica_groups={{0,1}}", [[0, 3], [1, 4], [2, 5]]),
        ("all-reduce", "channel_id=1, replica_groups={{0},{1}}", [[0, 1, 2], [3, 4, 5]]),
        ("all-reduce", f"{GLOBAL}, replica_groups={{{{0,5}}}}", [[0, 5]]),
        ("all-to-all", "channel_id=1, replica_groups={}", [[0, 1, 2], [3, 4, 5]]),
        ("collective-permute", "channel_id=1, source_target_pairs={{0,2}}", [[0, 2], [3, 5]]),
    ],
)
def test_groups_name_replicas_partitions_or_gpus(opcode, attributes, expected):
    assert members(attributes, "replica_count=2, num_partitions=3", opcode) == expected


@pytest.mark.parametrize("groups", ["{}", "{{0,1,2,3,4,5,6,7}}"])
def test_a_missing_channel_is_forgiven_where_only_gpus_can_be_meant(groups):
    assert members(f"replica_groups={groups}") == [list(range(8))]


def test_the_module_then_the_user_then_the_groups_say_how_many_gpus():
    entry = "p = f32[8] parameter(0){}\nr = f32[8] all-to-all(p), replica_groups={{{{0,1,2,3}}}}"
    plain, sharded = entry.format(""), entry.format(", sharding={devices=[8]<=[8]}")
    assert parse_hlo(module(plain, "num_partitions=32"), devices=16).devices == 32
    assert parse_hlo(module(sharded, ""), devices=16).devices == 8
    assert parse_hlo(module(plain, ""), devices=16).devices == 16
    assert parse_hlo(module(plain, "")).devices == 4


@pytest.mark.parametrize(("header", "sync"), [("", False), ("is_scheduled=true", True)])
def test_a_plain_collective_becomes_a_pair(header, sync):
    entry = "p = f32[8] parameter(0)\ng = f32[32] all-gather(p), replica_groups={{0,1,2,3}}"
    _, start, done = parse_hlo(module(entry, header)).entry.ops
    assert (start.name, start.opcode, start.sync) == ("g.start", "all-gather-start", sync)
    assert (done.name, done.kind, done.operands) == ("g", Kind.DONE, (1,))
    assert (done.work.buffer_bytes, done.work.operand_bytes) == (128, 32)


def test_both_spellings_of_an_async_pair_agree():
    sugar = ops_of(
        "w = f32[64,32] parameter(0)\n"
        "start = ((f32[64,32]), f32[8,32]) reduce-scatter-start(w), replica_groups=[1,8]<=[8]\n"
        "step = ((f32[64,32]), f32[8,32]) reduce-scatter-update(start)\n"
        "done = f32[8,32] reduce-scatter-done(step)"
    )
    wrapped = by_name(parse_hlo(COMPILED))
    for name in ("start", "done"):
        one, other = sugar[name], wrapped[name]
        assert (one.opcode, one.target) == (f"async-{name}", "reduce-scatter")
        assert one[3:7] == other[3:7]
        assert one.aliases == other.aliases
    assert sugar["done"].operands == (1,)
    assert wrapped["start"].aliases == (Alias((0, 0), 0),)
    assert wrapped["done"].aliases == (Alias((), 0, (1,)),)


def test_a_combined_all_reduce_works_in_place():
    start = ops_of(
        "a = f32[8] parameter(0) b = f32[2] parameter(1)\n"
        f"s = (f32[8], f32[2]) all-reduce-start(a, b), {GLOBAL}, to_apply=sum\n"
        "d = (f32[8], f32[2]) all-reduce-done(s)",
        before=ADD,
    )["s"]
    assert start.aliases == (Alias((0,), 0), Alias((1,), 1))
    assert (start.work.buffer_bytes, start.work.first_operand_bytes) == (40, 32)


def test_a_ragged_all_to_all_sends_its_input_into_its_second_operand():
    start = ops_of(
        "a = f32[8] parameter(0) out = f32[16] parameter(1) n = s32[8] parameter(2)\n"
        "r = f32[16] ragged-all-to-all(a, out, n, n, n, n), channel_id=1"
    )["r.start"]
    assert (start.work.buffer_bytes, start.aliases) == (32, (Alias((), 1),))


def test_copies_to_and_from_the_host_have_their_own_streams():
    ops = ops_of(
        "p = f32[8] parameter(0)\n"
        "out = (f32[8]{0:S(5)}, f32[8], u32[]) copy-start(p) h = f32[8]{0:S(5)} copy-done(out)\n"
        "in = (f32[8], f32[8]{0:S(5)}, u32[]) copy-start(h) d = f32[8] copy-done(in)"
    )
    assert (ops["out"].work, ops["out"].stream) == (HostCopy(32, True), "to-host")
    assert (ops["in"].work, ops["in"].stream) == (HostCopy(32, False), "from-host")
    assert (ops["in"].aliases, ops["d"].aliases) == ((Alias((1,), 0),), (Alias((), 0, (0,)),))


RECV = "(f32[8], u32[], token[])"
PAIRS = (
    'frontend_attributes={_xla_send_recv_source_target_pairs={{0,1}},_xla_send_recv_pipeline="1"}'
)
PIPELINED = f"""
body {{
  state = ({RECV}) parameter(0)
  carried = {RECV} get-tuple-element(state), index=0
  inner.done = (f32[8], token[]) recv-done(carried), channel_id=3
  t = token[] after-all()
  inner = {RECV} recv(t), channel_id=3, {PAIRS}
  ROOT next = ({RECV}) tuple(inner)
}}
test {{ s = ({RECV}) parameter(0) ROOT go = pred[] constant(true) }}
ENTRY main {{
  token = token[] after-all()
  outer = {RECV} recv(token), channel_id=3, {PAIRS}
  init = ({RECV}) tuple(outer)
  loop = ({RECV}) while(init), condition=test, body=body
  last = {RECV} get-tuple-element(loop), index=0
  outer.done = (f32[8], token[]) recv-done(last), channel_id=3
}}
"""


def test_the_ends_of_a_pair_split_by_a_loop_share_a_channel():
    ops = by_name(parse_hlo("HloModule m, is_scheduled=true" + PIPELINED))
    (work,) = {ops[name].work for name in ("inner", "inner.done", "outer", "outer.done")}
    assert work.channel
    assert (work.buffer_bytes, work.groups.members) == (32, ((0, 1),))
    assert ops["outer"].hints == (("_xla_send_recv_pipeline", "1"),)


def test_only_the_marks_that_matter_become_hints():
    ops = ops_of(
        'p = f32[8] parameter(0), frontend_attributes={other="1"}\n'
        "s = (f32[8], f32[8]) collective-permute-start(p), source_target_pairs={{0,1}}, "
        'frontend_attributes={_scheduling_group_id="4",_xla_gpu_collective_stream="p2p"}, '
        'backend_config="{\\"force_earliest_schedule\\":true}"\n'
        "d = f32[8] collective-permute-done(s)"
    )
    assert ops["p"].hints == ()
    assert ops["s"].stream == "p2p"
    assert ops["s"].hint("_scheduling_group_id") == "4"
    assert ops["s"].hint("force_earliest_schedule") == "true"


def test_a_module_with_async_pairs_is_taken_as_it_is():
    graph = parse_hlo(COMPILED.replace("is_scheduled=true, ", ""))
    assert (graph.stage, len(graph.entry.ops), graph.notes) == (Stage.UNSCHEDULED, 11, ())


@pytest.mark.parametrize(
    ("groups", "devices", "note"),
    [("{}", None, "does not say how many GPUs"), ("{{0,1}}", 8, "only the first 2 of 8")],
)
def test_a_guess_at_the_number_of_gpus_is_reported(groups, devices, note):
    entry = f"p = f32[8] parameter(0)\nr = f32[8] all-to-all(p), replica_groups={groups}"
    assert note in parse_hlo(module(entry, "is_scheduled=true"), devices=devices).notes[0]
    assert not parse_hlo(module(entry, "is_scheduled=true"), devices=2).notes


@pytest.mark.parametrize(("pairs", "warns"), [("{0,1},{2,3}", True), ("{0,1},{1,2}", False)])
def test_a_transfer_that_is_counted_twice_is_reported(pairs, warns):
    marks = f"frontend_attributes={{_xla_send_recv_source_target_pairs={{{pairs}}}}}"
    entry = f"""
      p = f32[8] parameter(0)
      k = token[] after-all()
      s = (f32[8], u32[], token[]) send(p, k), channel_id=1, {marks}
      d = token[] send-done(s), channel_id=1"""
    assert any("twice" in note for note in parse_hlo(module(entry)).notes) == warns
