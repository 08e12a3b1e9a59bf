"""The network and the NCCL settings that a step was priced on, as lines of its result.

network   8 × 400 Gb/s   a node: infiniband, rail-optimised, 1:1; assumed
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

from simulator.base.text import counted, some_of
from simulator.costs.hardware import Hardware
from simulator.costs.hardware.collectives.performance_model import bundled_model
from simulator.costs.hardware.collectives.pricing import case_of
from simulator.costs.model import CostModel
from simulator.costs.rules import Rules
from simulator.graph import Collective, Graph
from simulator.hardware.cluster import Cluster
from simulator.workloads.workload import Figure

_KEYS = ("nics_per_node", "nic_bandwidth", "transport", "fabric", "oversubscription")


def network_figures(cluster: Cluster, stated: Collection[str], truth: CostModel) -> list[Figure]:
    """`stated` holds the cluster's keys that the user gave."""
    figures = [_network(cluster, stated, _hardware_in(truth))] if cluster.nodes > 1 else []
    if not cluster.nccl.is_usual:
        figures.append(Figure("nccl", cluster.nccl.changed, "NCCL", f"; {cluster.nccl}"))
    return figures


def network_lines(networks: Iterable[Mapping[str, Any] | None]) -> list[str]:
    """A sentence on the `network` of some results, unless each ran on one node."""
    found = list(dict.fromkeys(each["summary"] for each in networks if each))
    if len(found) > 2:
        found[1:] = [f"{counted(len(found) - 1, 'other')}, which --json gives"]
    return [f"Network{'s' * (len(found) > 1)}: {'. And '.join(found)}."] * bool(found)


def nccl_notes(graph: Graph, cluster: Cluster, truth: CostModel) -> Iterator[str]:
    """What of the cluster's NCCL settings is not followed."""
    nccl = cluster.nccl
    if nccl.unmodelled:
        yield f"Of cluster.nccl, lhsim does not model {some_of(nccl.unmodelled, 12)}."
    if keys := nccl.outweighed:
        yield f"cluster.nccl.channels is {nccl.channels}, which outweighs {some_of(keys, 5)}."
    if not nccl.is_usual and not _hardware_in(truth):
        yield "Only `hardware` follows cluster.nccl, and this truth has prices of its own."
    if "collnet" in nccl.algorithm.lower() and "^" not in nccl.algorithm:
        yield "CollNet is not modelled, so the network's switches sum nothing here."
    if (nccl.algorithm or nccl.protocol) and (lacking := _without_a_route(graph, cluster)):
        named = some_of([f"{kind} on {ranks:,} GPUs" for kind, ranks in sorted(lacking)])
        yield (
            f"cluster.nccl allows nothing that lhsim models for {named}, so a ring stands in. "
            "Recent NCCL fails where it has no choice left. To restrict one collective alone, "
            'write "allreduce:tree".'
        )


def _without_a_route(graph: Graph, cluster: Cluster) -> set[tuple[str, int]]:
    works = {op.work for op in graph.ops() if isinstance(op.work, Collective)}
    lacking = set[tuple[str, int]]()
    for case in {case_of(work, cluster) for work in works if work.group_size > 1}:
        timer = bundled_model().timer(case)
        has_rings = any(route.algorithm == "ring" for route in timer.routes)
        if has_rings and not timer.tuning.allowed(case.kind, case.span, cluster.nccl):
            lacking.add((case.kind, case.span.at.ranks))
    return lacking


def _network(cluster: Cluster, stated: Collection[str], hardware: Hardware | None) -> Figure:
    measured: list[str] = []
    if calibration := hardware and hardware.calibration:
        cluster = calibration.cluster_for_collectives(cluster)
        measured += _KEYS[:2] if calibration.nic_bytes_per_s else ()
        measured += ["transport"] if calibration.transport else ()
    uses_nics = cluster.devices > cluster.nvlink_domain
    keys = _KEYS if uses_nics else ("nvlink_domain",)
    assumed = [key for key in keys if key not in stated and key not in measured]
    value = {
        "nics_per_node": cluster.nics_per_node,
        "nic_bytes_per_s": cluster.nic_bytes_per_s,
        **{key: getattr(cluster, key) for key in (*_KEYS[2:], "nvlink_domain")},
        "assumed": assumed,
    }
    ratio = cluster.oversubscription
    text = f"NVLink; all {cluster.devices:,} GPUs share one domain"
    if uses_nics:
        racks = cluster.nvlink_domain > cluster.gpus_per_node
        text = (
            f"{cluster.nics_per_node} × {cluster.nic_bytes_per_s * 8e-9:,.4g} Gb/s; a node: "
            f"{cluster.transport}, {cluster.fabric}, {ratio:g}:1"
            + f", between NVLink domains of {cluster.nvlink_domain}"
            * racks
        )
    if assumed:
        text += "; assumed" if len(assumed) == len(keys) else f"; assumed: {', '.join(assumed)}"
    summary = text.replace("; a node", " a node")
    return Figure("network", value | {"summary": summary}, "network", text)


def _hardware_in(model: CostModel) -> Hardware | None:
    if isinstance(model, Rules):
        # Without its demands, it only fills in for another model.
        found = (_hardware_in(rule.model) for rule in model.rules if rule.keeps_demands)
        return next(filter(None, found), None)
    return model if isinstance(model, Hardware) else None
