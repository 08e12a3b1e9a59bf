import pytest

import simulator as sim
from simulator.base.errors import InputError
from simulator.formats.traces.chakra_nodes import Node, NodeType, encode_nodes
from tests.formats.traces.cuda import Cuda
from tests.formats.traces.xplane import xplane
from tests.shared import shared


def steps(cuda, times_us, mark="ProfilerStep#{}"):
    """Steps 4, 5 and so on, each of two kernels, or of one if its time is negative."""
    for number, time_us in enumerate(times_us, 4):
        start_us = cuda.host_us
        cuda.event("cpu_op", "autograd::engine::evaluate_function: MmBackward0", start_us - 0.5, 1)
        for _ in range(2 if time_us > 0 else 1):
            cuda.kernel(abs(time_us))
        cuda.sync()
        cuda.event("user_annotation", mark.format(number), start_us, cuda.host_us - start_us)
    return cuda


def test_the_median_step_is_taken_and_named(tmp_path):
    cuda = steps(Cuda(), [9000, 600, 500])
    path = cuda.write(tmp_path)
    assert sim.run(path).compute_us == 1200
    assert any("3 steps (4, 5, 6)" in w and "This is step 5" in w for w in sim.run(path).warnings)
    assert sim.run(path, {"workload.step": 6}).compute_us == 1000
    assert sim.run(path, {"workload.step": "all"}).step_time_us == cuda.span_us
    with pytest.raises(InputError, match=r"workload.step: .*Choose from: 4, 5, 6"):
        sim.run(path, {"workload.step": 1})
    with pytest.raises(InputError, match=r"workload.step: give a step's number or `all`"):
        sim.run(path, {"workload.step": "last"})


def test_a_step_that_the_profiler_cut_off_is_not_taken(tmp_path):
    assert sim.run(steps(Cuda(), [600, -600]).write(tmp_path)).compute_us == 1200


def test_all_ranks_take_the_same_step(tmp_path):
    steps(Cuda(0), [100, 200, 300]).write(tmp_path)
    steps(Cuda(1), [700, 900, 800]).write(tmp_path)
    assert sim.run(tmp_path).compute_us == 1800


def test_without_marks_a_step_ends_with_its_optimizers(tmp_path):
    cuda = Cuda()
    for time_us in (900, 600, 500):
        steps(cuda, [time_us], "Optimizer.step#AdamW.step")
        cuda.event("user_annotation", "Optimizer.step#AdamW.step", cuda.host_us, 6)
        cuda.kernel(7)
    assert sim.run(cuda.write(tmp_path)).compute_us == 1207


@pytest.mark.parametrize("count", [1, 2])
def test_kernels_launched_before_the_profile_belong_to_no_step(tmp_path, count):
    cuda = Cuda()
    cuda.kernel(5000)
    del cuda.events[0]
    path = steps(cuda, [600] * count).write(tmp_path)
    assert sim.run(path, {"workload.step": 4}).compute_us == 1200
    assert any("outside its step" in each for each in sim.run(path).warnings) == (count == 1)


def jax_runs(*times_us):
    return [
        (1, kernel, kernel + ".1", 10_000 * number + start_us, time_us)
        for number, time_us in enumerate(times_us)
        for kernel, start_us in (("gemm", 0), ("add", 1000), ("add", 2000))
    ]


def test_a_jax_profile_takes_one_run_of_its_module(tmp_path):
    (tmp_path / "a.xplane.pb").write_bytes(xplane(jax_runs(900, 100, 200)))
    assert sim.run(tmp_path / "a.xplane.pb").compute_us == 600


def test_a_jax_profile_follows_its_step_annotations(tmp_path):
    """Two runs of the module make each step."""
    events = jax_runs(100, 100, 200, 200, 900, 900)
    (tmp_path / "a.xplane.pb").write_bytes(xplane(events, steps_us={7: 0, 8: 19_000, 9: 39_000}))
    assert sim.run(tmp_path / "a.xplane.pb").compute_us == 1200
    assert sim.run(tmp_path / "a.xplane.pb", {"workload.step": 9}).compute_us == 5400


@pytest.mark.parametrize(
    ("name", "count"),
    [("gpu/resnet/lhs_sol.xplane.pb.gz", 4), ("measured/traces/jax_conv_mi300.xplane.pb.gz", 5)],
)
def test_the_runs_of_a_real_jax_profile_are_found(name, count):
    assert any(f"holds {count} steps" in each for each in sim.run(shared(f"data/{name}")).warnings)


def said(path, text, overrides=None):
    return any(text in each for each in sim.run(path, overrides).warnings)


def marked_once(cuda):
    cuda.event("user_annotation", "ProfilerStep#3", 999, cuda.host_us - 999)
    return cuda


@pytest.mark.parametrize("mark", ["Optimizer.step#AdamW.step", "train_step", "decode_{}(4)"])
@pytest.mark.parametrize("around", [marked_once, lambda cuda: cuda])
def test_steps_are_found_under_one_mark_or_none(tmp_path, mark, around):
    path = around(steps(Cuda(), [900, 600, 500], mark)).write(tmp_path)
    assert sim.run(path).compute_us == 1200
    assert said(path, "going by")


def test_two_unlike_optimizers_do_not_split_a_marked_step(tmp_path):
    cuda = steps(Cuda(), [600, -500], "Optimizer.step#Adam.step")
    assert sim.run(marked_once(cuda).write(tmp_path)).compute_us == 1700


@pytest.mark.parametrize(("mark", "rest_us"), [("layer_{}", 1), ("forward", 5000)])
def test_ranges_inside_a_step_are_no_steps(tmp_path, mark, rest_us):
    cuda = steps(Cuda(), [600, 600], mark)
    cuda.kernel(rest_us)
    assert sim.run(cuda.write(tmp_path)).compute_us == 2400 + rest_us
    assert said(tmp_path, "marks no steps")
    assert not said(tmp_path, "marks no steps", {"workload.step": "all"})


def test_marks_on_the_gpu_alone_and_lightnings_count(tmp_path):
    cuda = steps(Cuda(), [900, 600, 500], "[pl][profile]ProfilerStep#{}")
    assert sim.run(cuda.write(tmp_path), {"workload.step": 6}).compute_us == 1000
    for each in cuda.events:
        each["cat"] = each["cat"].replace("user_annotation", "gpu_user_annotation")
    assert sim.run(cuda.write(tmp_path), {"workload.step": 6}).compute_us == 1000


def test_a_table_without_steps_is_split_where_its_ops_repeat(tmp_path):
    rows = [f"fusion.1,{at},1000\nall-reduce.1,{at + 1000},2000\n" for at in (0, 5000, 10_000)]
    path = tmp_path / "ops.csv"
    path.write_text("hlo_op,start_us,time_us\n" + "".join(rows))
    assert sim.run(path).step_time_us == 3000
    path.write_text(path.read_text() + "fusion.2,13000,1000\n")
    assert sim.run(path).step_time_us == 14_000
    assert said(path, "marks no steps")


@pytest.mark.parametrize("overrides", [{}, {"workload.step": 3}])
@pytest.mark.parametrize("wait_us", [0, 50_000])
def test_a_wait_for_data_before_the_first_kernel_is_told(tmp_path, wait_us, overrides):
    cuda = Cuda()
    cuda.think(wait_us)
    cuda.kernel(4000)
    cuda.sync()
    path = marked_once(cuda).write(tmp_path)
    assert said(path, "on the host, but its GPU ops span 4.00 ms", overrides) == bool(wait_us)


@pytest.mark.parametrize(
    ("kernels", "text"),
    [
        (("xxxxabcd", "abcd"), "step 1, the shorter."),
        (("abcd", "abcdxx"), "step 0, the shorter."),
        (("abcdef", "abcd"), "step 0, with 6 ops. Passed over as if cut short: step 1 with 4."),
    ],
)
def test_of_two_steps_a_warm_up_is_told_from_one_cut_short(tmp_path, kernels, text):
    cuda = Cuda()
    for number, names in enumerate(kernels):
        start_us = cuda.host_us
        for name in names:
            cuda.kernel(100, name=name)
        cuda.sync()
        cuda.event("user_annotation", f"ProfilerStep#{number}", start_us, cuda.host_us - start_us)
    assert said(cuda.write(tmp_path), text)


def test_a_chakra_trace_tells_of_several_steps_under_one_mark(tmp_path):
    names = ["ProfilerStep#0", *["autograd::engine::x", "Optimizer.step#SGD.step"] * 2]
    host = {"is_cpu_op": True, "rf_id": 1}
    nodes = [Node(at, name, NodeType.COMP, [], 5, host) for at, name in enumerate(names)]
    (tmp_path / "a.et").write_bytes(encode_nodes([*nodes, Node(9, "k", NodeType.COMP, [1], 50)]))
    assert said(tmp_path / "a.et", "holds 2 steps of an optimizer")
