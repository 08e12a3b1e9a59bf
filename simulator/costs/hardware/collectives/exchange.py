"""Sends and receives, and the all-to-alls that NCCL makes of them."""

from collections.abc import Iterator
from functools import partial

from simulator.costs.hardware.collectives.constants import LocalConstants, NetworkConstants
from simulator.costs.hardware.collectives.nccl import local_bytes_per_us
from simulator.costs.hardware.collectives.route import (
    SENDS,
    Route,
    Span,
    Traffic,
    network_us_per_byte,
)

_LOCAL_CHANNELS = 32
# A message takes further channels only once each of its own would carry more than this.
_CHANNEL_BYTES = 16 << 20
# A communicator over more domains than this gives each peer one channel, not two.
_TWO_CHANNEL_DOMAINS = 8
_sends = partial(Route, algorithm=SENDS)


def all_to_all_traffic(span: Span) -> Traffic:
    ranks, here = span.at.ranks, span.per_domain
    if span.at.domains == 1:
        return Traffic((ranks - 1) / ranks)
    remote = 1 - span.at.fewest_per_domain / ranks
    # PXN: data for another rail first crosses NVLink to the GPU on that rail.
    forwarded = remote * (1 - 1 / here) if span.rail_optimised and span.link == "nvlink" else 0.0
    return Traffic((here - 1) / ranks + forwarded, remote, min(1 - 1 / span.at.leaves, remote))


def all_to_all_routes(span: Span, c: LocalConstants, net: NetworkConstants) -> Iterator[Route]:
    traffic, rate = all_to_all_traffic(span), local_bytes_per_us(span, c)
    peers_us = (span.per_domain - 1) * c.p2p_peer_us * span.link_latency
    ll_us = simple_us = peers_us
    channels = 24 if span.link == "nvlink" else 4
    if traffic.nic:
        hop_us = net.hop_us * span.nic_latency
        peers_us += (span.at.ranks - span.per_domain) * net.p2p_net_peer_us
        ll_us = peers_us + net.p2p_hops * hop_us
        simple_us = peers_us + net.p2p_simple_hops * hop_us
        channels = min(2 * (span.at.ranks - 1), 16)
    nic_us = network_us_per_byte(span, traffic, net.nic_efficiency * c.p2p_nic_efficiency)
    copy_us = 1 / (span.link_bytes_per_us * c.p2p_copy_ratio)
    # Nothing is forwarded under LL.
    direct = (span.per_domain - 1) / span.at.ranks
    peers = max(span.per_domain - 1, 1)
    ll_rate = min(span.link_bytes_per_us * c.p2p_ll_efficiency * peers, rate * c.ll_efficiency)
    ll_us_per_byte = max(direct / ll_rate, nic_us / net.p2p_ll_share)
    yield _sends(
        "sends, LL", c.p2p_start_us, ll_us, ll_us_per_byte, traffic, channels, protocol="ll"
    )
    yield _sends(
        "sends, Simple",
        c.p2p_start_us + c.p2p_simple_start_us,
        simple_us,
        max(traffic.local / (rate * c.p2p_efficiency), nic_us, copy_us),
        traffic,
        channels,
        0.0 if traffic.nic else c.p2p_ramp_us,
    )


def pair_routes(span: Span, c: LocalConstants, net: NetworkConstants) -> Iterator[Route]:
    """One message to one peer, which has only some of the GPU's channels to itself."""
    if span.at.domains > 1:
        channels = 2 if span.at.domains <= _TWO_CHANNEL_DOMAINS else 1
        traffic = Traffic(0.0, 1.0, span.at.pairs_over_spine)
        us_per_byte = max(
            network_us_per_byte(span, traffic, net.nic_efficiency * c.p2p_nic_efficiency),
            # Faster NICs get more channels in step.
            1 / (channels * net.net_channel_gb_per_s * max(1e3, span.nic_bytes_per_us / 50)),
        )
        hops_us = net.p2p_hops * net.hop_us * span.nic_latency
        yield _sends("send", c.p2p_start_us, hops_us, us_per_byte, traffic, channels)
        return
    link_rate = local_bytes_per_us(span, c) * c.p2p_efficiency
    channel_rate = c.p2p_channel_gb_per_s * 1e3
    channels = max(_LOCAL_CHANNELS // max(span.at.senders_per_node, 2), 1)
    hop_us = c.ll_hop_us * span.link_latency
    if span.link == "pcie":
        yield _sends("send", c.p2p_start_us, hop_us, 1 / link_rate, Traffic(1.0), 2)
        return
    few_rate = min(channels * channel_rate, link_rate)
    yield _sends("send", c.p2p_start_us, hop_us, 1 / few_rate, Traffic(1.0), channels)
    # More channels join as the message grows, so its time stays that of one full channel
    # until the link is the limit.
    full_us = _CHANNEL_BYTES / channel_rate
    all_rate = min(_LOCAL_CHANNELS * channel_rate, link_rate)
    name = "send on all channels"
    yield _sends(name, c.p2p_start_us, full_us, 1 / all_rate, Traffic(1.0), 24, overlap=8)
