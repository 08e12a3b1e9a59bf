from simulator.formats.protos import message_class
from simulator.formats.traces.jax_profile import _XSPACE


def xplane(*gpus):
    """Each GPU is a list of (stream, kernel, hlo_op, start µs, µs)."""
    planes = [_plane(number, events) for number, events in enumerate(gpus)]
    return message_class(_XSPACE)(planes=planes).SerializeToString()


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
        "stat_metadata": [_entry(1, "hlo_op")],
    }


def _event(kernel, op, start_us, time_us):
    times = {"offset_ps": start_us * 10**6, "duration_ps": time_us * 10**6}
    return {"metadata_id": kernel, "stats": [{"metadata_id": 1, "str_value": op.encode()}], **times}


def _entry(number, name):
    return {"key": number, "value": {"name": name.encode()}}
