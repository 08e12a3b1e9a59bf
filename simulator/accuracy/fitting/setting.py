"""The cluster and the group that a measured time belongs to."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

from simulator.base.errors import InputError
from simulator.formats.measurements.records import CollectiveTime
from simulator.graph import Collective, Groups
from simulator.hardware.cluster import Cluster, Transport, names_gpu, with_gpu_named
from simulator.hardware.gpu import is_bundled_gpu, sheet_named

_RACK_GPUS = 72
_SPELLINGS = {"ib": "infiniband", "rdma": "infiniband", "rocev2": "roce", "tcpx": "tcpxo"}


class Setting(NamedTuple):
    """Cut to the GPUs that took part."""

    cluster: Cluster
    groups: Groups
    # The defaults taken for what the measurement leaves open.
    assumed: tuple[str, ...]

    def work(self, time: CollectiveTime) -> Collective:
        return Collective(time.kind, time.size_bytes, self.groups, backend=time.backend)


class Settings:
    def __init__(self, stated: Mapping[str, Any]) -> None:
        """`stated` holds cluster keys, which outweigh what the measurements say."""
        self._stated = dict(stated)
        self._known: dict[CollectiveTime, Setting] = {}

    def of(self, time: CollectiveTime, path: object) -> Setting:
        key = time._replace(line=0, size_bytes=0, time_us=None, source="", id="")
        if key not in self._known:
            try:
                self._known[key] = self._build(key)
            except InputError as error:
                raise InputError(error.problem, path, time.line, error.key) from None
        return self._known[key]

    def _build(self, time: CollectiveTime) -> Setting:
        stated = self._stated
        named = sheet_named(time.gpu) or time.gpu or None
        whole = Cluster(**stated | {"gpu": with_gpu_named(stated.get("gpu"), named)})
        is_known = is_bundled_gpu(time.gpu) or names_gpu(stated.get("gpu"))
        assumed = [] if is_known else [f"gpu: {whole.gpu.name}"]
        nodes = time.nodes or math.ceil(time.ranks / whole.gpus_per_node)
        if not time.nodes and nodes > 1 and "gpus_per_node" not in stated:
            assumed.append(f"gpus_per_node: {whole.gpus_per_node}")
        per_node = math.ceil(time.ranks / nodes)
        fabric = [_SPELLINGS.get(part.strip(), part.strip()) for part in time.fabric.split("+")]
        gpu = whole.gpu
        if "pcie" in fabric:
            gpu = gpu.model_copy(update={"nvlink_bytes_per_s": None})
        in_racks = "nvl72" in fabric or (gpu.nvlink_domain and time.fabric in ("", "nvlink"))
        # A group too large for a rack is taken to be spread evenly over as few as hold it.
        racks = math.ceil(time.ranks / _RACK_GPUS)
        found = {
            "nvlink_domain": per_node * math.ceil(nodes / racks) if in_racks else per_node,
            "nics_per_node": time.nics_per_node or None,
            "nic_bandwidth": f"{time.nic_gbps} Gb/s" if time.nic_gbps else None,
            "transport": next((part for part in fabric if part in get_args(Transport)), None),
        }
        keys = found | stated | {"gpu": gpu, "nodes": nodes, "gpus_per_node": per_node}
        if "nics_per_node" in stated and per_node < whole.gpus_per_node:
            nearest = max(whole.nics_per_node // whole.gpus_per_node, 1)
            keys["nics_per_node"] = min(whole.nics_per_node, per_node * nearest)
        cluster = Cluster(**keys)
        if time.ranks > cluster.nvlink_domain:
            for column, key in (("nics_per_node", "nics_per_node"), ("nic_gbps", "nic_bandwidth")):
                if getattr(time, column) == 0 and key not in stated:
                    problem = "it is 0, but this group crosses nodes. Leave it empty if unknown."
                    raise InputError(problem, key=(column,))
            defaults = {
                "nics_per_node": "nics_per_node: one for each GPU",
                "nic_bandwidth": f"nic_gbps: {cluster.nic_bytes_per_s * 8e-9:g}",
                "transport": "fabric: infiniband",
            }
            assumed += [default for key, default in defaults.items() if not keys[key]]
        ring = ((rank, (rank + 1) % time.ranks) for rank in range(time.ranks))
        pairwise = time.kind.is_pairwise
        groups = Groups.pairs(ring) if pairwise else Groups.strided(time.ranks, time.ranks)
        return Setting(cluster, groups, tuple(assumed))
