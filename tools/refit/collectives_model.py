"""The collectives' constants from their defaults: inside a domain, across domains, and DeepEP's."""

from collections.abc import Mapping, Sequence
from typing import Any

from simulator.accuracy.fitting.collectives import SEEN_ACROSS, Series, fit_paths, local_start
from simulator.accuracy.fitting.solver import Constants
from simulator.costs.hardware.collectives.constants import PER_TRANSPORT
from simulator.costs.hardware.collectives.tuning import Tuning


def fit_local(series: Sequence[Series], family: str) -> Constants:
    """From the defaults, on the series inside a domain."""
    inside = [
        each
        for each in series
        if each.case.family == family
        and each.case.span.at.domains == 1
        and each.case.backend != "deepep"
    ]
    return fit_paths({}, local_start({}, family), inside) if inside else {}


def fit_network(data: Mapping[str, Any], series: Sequence[Series]) -> Constants:
    """From the defaults, on the series across domains, given the local constants."""
    across = [s for s in series if s.case.span.at.domains > 1 and s.case.backend != "deepep"]
    usual = Tuning.of({}, "", "")
    network = usual.network._asdict()
    start = {f"network.{name}": value for name, value in network.items()}
    for transport in sorted({each.case.transport for each in across} - {"infiniband"}):
        start |= {f"transports.{transport}.{name}": network[name] for name in PER_TRANSPORT}
    for family in sorted({each.case.family for each in across}):
        start |= {f"local.{family}.{name}": getattr(usual.local, name) for name in SEEN_ACROSS}
    return fit_paths(data, start, across)


def fit_deepep(series: Sequence[Series]) -> Constants:
    start = {f"deepep.{k}": v for k, v in Tuning.of({}, "", "").deepep._asdict().items()}
    own = [each for each in series if each.case.backend == "deepep"]
    return fit_paths({}, start, own) if own else {}
