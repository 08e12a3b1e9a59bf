"""Kernels of the bundled steps, beside their times in the profiles of those steps."""

from functools import cache

import pytest

import simulator as sim
from simulator.accuracy.validation.gpu import BUNDLED_RUNS


@cache
def spans(program):
    result = sim.run(BUNDLED_RUNS.parent / program / "lhs_sol.hlo.gz")
    return {span.op.name: span for span in result.timeline.busiest.distinct_spans()}


@pytest.mark.parametrize(
    ("program", "op", "measured_us"),
    [
        ("recurrent", "loop_add_fusion", 2.1),  # a tiny kernel
        ("fp8_mlp", "loop_convert_fusion", 267),  # bound by its arithmetic
        ("dropless_moe", "loop_select_fusion.2", 734),  # by the launch of its blocks
        ("dropless_moe", "input_scatter_fusion.1", 300),  # by 16-bit atomics
        ("gpt2_plain_attention", "fusion.362", 1265),  # a softmax that fills the registers
        ("decode_8b_batch_16", "gemm_fusion_dot.98", 41.8),  # a Triton matmul
        ("resnet", "cudnn-conv.44", 75.9),
        ("resnet", "cudnn-conv.49", 336.6),
    ],
)
def test_a_kernel_is_priced_near_its_measured_time_and_is_no_guess(program, op, measured_us):
    cost = spans(program)[op].cost
    assert cost.time_us == pytest.approx(measured_us, rel=0.36)
    assert not cost.guessed


def test_a_counted_loops_condition_takes_no_time():
    conditions = [span for span in spans("recurrent").values() if "compare" in span.op.name]
    assert conditions and not any(span.duration_us for span in conditions)
