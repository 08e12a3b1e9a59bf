"""The `workload` section of a scenario, by its mode."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from simulator.base.documents import Document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import parse_spec
from simulator.workloads.given import GivenGraph
from simulator.workloads.workload import Workload

# By `workload.mode`. Each is imported when it is first used.
MODES = {
    "train": "simulator.workloads.training.workload:Training",
    "prefill": "simulator.workloads.inference.modes:Prefill",
    "decode": "simulator.workloads.inference.modes:Decode",
    "serve": "simulator.workloads.inference.modes:Serve",
    "encode": "simulator.workloads.inference.modes:Encode",
}


def parse_workload(data: Any) -> Workload:
    if isinstance(data, Workload):
        return data
    if not isinstance(data, Mapping) or "model" not in data:
        return parse_spec(GivenGraph, Document(data))
    if "graph" in data:
        raise InputError("give either `graph` or `model`, not both.", key=("graph",))
    mode = data.get("mode") or "train"
    if not isinstance(mode, str) or mode not in MODES:
        raise InputError(unknown("mode", mode, MODES), key=("mode",))
    kind: type[Workload] = resolve_name(MODES[mode])
    return parse_spec(kind, Document(dict(data)))
