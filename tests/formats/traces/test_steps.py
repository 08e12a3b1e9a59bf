import pytest

import simulator as sim
from simulator.base.errors import InputError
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
