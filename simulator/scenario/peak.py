"""No step is faster than its matmuls and attention at the GPU's peak.

truth.compute_efficiency: a step of 11.15 ms is impossible, with an MFU over 100%: …
"""

from simulator.base.errors import InputError
from simulator.base.units import format_us
from simulator.costs.hardware.kernels.matmul import input_bits
from simulator.costs.registry import is_bundled
from simulator.execution.timeline import Timeline
from simulator.graph import Attention, Kind, Matmul
from simulator.scenario.ranges import is_hardware
from simulator.scenario.scenario import Scenario

# The highest efficiency stands for kernels that take no time, to see what else bounds a step.
_NO_KERNELS = 1000


def time_at_peak_us(timeline: Timeline) -> float:
    """Of the busiest rank's arithmetic, recomputation included. Stated times are taken on trust."""
    graph, gpu = timeline.schedule.graph, timeline.cluster.gpu
    peak_us = kernels_us = 0.0
    for name, runs in graph.executions(timeline.busiest.program).items():
        for op, cost in zip(graph.computations[name].ops, timeline.prices.costs[name], strict=True):
            kernels_us += cost.time_us * runs * (op.kind is Kind.KERNEL)
            if isinstance(work := op.work, Matmul | Attention) and op.given_us is None:
                dtype = f"f{input_bits(work)}" if isinstance(work, Matmul) else work.dtype
                peak_us += work.flops / gpu.matmul_flops_per_s(dtype) * 1e6 * runs
    callers = (op for each in graph.computations.values() for op in each.callers)
    if any(op.kind is Kind.CONDITIONAL for op in callers):
        # Those sums hold every branch, and the step only one.
        return peak_us * min(timeline.compute_us / (kernels_us or 1.0), 1.0)
    return peak_us


def beyond_peak(step_us: float, timeline: Timeline) -> str:
    """Why that step cannot take `step_us`. Empty if it can."""
    peak_us = time_at_peak_us(timeline)
    if not 0 < step_us < peak_us:
        return ""
    return (
        f"a step of {format_us(step_us)} is impossible, with an MFU over 100%: at the peak of "
        f"{timeline.cluster.gpu.name}, its matmuls and attention alone take {format_us(peak_us)}."
    )


def check_peak(scenario: Scenario, timeline: Timeline) -> list[str]:
    """Refuses a step beyond the peak, or warns of one that was asked for as a limit.

    Only changes to `hardware` are checked: any other truth is a belief, and may be wrong.
    """
    truth = scenario.settings.truth
    if is_bundled(truth) or not is_hardware(truth):
        return []
    if not (problem := beyond_peak(timeline.step_time_us, timeline)):
        return []
    efficiency = truth.get("compute_efficiency") if isinstance(truth, dict) else None
    if efficiency == _NO_KERNELS:
        return [f"This only shows what is left without kernels: {problem}"]
    advice = "Lower its efficiency, or give a faster GPU under `cluster.gpu`."
    key = ("truth", "compute_efficiency") if efficiency else ("truth",)
    with scenario.locating_errors():
        raise InputError(f"{problem} {advice}", key=key)
