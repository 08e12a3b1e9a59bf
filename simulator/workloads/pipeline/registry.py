"""The pipeline schedules by name."""

from simulator.workloads.pipeline.actions import PipelineSchedule
from simulator.workloads.pipeline.gpipe import gpipe
from simulator.workloads.pipeline.one_f_one_b import one_f_one_b

SCHEDULES: dict[str, PipelineSchedule] = {
    "1f1b": one_f_one_b,
    "gpipe": gpipe,
}
