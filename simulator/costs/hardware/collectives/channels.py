"""A route on the channels that a job's NCCL settings give it."""

from simulator.costs.hardware.collectives.constants import LocalConstants, NetworkConstants
from simulator.costs.hardware.collectives.route import SENDS, Route, Span, network_us_per_byte
from simulator.hardware.nccl import Nccl

# What one SM moves under Simple: half of the most that NCCL's own model grants a search channel,
# which runs on two.
_CHANNEL_GB_PER_S = {"ampere": 12.0, "hopper": 19.4, "blackwell": 35.0, "pcie": 12.0}


def on_its_channels(
    route: Route, nccl: Nccl, span: Span, family: str, c: LocalConstants, net: NetworkConstants
) -> Route:
    """The usual channels fill the links, so more gain nothing, and fewer are bound by SMs."""
    usual = route.channels
    channels = nccl.channels_for(usual, route.algorithm.startswith("nvls"))
    if route.algorithm == SENDS:
        # NCCL rounds these up to a power of two, and gives a peer no more than it needs.
        channels = min(1 << (channels - 1).bit_length(), usual)
    if not route.algorithm or channels == usual:
        return route
    payload = getattr(c, f"{route.protocol}_efficiency") / c.simple_efficiency
    sm_bytes_per_us = channels * _CHANNEL_GB_PER_S[family] * 1e3 * payload
    on_sms_us = (route.traffic.local + route.traffic.nic) / sm_bytes_per_us
    # A ring's or a tree's channel leaves its node by one NIC.
    nics = span.at.fewest_per_domain if route.algorithm in ("ring", "tree") else 0
    on_nics_us = network_us_per_byte(span, route.traffic, net.nic_efficiency) * nics / channels
    slowed_us = min(max(on_sms_us, on_nics_us), route.us_per_byte * usual / channels)
    return route._replace(
        name=f"{route.name}, {channels} channel{'s' * (channels > 1)}",
        us_per_byte=max(route.us_per_byte, slowed_us),
        channels=channels,
        guessed=route.guessed or slowed_us > route.us_per_byte,
    )
