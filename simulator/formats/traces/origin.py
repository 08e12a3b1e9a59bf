"""The cluster that a trace was measured on: what it tells, what the user adds, and usual values."""

import math
from collections.abc import Mapping
from typing import Any

from simulator.base.errors import InputError
from simulator.base.text import counted
from simulator.formats.traces.recording import Device
from simulator.hardware.cluster import Cluster, names_gpu, with_gpu_named
from simulator.hardware.gpu import Gpu, gpu_names, is_bundled_gpu

_ADVICE = "`workload.measured_on` takes the keys of `cluster` to say otherwise."


def measured_on(
    device: Device, world_size: int | None, least: int, given: Mapping[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """A cluster's keys, and what had to be assumed. The trace needs at least `least` GPUs."""
    keys, assumed = dict(given), []
    if not names_gpu(keys.get("gpu")):
        seen, is_sure = _gpu(device)
        keys["gpu"] = with_gpu_named(keys.get("gpu"), seen)
        if not is_sure:
            known = f"has no data sheet for {device.name}" if device.name else "cannot tell the GPU"
            assumed.append(f"lhsim {known}, so {seen} stands in for it.")
    try:
        usual = Cluster(**keys)
    except InputError as error:
        raise error.under("measured_on") from None
    # A launcher may show each process one GPU alone.
    per_node = device.visible if device.visible > 1 else usual.gpus_per_node
    if world_size is None and keys.keys() & {"nodes", "gpus_per_node"}:
        world_size = usual.devices
    elif world_size is None:
        world_size = least if least == 1 else per_node * math.ceil(least / per_node)
        if least > 1:
            assumed.append(
                f"The trace does not say how many GPUs ran it: {world_size} are assumed."
            )
    per_node = (
        max(world_size // usual.nodes, 1) if "nodes" in keys else math.gcd(per_node, world_size)
    )
    if "nodes" not in keys and world_size <= usual.gpus_per_node:
        per_node = world_size
    keys = {"gpus_per_node": per_node} | keys
    keys = {"nodes": max(world_size // Cluster(**keys).gpus_per_node, 1)} | keys
    cluster = Cluster(**keys)
    if cluster.devices != world_size or world_size < least:
        problem = f"the trace is of {counted(max(world_size, least), 'GPU')}, not of {cluster}."
        raise InputError(problem, key=("measured_on",))
    if cluster.nodes > 1 and "nic_bandwidth" not in keys:
        rate = f"{cluster.nic_bytes_per_s * 8 / 1e9:g} Gb/s"
        assumed.append(f"A trace does not name its network: what-ifs start from {rate} a GPU.")
    return keys, [" ".join([*assumed, _ADVICE])] if assumed else []


def _gpu(device: Device) -> tuple[str, bool]:
    """The bundled GPU most like a device, and whether it is that very one."""
    if device.name and is_bundled_gpu(device.name) and "/" not in device.name:
        return Gpu.model_validate(device.name).name, True
    if not device.sms or not device.memory_bytes:
        return Cluster().gpu.name, False
    words = device.name.lower().replace("-", " ").split()

    def distance(gpu: Gpu) -> tuple[bool, float]:
        ratios = gpu.sms / device.sms, gpu.memory_bytes / device.memory_bytes
        return gpu.name.partition("-")[0] not in words, math.hypot(*map(math.log, ratios))

    nearest = min(map(Gpu.model_validate, gpu_names()), key=distance)
    return nearest.name, distance(nearest) < (False, 0.05)
