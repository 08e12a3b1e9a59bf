"""The links that a group spans, and one way of running a collective over them."""

import math
from typing import NamedTuple

from simulator.costs.hardware.kernels.chip import blend
from simulator.graph import Groups
from simulator.hardware.cluster import Cluster
from simulator.hardware.placement import Placement


class Span(NamedTuple):
    """All that a collective's time depends on, beside its kind and size."""

    at: Placement
    # "nvlink" or "pcie". Rates are one GPU's, with all the op's groups running.
    link: str
    link_bytes_per_us: float
    nic_bytes_per_us: float = 0.0
    oversubscription: float = 1.0
    rail_optimised: bool = True
    # The cluster's latencies, over the default ones that the constants were fitted for.
    link_latency: float = 1.0
    nic_latency: float = 1.0

    @property
    def per_domain(self) -> float:
        return self.at.ranks / self.at.domains


def span_of(groups: Groups, cluster: Cluster) -> Span:
    at, link = cluster.placement(groups), cluster.link_within_domain(groups)
    usual = Cluster.model_fields
    local = Span(
        at,
        link.name,
        link.bytes_per_s / 1e6,
        link_latency=link.latency_us / usual[f"{link.name}_latency_us"].default,
    )
    if at.domains == 1:
        return local
    node_bytes_per_s = cluster.nics_per_node * cluster.nic_bytes_per_s
    # A GPU whose neighbours are silent still reaches only the NICs nearest to it.
    nearest = max(cluster.nic_bytes_per_s, node_bytes_per_s / cluster.gpus_per_node)
    nic_bytes_per_s = min(node_bytes_per_s / at.senders_per_node, nearest)
    return local._replace(
        nic_bytes_per_us=nic_bytes_per_s / 1e6,
        oversubscription=cluster.oversubscription,
        rail_optimised=cluster.fabric == "rail-optimised",
        nic_latency=cluster.nic_latency_us / usual["nic_latency_us"].default,
    )


# The algorithm of NCCL's sends, and of the all-to-alls made of them.
SENDS = "sends"


class Traffic(NamedTuple):
    """The bytes that one GPU puts on each link, for each byte of the buffer."""

    local: float
    nic: float = 0.0
    spine: float = 0.0


class Route(NamedTuple):
    """An algorithm with a protocol. The tuning runs the fastest for each size."""

    name: str
    start_us: float
    hops_us: float
    us_per_byte: float
    traffic: Traffic
    # The thread blocks that it runs, each on an SM of its own.
    channels: int
    ramp_us: float = 0.0
    overlap: float = 1.0
    # As NCCL_ALGO and NCCL_PROTO name them. Another library's kernel has no algorithm.
    algorithm: str = ""
    protocol: str = "simple"
    # No measurement stands behind it.
    guessed: bool = False

    def time_us(self, size_bytes: float) -> float:
        wire_us = size_bytes * self.us_per_byte
        wire_us += math.sqrt(self.ramp_us * wire_us)
        if self.overlap == 1:
            return self.start_us + self.hops_us + wire_us
        return self.start_us + blend(self.hops_us, wire_us, self.overlap)


def network_us_per_byte(span: Span, traffic: Traffic, efficiency: float) -> float:
    """On the NIC, or on the GPU's share of the spine if that is slower."""
    if not traffic.nic:
        return 0.0
    busiest = max(traffic.nic, traffic.spine * span.oversubscription)
    return busiest / (span.nic_bytes_per_us * efficiency)
