"""Which routes are open to a collective, under one set of constants."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simulator.costs.hardware.collectives.channels import on_its_channels
from simulator.costs.hardware.collectives.constants import (
    DeepEpConstants,
    LocalConstants,
    NetworkConstants,
)
from simulator.costs.hardware.collectives.custom import deepep_routes, one_shot_routes
from simulator.costs.hardware.collectives.exchange import all_to_all_routes, pair_routes
from simulator.costs.hardware.collectives.nccl import forced_routes, reducing_routes
from simulator.costs.hardware.collectives.route import Route, Span
from simulator.graph import CollectiveKind
from simulator.hardware.nccl import Nccl

FAMILIES = ("ampere", "hopper", "blackwell", "pcie")


class Tuning(NamedTuple):
    # "pcie", or the generation of NVLink.
    family: str
    local: LocalConstants
    network: NetworkConstants
    deepep: DeepEpConstants

    @classmethod
    def of(cls, data: Mapping[str, Any], family: str, transport: str) -> "Tuning":
        """From constants as models/hardware/collectives.yaml holds them."""
        network = data.get("network", {}) | data.get("transports", {}).get(transport, {})
        return cls(
            family,
            LocalConstants(**data.get("local", {}).get(family, {})),
            NetworkConstants(**network),
            DeepEpConstants(**data.get("deepep", {})),
        )

    def routes(
        self,
        kind: CollectiveKind,
        backend: str,
        span: Span,
        top_k: int | None = None,
        nccl: Nccl | None = None,
    ) -> list[Route]:
        routes = self._usual_routes(kind, backend, span, top_k)
        if nccl is None:
            return routes
        if any(route.algorithm == "ring" for route in routes):
            rings = [each._replace(guessed=True) for each in routes if each.algorithm == "ring"]
            rings = [ring for ring in rings if nccl.has_protocol(kind, ring.protocol)] or rings
            others = [route for route in routes if not route.algorithm]
            routes = (self.allowed(kind, span, nccl) or rings) + others
        return [
            on_its_channels(route, nccl, span, self.family, self.local, self.network)
            for route in routes
        ]

    def allowed(self, kind: CollectiveKind, span: Span, nccl: Nccl) -> list[Route]:
        """For a collective that is not made of sends. If nothing is allowed, a ring stands in."""
        for routes_of in (reducing_routes, forced_routes):
            routes = routes_of(kind, span, self.local, self.network, self.family)
            if found := [
                each for each in routes if nccl.allows(kind, each.algorithm, each.protocol)
            ]:
                return found
        return []

    def _usual_routes(
        self, kind: CollectiveKind, backend: str, span: Span, top_k: int | None
    ) -> list[Route]:
        if kind.is_pairwise:
            return list(pair_routes(span, self.local, self.network))
        if kind in (CollectiveKind.ALL_TO_ALL, CollectiveKind.RAGGED_ALL_TO_ALL):
            if backend == "deepep":
                return list(deepep_routes(span, self.deepep, top_k))
            return list(all_to_all_routes(span, self.local, self.network))
        routes = list(reducing_routes(kind, span, self.local, self.network, self.family))
        if backend == "trtllm" and kind is CollectiveKind.ALL_REDUCE:
            routes += one_shot_routes(span, self.local)
        return routes


def family_of(generation: str, link: str) -> str:
    """Ada has no NVLink: a GPU that is like it otherwise takes Ampere's."""
    return "pcie" if link == "pcie" else "ampere" if generation == "ada" else generation


def fastest(routes: list[Route], size_bytes: float) -> tuple[float, Route]:
    return min([(route.time_us(size_bytes), route) for route in routes])
