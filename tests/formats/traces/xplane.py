from simulator.formats.protos import message_class
from simulator.formats.traces.jax_profile import _XSPACE

_OP, _LAUNCH, _STEP = 1, 2, 3


def xplane(*gpus, steps_us=None):
    """Each GPU is a list of (stream, kernel, hlo_op, start µs, µs). Steps are given by number."""
    planes = [_plane(number, events) for number, events in enumerate(gpus)]
    planes += [_host_plane(gpus[0], steps_us)] if steps_us else []
    return message_class(_XSPACE)(planes=planes).SerializeToString()


def _host_plane(events, steps_us):
    """A kernel is launched as it starts, and that time is its correlation id."""
    marks = [(_LAUNCH, each[3] + 1, each[3]) for each in events]
    marks += [(_STEP, number, start_us) for number, start_us in steps_us.items()]
    on_host = [
        {"offset_ps": start_us * 10**6, "stats": [{"metadata_id": stat, "int64_value": value}]}
        for stat, value, start_us in marks
    ]
    return {"name": b"/host:CPU", "lines": [{"events": on_host}], "stat_metadata": _stat_names()}


def _stat_names():
    return [_entry(_OP, "hlo_op"), _entry(_LAUNCH, "correlation_id"), _entry(_STEP, "step_num")]


def _plane(number, events):
    kernels = {name: place for place, name in enumerate({event[1]: 0 for event in events}, 1)}
    lines = [
        {
            "id": stream,
            "name": b"Stream #%d" % stream,
            "events": [_event(kernels[each[1]], *each[2:]) for each in events if each[0] == stream],
        }
        for stream in sorted({event[0] for event in events})
    ]
    return {
        "name": b"/device:GPU:%d" % number,
        "lines": lines,
        "event_metadata": [_entry(place, name) for name, place in kernels.items()],
        "stat_metadata": _stat_names(),
    }


def _event(kernel, op, start_us, time_us):
    times = {"offset_ps": start_us * 10**6, "duration_ps": time_us * 10**6}
    stats = [
        {"metadata_id": _OP, "str_value": op.encode()},
        {"metadata_id": _LAUNCH, "int64_value": start_us + 1},
    ]
    return {"metadata_id": kernel, "stats": stats, **times}


def _entry(number, name):
    return {"key": number, "value": {"name": name.encode()}}
