"""All-reduce, all-gather, reduce-scatter and broadcast, by each of NCCL's algorithms.

The counts of hops follow NCCL's own tuning model. Its figures serve only to choose an algorithm,
so ours are fitted to measurements.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from simulator.costs.hardware.collectives.constants import LocalConstants, NetworkConstants
from simulator.costs.hardware.collectives.route import Route, Span, Traffic, network_us_per_byte
from simulator.costs.hardware.kernels.chip import blend
from simulator.graph import CollectiveKind

_LL128_PAYLOAD = 120 / 128
# In a domain: for NCCL to choose NVLS, and for it to run at all.
_NVLS_FEWEST_GPUS, _NVLS_FEWEST_FORCED = 5, 3
# Of the generations that have NVLS: inside one NVLink domain, and across several.
_NVLS_CHANNELS = {"hopper": (16, 16), "blackwell": (24, 32)}
# PAT moves its bytes at this share of a ring's rate, in NCCL's model.
_PAT_SHARE = 0.75


class _Protocol(NamedTuple):
    name: str
    start_us: float
    hop_us: float
    net_hop_us: float
    post_us: float
    link_bytes_per_us: float
    nic_efficiency: float
    ramp_us: float


def local_bytes_per_us(span: Span, local: LocalConstants) -> float:
    """A GPU's line rate to its neighbours, or its share of the path through the CPU."""
    if span.link == "pcie" and span.per_domain > 2:
        return span.link_bytes_per_us * min(local.host_path_share / span.per_domain, 1.0)
    return span.link_bytes_per_us


def _protocols(span: Span, c: LocalConstants, net: NetworkConstants) -> list[_Protocol]:
    rate, near, far = local_bytes_per_us(span, c), span.link_latency, net.hop_us * span.nic_latency
    nic = net.nic_efficiency
    ll = _Protocol(
        "LL",
        c.start_us,
        c.ll_hop_us * near,
        far,
        0.0,
        rate * c.ll_efficiency,
        nic * net.net_ll_share,
        0.0,
    )
    ll128 = _Protocol(
        "LL128",
        c.start_us + c.ll128_start_us,
        c.ll128_hop_us * near,
        far * net.ll128_hop_ratio,
        net.ll128_post_us,
        rate * c.ll128_efficiency,
        nic * net.net_ll128_share * _LL128_PAYLOAD,
        0.0,
    )
    simple = _Protocol(
        "Simple",
        c.start_us + c.simple_start_us,
        c.simple_hop_us * near,
        far * net.simple_hop_ratio,
        net.simple_post_us,
        rate * c.simple_efficiency,
        nic,
        c.ramp_us,
    )
    # LL128 relies on stores of 128 bytes arriving whole, which only NVLink promises.
    return [ll, simple] if span.link == "pcie" and span.per_domain > 1 else [ll, ll128, simple]


def _channels(span: Span) -> int:
    """As seen in logs and traces: 24 inside a node, and two for each NIC across nodes."""
    if span.link == "pcie":
        return 4
    return 24 if span.at.domains == 1 else min(max(2 * span.at.fewest_per_domain, 4), 16)


def _across(span: Span, local: float, per_domain: float) -> Traffic:
    """With `per_domain` bytes leaving each domain, along a ring or a tree of them."""
    at = span.at
    if at.domains == 1:
        return Traffic(local)
    nic = per_domain / at.fewest_per_domain
    return Traffic(local, nic, nic * min(at.leaves / at.domains, 1.0) if at.leaves > 1 else 0.0)


def _ring(
    kind: CollectiveKind, span: Span, p: _Protocol, c: LocalConstants, net: NetworkConstants
) -> Route:
    """Each rank passes a share of the buffer to its neighbour, n - 1 times for each pass."""
    ranks, domains = span.at.ranks, span.at.domains
    passes = 2 if kind is CollectiveKind.ALL_REDUCE else 1
    sent = 1.0 if kind.has_root else passes * (ranks - 1) / ranks
    if domains == 1:
        hops_us, traffic = (ranks - 1) * p.hop_us, Traffic(sent)
    else:
        crossings = min(domains, ranks - 1)
        hops_us = (ranks - 1 - crossings) * max(p.hop_us, p.post_us)
        hops_us += crossings * p.net_hop_us * (net.ring_hop_share if ranks > domains else 1.0)
        # Each ring leaves a domain from another GPU, which then sends nothing locally.
        traffic = _across(span, sent * (1 - domains / ranks), sent)
    overlap = net.simple_ring_overlap if p.name == "Simple" else net.ring_overlap
    us_per_byte = blend(
        traffic.local / p.link_bytes_per_us,
        network_us_per_byte(span, traffic, p.nic_efficiency),
        net.link_overlap,
    )
    return Route(
        f"ring, {p.name}",
        p.start_us,
        passes * hops_us,
        max(us_per_byte, 1 / (span.link_bytes_per_us * c.copy_ratio)),
        traffic,
        _channels(span),
        ramp_us=p.ramp_us if domains == 1 else 0.0,
        overlap=1.0 if domains == 1 else overlap,
        algorithm="ring",
        protocol=p.name.lower(),
    )


def _tree_traffic(span: Span, local: float) -> Traffic:
    """Two trees carry half each, up and down. Of two domains, neither has to pass anything on."""
    return _across(span, local, 1.0 if span.at.domains == 2 else 2.0)


def _tree(span: Span, p: _Protocol, c: LocalConstants, net: NetworkConstants) -> Route:
    """A chain inside each domain, and a double binary tree between domains."""
    hops_us = 2 * ((span.per_domain - 1) * p.hop_us + math.log2(span.at.domains) * p.net_hop_us)
    traffic = _tree_traffic(span, 2 * (1 - 1 / span.per_domain))
    share = net.net_tree_share if span.at.domains > 2 else 1.0
    us_per_byte = blend(
        traffic.local / (p.link_bytes_per_us * c.tree_efficiency),
        network_us_per_byte(span, traffic, p.nic_efficiency * share),
        net.link_overlap,
    )
    ramp_us = 0.0 if p.name == "LL" else net.tree_ramp_ratio * hops_us
    name = f"tree, {p.name}"
    route = Route(name, p.start_us, hops_us, us_per_byte, traffic, _channels(span), ramp_us)
    return route._replace(algorithm="tree", protocol=p.name.lower())


def _nvls(span: Span, c: LocalConstants, net: NetworkConstants, family: str) -> Route:
    """The NVSwitch sums a domain's buffers, and a tree joins the domains."""
    traffic = _tree_traffic(span, 1.0)
    local_us = c.nvls_rank_us * span.per_domain * span.link_latency
    net_us = 2 * math.log2(span.at.domains) * net.hop_us * net.nvls_hop_ratio * span.nic_latency
    net_us += net.nvls_tree_rank_us * span.per_domain if traffic.nic else 0.0
    us_per_byte = blend(
        1 / (span.link_bytes_per_us * c.nvls_efficiency),
        network_us_per_byte(span, traffic, net.nic_efficiency),
        net.link_overlap,
    )
    return Route(
        "NVLS tree" if traffic.nic else "NVLS",
        c.nvls_start_us,
        local_us + net_us,
        us_per_byte,
        traffic,
        _NVLS_CHANNELS[family][span.at.domains > 1],
        c.nvls_ramp_us + net.nvls_tree_ramp_ratio * net_us,
        algorithm="nvlstree" if traffic.nic else "nvls",
    )


def _pat(span: Span, simple: _Protocol, ring: Route) -> Route:
    """Binomial trees, for one GPU a node: log n hops, though each rank's share is still posted."""
    ranks = span.at.ranks
    hops_us = math.log2(ranks) * simple.net_hop_us + (ranks - 1) * simple.post_us / 2
    us_per_byte = ring.us_per_byte / _PAT_SHARE
    return ring._replace(name="PAT", algorithm="pat", hops_us=hops_us, us_per_byte=us_per_byte)


def reducing_routes(
    kind: CollectiveKind, span: Span, c: LocalConstants, net: NetworkConstants, family: str
) -> Iterator[Route]:
    protocols = _protocols(span, c, net)
    rings = [_ring(kind, span, protocol, c, net) for protocol in protocols]
    yield from rings
    if kind is not CollectiveKind.ALL_REDUCE:
        if span.per_domain == 1 and not kind.has_root:
            yield _pat(span, protocols[-1], rings[-1])
        return
    if span.at.domains > 1:
        yield from (_tree(span, protocol, c, net) for protocol in protocols)
    if family in _NVLS_CHANNELS and span.link == "nvlink" and span.per_domain >= _NVLS_FEWEST_GPUS:
        yield _nvls(span, c, net, family)


def forced_routes(
    kind: CollectiveKind, span: Span, c: LocalConstants, net: NetworkConstants, family: str
) -> Iterator[Route]:
    """Those that run only if they are asked for, and so were never measured."""
    if kind is CollectiveKind.ALL_REDUCE:
        routes = [_tree(span, protocol, c, net) for protocol in _protocols(span, c, net)]
        has_nvls = family in _NVLS_CHANNELS and span.link == "nvlink"
        if has_nvls and span.per_domain >= _NVLS_FEWEST_FORCED:
            routes.append(_nvls(span, c, net, family))
        yield from (route._replace(guessed=True) for route in routes)
