"""What one GPU puts on each of its links in a step, and for how much of the step each is busy."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from simulator.costs.model import LinkUse
from simulator.graph import Collective, CollectiveKind, HostCopy
from simulator.hardware.cluster import Cluster
from simulator.reports.explain.op_profile import Entry, OpProfile


class LinkLoad(NamedTuple):
    """Links are full duplex, so these are the figures of the busier direction."""

    link: str
    size_bytes: float
    busy_us: float
    busy_share: float


def link_loads(op_profile: OpProfile, cluster: Cluster, step_time_us: float) -> list[LinkLoad]:
    sums: dict[tuple[str, bool], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for entry in op_profile.values():
        for use in _uses(entry, cluster) if entry.runs else ():
            for outward in _directions(entry):
                sums[use.link, outward][0] += use.size_bytes * entry.runs
                sums[use.link, outward][1] += use.busy_us * entry.runs
    loads: dict[str, LinkLoad] = {}
    for (link, _), (size_bytes, busy_us) in sorted(sums.items(), key=lambda pair: -pair[1][1]):
        share = min(busy_us / step_time_us, 1.0) if step_time_us else 0.0
        loads.setdefault(link, LinkLoad(link, size_bytes, busy_us, share))
    return list(loads.values())


def _uses(entry: Entry, cluster: Cluster) -> Iterator[LinkUse]:
    """Where the cost model does not say, a ring's bytes hold the slowest link throughout."""
    work, time_us = entry.op.work, entry.cost.time_us
    if entry.cost.demands and not entry.op.background:
        yield from entry.cost.demands.links
    elif isinstance(work, HostCopy):
        yield LinkUse(cluster.host_link.name, work.size_bytes, time_us)
    elif isinstance(work, Collective):
        for each in (each for each in work.members if each.group_size > 1):
            whole = each.kind.is_pairwise or each.kind.has_root
            share = 1.0 if whole else 1 - 1 / each.group_size
            passes = 2 if each.kind is CollectiveKind.ALL_REDUCE else 1
            link, busy_us = cluster.slowest_link(each.groups), time_us / len(work.members)
            yield LinkUse(link.name, passes * share * each.buffer_bytes, busy_us)


def _directions(entry: Entry) -> tuple[bool, ...]:
    work = entry.op.work
    if isinstance(work, HostCopy):
        return (work.to_host,)
    if isinstance(work, Collective) and work.kind in (CollectiveKind.SEND, CollectiveKind.RECV):
        return (work.kind is CollectiveKind.SEND,)
    return True, False
