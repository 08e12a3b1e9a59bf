"""What to do about a step. A change is advised only where simulating it showed a gain.

look at   all-gather-start.7 (layers/mlp/dot, model.py:57): 12.1 ms exposed in 32 runs. ...
try       a perfect estimator: the step takes 858.1 ms, 7.9 ms (0.9%) less. To get it, ...
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from simulator.base.text import counted
from simulator.base.units import format_bytes, format_us
from simulator.graph import Stage
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.exposure import Reason
from simulator.reports.explain.names import clipped, name_of
from simulator.reports.explain.sums import most_exposed
from simulator.reports.explain.text import origin_of
from simulator.reports.tables import Table, percent
from simulator.scenario.result import Result
from simulator.studies.explain.what_if import Gain

# A smaller share of the step is not worth a user's trouble.
_WORTH_A_TRY = 0.005
_HOST_BOUND = 0.1
_IN_XLA = {
    Reason.ESTIMATOR_ERROR: "hand XLA those costs with `lhsim export-pgle`",
    Reason.MEMORY_LIMIT: "raise --xla_gpu_memory_limit_slop_factor",
    Reason.STREAM_BUSY: "give those collectives a stream of their own",
    Reason.CONTROL_EDGE: "remove what forces that order, if nothing relies on it",
    Reason.ORDER: "compile with --xla_gpu_enable_latency_hiding_scheduler=true",
}
_IN_A_SCENARIO = _IN_XLA | {
    Reason.ESTIMATOR_ERROR: "set `estimator` to the truth",
    Reason.MEMORY_LIMIT: "raise `scheduler.memory_limit`",
    Reason.STREAM_BUSY: "set `execution.comm_streams: 2`",
    Reason.ORDER: "set `scheduler: lhs`",
}


class Advice(NamedTuple):
    action: str
    text: str


def advise(result: Result, breakdown: StepBreakdown, gains: Sequence[Gain]) -> Iterator[Advice]:
    graph, step_us = result.timeline.schedule.graph, result.step_time_us or 1.0
    is_xlas = bool(graph.fingerprint) or graph.stage is Stage.UNOPTIMISED
    if not result.fits:
        over = format_bytes(result.peak_memory_bytes - result.timeline.cluster.gpu.memory_bytes)
        yield Advice("first", f"free {over} of memory. The buffers at the peak are listed above.")
    if result.timeline.is_trace and result.host_wait_us >= _HOST_BOUND * step_us:
        yield Advice(
            "look at",
            f"the host: the GPU waits for launches for {percent(result.host_wait_us / step_us)} "
            "of the step. The profiler itself slows them.",
        )
    if result.exposed_comm_us < _WORTH_A_TRY * step_us:
        share = percent(result.exposed_comm_us / step_us)
        yield Advice("leave", f"the overlap as it is: {share} of the step is exposed transfers.")
        return
    yield from _worst_op(breakdown)
    if result.timeline.is_trace:
        return
    remedies = _IN_XLA if is_xlas else _IN_A_SCENARIO
    # Where no estimator made the order, every change includes rescheduling, which is not its merit.
    usual_us = next((each.gain_us for each in gains if each.removes is Reason.ORDER), 0.0)
    for gain in sorted(gains, key=lambda each: each.removes is not Reason.ORDER):
        own_us = gain.gain_us - max(usual_us, 0.0) * (gain.removes is not Reason.ORDER)
        if gain.removes in remedies and gain.fits and own_us >= _WORTH_A_TRY * step_us:
            saved = f"{format_us(gain.gain_us)} ({percent(gain.gain_us / step_us)}{gain.likely})"
            step = format_us(gain.timeline.step_time_us)
            remedy = remedies[gain.removes or Reason.ORDER]
            yield Advice(
                "try", f"{gain.change}: the step takes {step}, {saved} less. To get it, {remedy}."
            )
    room = 1 - result.lower_bound_us / step_us
    if result.scheduler not in ("search", "optimal") and room >= _WORTH_A_TRY:
        how = "`--set scheduler=search --set estimator=hardware` shows how much of that is reached"
        how += ", and `sim.schedule_jax` puts its order into XLA" * is_xlas
        yield Advice("try", f"a better order, which wins at most {percent(room)}. {how}.")
    if is_xlas:
        yield Advice("try", "`lhsim tune`, for XLA's flags that pipeline and combine collectives.")
    elif hasattr(result.scenario.settings.workload, "parallel"):
        yield Advice("try", "`lhsim plan`, for a parallel plan that communicates less.")


def _worst_op(breakdown: StepBreakdown) -> Iterator[Advice]:
    if key := most_exposed(breakdown.exposures, breakdown.exposures):
        worst = breakdown.exposures[key]
        op, runs = worst.entry.op, worst.entry.runs
        about = ", ".join([clipped(name_of(op), 60)] * bool(op.label) + origin_of(op, breakdown))
        yield Advice(
            "look at",
            f"{op.name.removesuffix('.start')}{f' ({about})' * bool(about)}, the most exposed op, "
            f"with {format_us(worst.entry.exposed_us)} in {counted(runs, 'run')}. "
            f"{worst.reason.capitalize()}: {worst.why}.",
        )


def advice_table(advice: Sequence[Advice]) -> Table:
    return Table("What to do", (), advice, text_columns=2)
