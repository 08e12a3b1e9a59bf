import json
import random
from pathlib import Path

import pytest

import simulator as sim
from tests.formats.traces.cuda import NCCL, Cuda
from tests.formats.traces.test_breakdown import any_ops, as_kineto, in_kineto
from tests.shared import CASES, shared

TRACES = Path(CASES).with_name("traces")
# Our own runs on an H100: a trace, how many times slower the wire then was, and the slower run's
# step by the host's clock and by its own trace.
PAIRS = [
    ("llama-1b_ddp", "llama-1b_ddp_2048x4_none", 8, 285_756, 285_960),
    ("llama-8b_fsdp", "llama-8b_fsdp_4096x1_none", 3, 575_108, 577_752),
]


@pytest.mark.parametrize(("name", "folder", "slowdown", "step_us", "span_us"), PAIRS)
def test_a_trace_predicts_the_run_on_a_slower_wire(name, folder, slowdown, step_us, span_us):
    result = sim.run(TRACES / f"{name}.json.gz", {"truth.network_efficiency": 1 / slowdown})
    assert result.step_time_us == pytest.approx(step_us, rel=0.025)
    assert result.step_time_us == pytest.approx(span_us, rel=0.025)


@pytest.mark.parametrize(("name", "folder", "slowdown", "step_us", "span_us"), PAIRS)
def test_those_figures_are_the_measured_ones(name, folder, slowdown, step_us, span_us):
    folder = shared(f"data/gpu/torch/{folder}")
    assert (folder / "wire_x1.json.gz").read_bytes() == (TRACES / f"{name}.json.gz").read_bytes()
    assert json.loads((folder / "facts.json").read_text())["runs"][1]["step_us"] == step_us
    ops = in_kineto(folder / f"wire_x{slowdown}.json.gz")
    end_us = max(op.start_us + op.time_us for op in ops)
    assert end_us - min(op.start_us for op in ops) == pytest.approx(span_us, abs=1)


@pytest.mark.parametrize("scheduler", ["lhs", "search"])
@pytest.mark.parametrize("changes", [{}, {"estimator": "xla"}, {"truth.network_efficiency": 0.2}])
def test_no_scheduler_is_slower_than_the_recorded_order(tmp_path, scheduler, changes):
    for seed in range(5):
        draw = random.Random(seed)
        path = as_kineto(any_ops(draw), draw, tmp_path)
        result = sim.run(path, changes | {"scheduler": scheduler})
        assert result.step_time_us <= sim.run(path, changes).step_time_us
    assert any("the recorded order is kept" in each for each in result.warnings)


@pytest.mark.parametrize("slowdown", [0.6, 4])
def test_one_side_stream_waits_for_another_and_holds_up_no_kernel(tmp_path, slowdown):
    """stream 7    |k|k         |k|
    NCCL          |all-reduce|
    stream 9                 |cast  |"""

    def program(cuda):
        cuda.kernel(100)
        reduced = cuda.collective(1000)
        cuda.kernel(500)
        cuda.wait(reduced, 9)
        cuda.kernel(2000, stream=9)
        cuda.kernel(1900)
        assert reduced[0] == NCCL
        return cuda

    rules = [{"when": {"op": "collective"}, "time": f"{1000 * slowdown} us"}]
    result = sim.run(program(Cuda(details=True)).write(tmp_path), {"truth.rules": rules})
    assert result.step_time_us == pytest.approx(program(Cuda(slowdown=slowdown)).span_us, abs=5)
