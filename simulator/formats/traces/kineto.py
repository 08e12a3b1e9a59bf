"""The PyTorch profiler's traces, as Kineto writes them for Chrome's viewer.

{"ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "args": {"correlation": 7}, ...}
{"ph": "X", "cat": "kernel", "name": "gemm", "ts": 12, "dur": 40, "args": {"correlation": 7}, ...}

HolisticTraceAnalysis reads them too, but would bring JupyterLab with it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from sys import intern
from typing import Any

from simulator.base.errors import InputError
from simulator.base.text import counted, some_of
from simulator.formats.traces import values
from simulator.formats.traces.chrome_json import read_chrome_trace
from simulator.formats.traces.names import communication_in, part_by_name
from simulator.formats.traces.recording import (
    UNKNOWN_WORK,
    Activity,
    Device,
    Recording,
    in_launch_order,
)
from simulator.formats.traces.steps import STEP_NAME
from simulator.formats.traces.torch_collectives import describe, recorded_as_collective
from simulator.formats.traces.torch_steps import Range, find_steps
from simulator.formats.traces.waits import Call, Waits
from simulator.graph import HostCopy, Kernel
from simulator.graph.recorded import Part

# Each category under its names, old and new.
_ROLES = {
    "kernel": "kernel",
    **dict.fromkeys(["gpu_memcpy", "gpu_memset", "memcpy", "memset"], "copy"),
    **dict.fromkeys(["cuda_runtime", "cuda_driver", "runtime"], "call"),
    **dict.fromkeys(["cpu_op", "operator"], "op"),
    "user_annotation": "annotation",
    "gpu_user_annotation": "gpu annotation",
    "cuda_sync": "sync",
}
_OF_NO_USE = re.compile(r'"cat"\s*:\s*"python_function"|"ph"\s*:\s*"[^X]"')
_COLLECTIVE_RANGES = ("record_param_comms", "c10d::", "nccl:")
# A launch that takes this long has waited for room in the GPU's queue.
_BLOCKED_LAUNCH_US = 200.0
_MOST_NESTED = 64
_ARGUMENTS = (
    "correlation",
    "stream",
    "bytes",
    "wait_on_stream",
    "wait_on_cuda_event_record_corr_id",
)
_JAX_VIEWER = "this is JAX's trace for a viewer. Give the .xplane.pb file beside it."
_NO_GPU_OPS = (
    "this trace holds no GPU ops, so there is no step to replay. Record one with "
    "torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])."
)


@dataclass(eq=False, slots=True)
class _Event:
    name: str
    role: str
    process: str
    thread: str
    start_us: float
    end_us: float
    args: Mapping[str, Any]
    # For a call, the ranges that it lies in, outermost first.
    inside: Sequence["_Event"] = field(default=())

    def id(self, key: str = "correlation") -> int | None:
        return values.count(self.args.get(key))

    @property
    def stream(self) -> str:
        number = self.id("stream")
        return f"stream {self.thread.removeprefix('stream ') if number is None else number}"


def read_kineto(file: Path) -> Recording:
    found = _Events()
    header, damaged = read_chrome_trace(file, found.take)
    events, notes = found.by_role, []
    if not events["gpu"]:
        raise InputError(_JAX_VIEWER if found.has_hlo_ops else _NO_GPU_OPS)
    if lost := sum(not _OF_NO_USE.search(text) for text in damaged):
        notes.append(
            f"Left out as invalid JSON that could not be mended: {counted(lost, 'event')}."
        )
    if found.untimed:
        notes.append(f"Left out for lack of a valid time: {counted(found.untimed, 'GPU op')}.")
    if found.unknown:
        notes.append(
            f"Left out for an unknown category ({some_of(list(found.unknown))}): "
            f"{counted(found.unknown.total(), 'GPU op')}."
        )
    _nest(events["call"], events["op"] + events["annotation"])
    info = values.mapping(header.get("distributedInfo"))
    rank, world_size = values.count(info.get("rank")), values.count(info.get("world_size"))
    groups = {
        str(group.get("pg_name")): values.ranks(group.get("ranks"))
        for group in map(values.mapping, values.sequence(info.get("pg_config")))
    }
    calls = {call.id(): call for call in events["call"] if call.id() is not None}
    on_gpu = _of_one_gpu(events["gpu"], notes)
    on_gpu.sort(key=lambda event: (event.id() or 0, event.start_us))
    activities = [
        _activity(event, calls.get(event.id()), groups, rank or 0, world_size == 1)
        for event in on_gpu
    ]
    launches = [calls[event.id()] for event in on_gpu if event.id() in calls]
    if 0 < len(launches) < len(on_gpu):
        hosts = (event for role in ("call", "op", "annotation") for event in events[role])
        _place_unlaunched(on_gpu, activities, calls, min(event.start_us for event in hosts))
    activities = in_launch_order(activities)
    waits = Waits(activities)
    event_waits, host_waits = _waiting_calls(events, calls, launches)
    waits.link_streams(event_waits)
    if not launches:
        notes.append(
            "The trace holds no launches, so idle time is put down to the host, and only waits "
            "that delayed an op are known. Profile with ProfilerActivity.CPU too."
        )
    annotations, ops, gpu_annotations = (
        [Range(each.name, each.start_us, each.end_us) for each in events[role]]
        for role in ("annotation", "op", "gpu annotation")
    )
    steps, sign = find_steps(annotations, ops, gpu_annotations, activities)
    return Recording(
        activities,
        waits.host_syncs(host_waits),
        rank,
        world_size or None,
        _device(values.sequence(header.get("deviceProperties"))),
        steps,
        step_sign=sign,
        notes=notes,
    )


class _Events:
    """Those that a replay needs, with no more of each than that, as there may be millions."""

    def __init__(self) -> None:
        self.by_role: dict[str, list[_Event]] = defaultdict(list)
        self.untimed = 0
        # By category, the events that lie on a stream and have a launch, but are not read.
        self.unknown: Counter[str] = Counter()
        self.has_hlo_ops = False

    def take(self, event: Mapping[str, Any]) -> None:
        role = _ROLES.get(str(event.get("cat")).strip().lower())
        args = values.mapping(event.get("args"))
        self.has_hlo_ops |= "hlo_op" in args
        if event.get("ph") != "X":
            return
        if role is None:
            if "stream" in args and "correlation" in args:
                self.unknown[str(event.get("cat"))[:40]] += 1
            return
        start_us, time_us = values.number(event.get("ts")), values.number(event.get("dur"))
        group = "gpu" if role in ("kernel", "copy") else role
        # CUPTI stamps a kernel with 0 when it has lost its times.
        is_lost = group == "gpu" and start_us == time_us == 0
        if start_us is None or time_us is None or time_us < 0 or is_lost:
            self.untimed += group == "gpu"
            return
        name, process, thread = (intern(str(event.get(key, ""))) for key in ("name", "pid", "tid"))
        if not ("Collective name" in args or name.startswith("nccl:")):
            args = {key: args[key] for key in _ARGUMENTS if key in args}
        self.by_role[group].append(
            _Event(name, role, process, thread, start_us, start_us + time_us, args)
        )


def _of_one_gpu(events: list[_Event], notes: list[str]) -> list[_Event]:
    counts = Counter(event.process for event in events)
    busiest = counts.most_common(1)[0][0]
    if len(counts) > 1:
        notes.append(f"The trace holds {len(counts)} GPUs. Only GPU {busiest[:20]} is replayed.")
    return [event for event in events if event.process == busiest]


def _nest(calls: list[_Event], ranges: list[_Event]) -> None:
    stacks: dict[str, list[_Event]] = defaultdict(list)
    for event in sorted(ranges + calls, key=lambda each: (each.start_us, -each.end_us)):
        stack = stacks[event.thread]
        while stack and stack[-1].end_us <= event.start_us:
            stack.pop()
        if event.role == "call":
            event.inside = stack[-_MOST_NESTED:]
        else:
            stack.append(event)


def _activity(
    event: _Event,
    call: _Event | None,
    groups: Mapping[str, tuple[int, ...]],
    rank: int,
    is_alone: bool,
) -> Activity:
    activity = Activity(event.name, event.stream, event.start_us, event.end_us, _copy(event))
    inside = call.inside if call else ()
    if call:
        activity.launch_us, activity.launched_us = call.start_us, call.end_us
        names = [e.name for e in inside if e.role == "annotation" and not STEP_NAME.match(e.name)]
        activity.label = "/".join(names + [e.name for e in inside if e.role == "op"][:1])
    activity.part = Part.COPY if event.role == "copy" else part_by_name(event.name)
    named = communication_in(event.name)
    if not named and not is_alone and activity.part is not Part.COPY:
        operator = inside[-1].name if inside and inside[-1].role == "op" else ""
        named = recorded_as_collective([(e.name, e.args) for e in (event, *inside[-1:])], operator)
    if named:
        around = [(each.name, each.args) for each in (event, *reversed(inside))]
        activity.work = describe(named, around, groups, rank)
    return activity


def _place_unlaunched(
    events: Sequence[_Event],
    activities: Sequence[Activity],
    calls: Mapping[int | None, _Event],
    opened_us: float,
) -> None:
    """Correlation ids count launches, so one that is missing came before that of the next id.

    A host that runs ahead has launched a profile's first kernels before the profile opened.
    """
    first_id, latest_us = min(each for each in calls if each is not None), float("inf")
    for event, activity in zip(reversed(events), reversed(activities), strict=True):
        if not (number := event.id()):
            continue
        if number < first_id:
            latest_us = min(latest_us, opened_us - 1)
        if activity.launch_us is None and latest_us < activity.start_us:
            activity.launch_us = activity.launched_us = latest_us
        latest_us = min(latest_us, activity.issued_us)


def _copy(event: _Event) -> Kernel | HostCopy:
    size_bytes = event.id("bytes")
    if size_bytes is None or not event.name.startswith(("Memcpy", "Memset")):
        return UNKNOWN_WORK
    if "HtoD" in event.name or "DtoH" in event.name:
        return HostCopy(size_bytes, to_host="DtoH" in event.name)
    return Kernel(size_bytes if event.name.startswith("Memcpy") else 0, size_bytes)


def _waiting_calls(
    events: Mapping[str, list[_Event]], calls: Mapping[int | None, _Event], launches: list[_Event]
) -> tuple[list[Call], list[Call]]:
    """The calls that make a stream wait, and those that may make the host wait."""
    details = {event.id(): event for event in events["sync"]}
    # The waits around a collective's launch only order it after its caller's stream.
    launching = {each for call in launches for each in _collective_ranges(call)}
    blocking = {e.id() for e in events["gpu"] if "DtoH" in e.name and "Pageable" in e.name}
    event_waits, host_waits = [], []
    for event in events["call"]:
        name = event.name
        if "StreamWaitEvent" in name:
            call = _call(event, details.get(event.id()), calls)
            if call.awaits or launching.isdisjoint(_collective_ranges(event)):
                event_waits.append(call)
        elif (
            "Synchronize" in name
            or name in ("cudaMemcpy", "cudaFree", "hipMemcpy", "hipFree")
            or event.id() in blocking
            or ("LaunchKernel" in name and event.end_us - event.start_us > _BLOCKED_LAUNCH_US)
        ):
            host_waits.append(_call(event, details.get(event.id()), calls))
    return event_waits, host_waits


def _collective_ranges(call: _Event) -> Iterator[_Event]:
    return (each for each in call.inside if each.name.startswith(_COLLECTIVE_RANGES))


def _call(event: _Event, detail: _Event | None, calls: Mapping[int | None, _Event]) -> Call:
    call = Call(event.name, event.start_us, event.end_us)
    if detail is None:
        return call
    if detail.name == "Stream Sync":
        return call._replace(awaits=(detail.stream, event.start_us))
    record = calls.get(detail.id("wait_on_cuda_event_record_corr_id"))
    source = detail.id("wait_on_stream")
    if record is None or source is None:
        return call
    return call._replace(stream=detail.stream, awaits=(f"stream {source}", record.start_us))


def _device(properties: list[Any]) -> Device:
    first = values.mapping(properties[0] if properties else None)
    sms, memory_bytes = (values.count(first.get(key)) or 0 for key in ("numSms", "totalGlobalMem"))
    return Device(str(first.get("name", ""))[:80], sms, memory_bytes, len(properties))
