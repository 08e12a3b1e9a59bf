import pytest

from simulator.formats.hlo.files import read_hlo
from simulator.formats.hlo.reader import parse_hlo
from simulator.graph import HostCopy, Kernel, Kind, Stage
from simulator.scheduling.memory import peak_memory
from simulator.scheduling.schedule import Schedule
from tests.formats.hlo.modules import ADD, module
from tests.shared import shared

DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def estimated(entry, before=""):
    return parse_hlo(module(entry, "", ADD + before))


def traffic(graph):
    kernels = [op.work for op in graph.ops() if isinstance(op.work, Kernel)]
    return [(work.read_bytes, work.written_bytes) for work in kernels]


def test_a_chain_through_a_call_is_one_kernel():
    graph = estimated(
        """p = f32[100] parameter(0)
        two = f32[] constant(2)
        b = f32[100] broadcast(two), dimensions={}
        m = f32[100] multiply(p, b)
        dead = f32[100] sine(m)
        c = f32[100] call(m), to_apply=inner
        ROOT r = f32[] reduce(c, two), dimensions={0}, to_apply=sum""",
        "inner { q = f32[100] parameter(0) ROOT m = f32[100] exponential(q) }",
    )
    assert traffic(graph) == [(404, 4)]
    assert (graph.stage, list(graph.computations)) == (Stage.UNOPTIMISED, ["main"])
    assert "approximate" in graph.notes[0]


def test_kernels_that_read_the_same_array_become_one():
    graph = estimated(
        """g = f32[100] parameter(0) m = f32[100] parameter(1)
        a = f32[100] add(g, m) b = f32[100] multiply(g, g)
        ROOT t = (f32[100], f32[100]) tuple(a, b)"""
    )
    assert traffic(graph) == [(800, 800)]


def test_a_matmul_parts_the_kernels_around_it_and_takes_a_transpose_free():
    graph = estimated(
        f"""p = f32[8,8] parameter(0)
        a = f32[8,8] negate(p)
        t = f32[8,8] transpose(a), dimensions={{1,0}}
        d = f32[8,8] dot(t, p), {DOT}
        ROOT b = f32[8,8] add(d, a)"""
    )
    assert [op.name for op in graph.ops() if op.kind is Kind.KERNEL] == ["a", "d", "b"]


def test_an_offloaded_buffer_lies_on_the_host():
    graph = estimated(
        """p = f32[1,8] parameter(0) i = s32[] parameter(1) z = f32[] constant(0)
        store = f32[99,8] broadcast(z), dimensions={}
        out = f32[1,8] custom-call(p), custom_call_target="MoveToHost"
        stored = f32[99,8] dynamic-update-slice(store, out, i, i)
        part = f32[1,8] dynamic-slice(stored, i, i)
        back = f32[1,8] custom-call(part), custom_call_target="MoveToDevice"
        ROOT same = f32[1,8] custom-call(back), custom_call_target="MoveToDevice" """
    )
    assert [op.work for op in graph.ops() if op.does_work] == [
        HostCopy(32, to_host=True),
        HostCopy(32, to_host=False),
    ]
    assert next(op for op in graph.ops() if op.name == "store").shape.on_host


def test_a_donated_parameter_finds_a_result_of_its_size():
    entry = "a = f32[2] parameter(0) b = f32[4] parameter(1) t = (f32[4], f32[2]) tuple(b, a)"
    graph = parse_hlo(module(entry, "buffer_donor={ (0, {}) }"))
    assert graph.donated == (((1,), 0, ()),)


def kernel_bytes(graph):
    runs = graph.executions()
    return sum(
        op.work.moved_bytes * runs[name]
        for name, computation in graph.computations.items()
        for op in computation.ops
        if op.kind is Kind.KERNEL
    )


def peak_bytes(graph):
    orders = {name: range(len(each.ops)) for name, each in graph.computations.items()}
    return peak_memory(Schedule(graph, orders)).total_bytes


@pytest.mark.parametrize(
    "file",
    [
        "llama31_70b_bf16_16x8.hlo",
        "llama31_70b_fp8_16x8.hlo.gz",
        "llama3_8b_bf16_activation_offloading_1x8.hlo",
        "llama3_8b_cp_bf16_1x4.hlo.gz",
        "mixtral_8x7b_bf16_2x8.hlo.gz",
    ],
)
def test_the_estimate_is_near_what_xla_compiles(file):
    ours = read_hlo(shared(f"data/hlo/public/xla_benchmarks/hlo_{file}"))
    name = file.partition(".")[0]
    xla = read_hlo(shared(f"data/hlo/compiled/{name}/h100_sxm.lhs_sol.before_lhs.hlo.gz"))
    assert ours.devices == xla.devices
    assert kernel_bytes(ours) == pytest.approx(kernel_bytes(xla), rel=0.22)
    assert peak_bytes(ours) == pytest.approx(peak_bytes(xla), rel=0.18)
