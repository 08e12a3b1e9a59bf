"""JAX's profiles: an .xplane.pb, or a table of `hlo_op`, `time_us` and optionally `start_us`.

Fields are those of XProf's xplane.proto. They are declared here, since `xprof` 2.24 installs
about 55 packages, with gRPC and Google Cloud's clients.
"""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_bytes
from simulator.formats.protos import Message, parse_binary, text_of
from simulator.formats.tables import read_table
from simulator.formats.traces import values
from simulator.formats.traces.detect import is_xplane, traces_in
from simulator.formats.traces.events import Event
from simulator.formats.traces.jax_steps import HostEvents, repeats_in_table, step_starts_us
from simulator.formats.traces.matching import match_ops
from simulator.formats.traces.recording import (
    UNKNOWN_WORK,
    Activity,
    Device,
    Recording,
    in_launch_order,
)
from simulator.formats.traces.steps import from_starts
from simulator.formats.traces.waits import Waits
from simulator.graph import Graph, Stage
from simulator.graph.recorded import Part

_Runs = dict[str, list[list[Event]]]

_PICOSECONDS = 1e6
_TABLE_STREAMS = {Part.COMMUNICATION: "collectives", Part.COPY: "copies"}
# The two maps of metadata are declared as what a map is on the wire: a list of entries.
_XSPACE = """
XSpace { repeated XPlane planes = 1 }
XPlane {
  bytes name = 2; repeated XLine lines = 3; repeated Entry event_metadata = 4;
  repeated Entry stat_metadata = 5; repeated XStat stats = 6
}
XLine { uint64 id = 1; bytes name = 2; uint64 timestamp_ns = 3; repeated XEvent events = 4 }
XEvent {
  uint64 metadata_id = 1; uint64 offset_ps = 2; uint64 duration_ps = 3; repeated XStat stats = 4
}
XStat {
  uint64 metadata_id = 1; uint64 uint64_value = 3; uint64 int64_value = 4; bytes str_value = 5;
  uint64 ref_value = 7
}
Entry { uint64 key = 1; Metadata value = 2 }
Metadata { bytes name = 2; repeated XStat stats = 5 }
"""


@dataclass(frozen=True)
class JaxProfile:
    # Each GPU's events, in the order in which they began.
    gpus: Sequence[Sequence[Event]]
    device: Device
    # Of an .xplane.pb. They are read only for a replay.
    host_planes: Sequence[Message] | None = field(default=None, repr=False)
    # What there is to say of a table's columns.
    notes: Sequence[str] = ()

    def op_times(self, graph: Graph | None = None) -> dict[str, float]:
        """The median µs of one run of each op, in that graph's module or else the longest.

        A collective takes the time of the GPU on which it is shortest, which waited least.
        """
        medians_us: dict[str, list[float]] = defaultdict(list)
        collectives = set()
        for events in self.of_module(graph.name if graph else ""):
            for name, runs in (_matched(graph, events) or _by_label(events)).items():
                medians_us[name].append(
                    statistics.median(sum(each.time_us for each in run) for run in runs)
                )
                if runs[0][0].communication:
                    collectives.add(name)
        return {
            name: min(times_us) if name in collectives else statistics.median(times_us)
            for name, times_us in medians_us.items()
        }

    def of_module(self, name: str) -> list[list[Event]]:
        """Each GPU's events of the module of that name, or else of the longest."""
        totals_us: dict[str, float] = defaultdict(float)
        for event in (each for events in self.gpus for each in events):
            # A copy between two steps carries no op, and the module of the step before it.
            totals_us[event.module] += event.time_us if _named_by_kernel(event).hlo_op else 0.0
        if not totals_us.get(name):
            name = max(totals_us, key=totals_us.__getitem__, default="")
        return [[each for each in events if each.module == name] for events in self.gpus]

    def recording(self) -> Recording:
        events = max(self.gpus, key=lambda its: sum(each.time_us for each in its))
        if any(each.start_us is None for each in events):
            raise InputError(
                "a replay needs a start_us in every row. Add it, or use the file as `truth`."
            )
        activities: list[Activity] = []
        steps: dict[int, tuple[float, float]] = {}
        step, offset_us, last_us = events[0].step, 0.0, float("-inf")
        for event in map(_named_by_kernel, events):
            # A table may count each step's times from that step's beginning.
            if event.step != step:
                step, offset_us = event.step, max(last_us - (event.start_us or 0.0), 0.0)
            start_us = offset_us + (event.start_us or 0.0)
            end_us, name = start_us + event.time_us, event.hlo_op or event.kernel
            work = event.communication or UNKNOWN_WORK
            activity = Activity(name, event.stream, start_us, end_us, work, event.hlo_op)
            activity.part = Part.COMPUTE if event.communication else event.part
            activities.append(activity)
            last_us = max(last_us, end_us)
            if step is not None:
                steps[step] = steps.get(step, (start_us,))[0], last_us
        if self.host_planes is not None:
            module = JaxProfile([events], self.device).of_module("")[0]
            steps = from_starts(step_starts_us(events, module, _host_events(self.host_planes)))
        sign = ""
        if self.host_planes is None and not steps:
            steps, sign = from_starts(repeats_in_table(events)), "the ops that repeat"
        activities = in_launch_order(activities)
        Waits(activities).link_streams(())
        note = (
            "A JAX profile shows only the waits that delayed an op, so a slower network will seem "
            "to cost too little. For what-ifs, run its module with `--set truth=PROFILE`."
        )
        # A profile is of one host, and does not say how many others there were.
        notes = [note, *self.notes]
        return Recording(
            activities,
            device=self.device,
            steps=steps,
            step_sign=sign,
            notes=notes,
            gpus_seen=len(self.gpus),
        )


def _matched(graph: Graph | None, events: Sequence[Event]) -> _Runs:
    if not graph or graph.stage is not Stage.FINAL or not any(each.kernel for each in events):
        return {}
    runs: _Runs = defaultdict(list)
    for run in match_ops(graph, events):
        runs[graph.computations[run.computation].ops[run.position].name].append(run.events)
    return runs


def _by_label(events: Sequence[Event]) -> _Runs:
    """An op's kernels in a row are one run of it. Collectives, beside them, are a run each."""
    runs: _Runs = defaultdict(list)
    previous: tuple[str, int | None] | None = None
    kernels: set[str] = set()
    for event in (each for each in map(_named_by_kernel, events) if each.hlo_op):
        if event.communication:
            runs[event.hlo_op].append([event])
        elif (event.hlo_op, event.step) == previous and event.kernel not in kernels:
            runs[event.hlo_op][-1].append(event)
            kernels.add(event.kernel)
        else:
            runs[event.hlo_op].append([event])
            previous, kernels = (event.hlo_op, event.step), {event.kernel}
        kernels.discard("")
    return runs


def _named_by_kernel(event: Event) -> Event:
    """A fusion's kernel is named after it, or after the first fusion like it."""
    if event.hlo_op:
        return event
    name = re.sub(r"_(\d+)$", r".\1", event.kernel.removesuffix(".kd"))
    is_fusion = re.fullmatch(r"(\w*fusion|wrapped_)[\w.]*", name[:200])
    return event._replace(hlo_op=name) if is_fusion else event


def read_jax_profile(path: PathLike) -> JaxProfile:
    """A file, or the folder given to jax.profiler.trace, whose newest profile is then read."""
    if Path(path).is_dir():
        path = next(iter(traces_in(Path(path))), path)
    if not is_xplane(Path(path)):
        return _read_table(path)
    problem = "not an XProf profile, or truncated. Copy it again."
    planes = parse_binary(_XSPACE, read_bytes(path), path, problem).planes
    on_gpus = [plane for plane in planes if plane.name.startswith(b"/device:GPU:")]
    gpus = [events for plane in on_gpus if (events := _events(plane))]
    if not gpus:
        problem = "this profile holds no GPU ops. Run a step on a GPU inside jax.profiler.trace."
        raise InputError(problem, path)
    on_host = [plane for plane in planes if plane.name.startswith(b"/host:CPU")]
    return JaxProfile(gpus, _device(on_gpus[0], len(on_gpus)), on_host)


def _read_table(path: PathLike) -> JaxProfile:
    events = []
    table = read_table(path, required=("hlo_op", "time_us"))
    for row in table.rows:
        name, time_us = row.text("hlo_op"), row.number("time_us")
        if not name or time_us < 0:
            raise row.error("", "each row needs an hlo_op, and a time_us of 0 or more.")
        start_us, step = row.optional_number("start_us"), row.optional_integer("step")
        event = Event(name, "", "", start_us, time_us, step=step)
        events.append(event._replace(stream=_TABLE_STREAMS.get(event.part, "kernels")))
    events.sort(key=lambda each: (each.step or 0, each.start_us or 0.0))
    return JaxProfile([events], Device(), notes=table.unread_notes())


def _events(plane: Message) -> list[Event]:
    names = _stat_names(plane)
    kernels = {
        each.key: (text_of(each.value.name), _stats(each.value.stats, names))
        for each in plane.event_metadata
    }
    events = []
    # XProf derives further lines, of ops, modules and steps, from the streams.
    for line in (each for each in plane.lines if each.name.startswith(b"Stream")):
        stream, origin_us = f"stream {line.id}", line.timestamp_ns / 1e3
        for event in line.events:
            kernel, usual = kernels.get(event.metadata_id, ("", {}))
            stats = usual | _stats(event.stats, names)
            start_us = origin_us + event.offset_ps / _PICOSECONDS
            time_us = event.duration_ps / _PICOSECONDS
            op, module = (str(stats.get(key, "")) for key in ("hlo_op", "hlo_module"))
            launch = values.count(stats.get("correlation_id"))
            events.append(Event(op, kernel, stream, start_us, time_us, module, None, launch))
    return _labelled(sorted(events, key=lambda each: each.start_us or 0.0))


def _host_events(planes: Sequence[Message]) -> HostEvents:
    found = HostEvents()
    for plane in planes:
        names = _stat_names(plane)
        for line in plane.lines:
            for event in (each for each in line.events if each.stats):
                stats = _stats(event.stats, names)
                start_us = line.timestamp_ns / 1e3 + event.offset_ps / _PICOSECONDS
                if (launch := values.count(stats.get("correlation_id"))) is not None:
                    found.launches[launch] = line.id, start_us
                elif (step := values.count(stats.get("step_num"))) is not None:
                    found.steps_us.setdefault(step, start_us)
                elif "module_name" in stats:
                    found.runs.append((str(stats["module_name"]), line.id, start_us))
    return found


def _labelled(events: list[Event]) -> list[Event]:
    """In a command buffer, a kernel carries that buffer's name in place of its op's."""
    module = ""
    for place, event in enumerate(events):
        module = event.module or module
        if not event.hlo_op or event.hlo_op.startswith("command_buffer"):
            events[place] = event._replace(hlo_op="", module=module)
    return events


def _stat_names(plane: Message) -> dict[int, str]:
    return {each.key: text_of(each.value.name) for each in plane.stat_metadata}


def _stats(stats: Iterable[Message], names: dict[int, str]) -> dict[str, str | int]:
    """A text is given in place, or as the number of a stat's name."""
    return {
        names.get(stat.metadata_id, ""): names.get(stat.ref_value, "")
        if stat.HasField("ref_value")
        else text_of(stat.str_value) or stat.uint64_value or stat.int64_value
        for stat in stats
    }


def _device(plane: Message, count: int) -> Device:
    stats = _stats(plane.stats, _stat_names(plane))
    sms, memory_bytes = (stats.get(key) for key in ("core_count", "memory_size"))
    if not (isinstance(sms, int) and isinstance(memory_bytes, int)):
        return Device(visible=count)
    name = stats.get("gpu_device_name") or f"this {stats.get('device_vendor', '')} GPU"
    return Device(str(name)[:80], sms, memory_bytes, count)
