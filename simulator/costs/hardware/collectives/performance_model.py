"""Constants and curves together: the time of any collective on any span."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from simulator.costs.hardware import stored
from simulator.costs.hardware.collectives.curves import Corrected, Curve, Residual
from simulator.costs.hardware.collectives.route import Route, Span
from simulator.costs.hardware.collectives.tuning import Tuning, family_of, fastest
from simulator.graph import CollectiveKind
from simulator.hardware.nccl import Nccl
from simulator.hardware.placement import Placement

_SAME_CURVES = {
    CollectiveKind.RAGGED_ALL_TO_ALL: CollectiveKind.ALL_TO_ALL,
    CollectiveKind.SEND: CollectiveKind.PERMUTE,
    CollectiveKind.RECV: CollectiveKind.PERMUTE,
}
_RINGS = (CollectiveKind.ALL_REDUCE, CollectiveKind.ALL_GATHER, CollectiveKind.REDUCE_SCATTER)
_MOST_KEPT = 4096


class Case(NamedTuple):
    """A collective on a machine, at no size in particular."""

    kind: CollectiveKind
    backend: str
    span: Span
    gpu: str
    generation: str
    transport: str
    top_k: int | None = None
    # None under NCCL's defaults.
    nccl: Nccl | None = None

    @property
    def family(self) -> str:
        return family_of(self.generation, self.span.link)

    def routes(self, tuning: Tuning) -> list[Route]:
        return tuning.routes(self.kind, self.backend, self.span, self.top_k, self.nccl)

    def takes(self, curve: Curve) -> bool:
        crosses = self.span.at.domains > 1
        return (
            curve.collective is _SAME_CURVES.get(self.kind, self.kind)
            and (curve.backend, curve.link) == (self.backend, self.span.link)
            and (curve.domains > 1) == crosses
            and (not crosses or curve.transport == self.transport)
        )


class Timer(NamedTuple):
    tuning: Tuning
    routes: list[Route]
    corrected: Corrected | None
    # The same collective inside one node, where this one cannot be faster than that.
    floor: "Timer | None" = None
    # The same under NCCL's defaults. A route that NCCL passes over cannot beat those that it takes.
    usual: "Timer | None" = None

    def time(self, size_bytes: float) -> tuple[float, Route]:
        time_us, route = fastest(self.routes, size_bytes)
        if self.floor:
            time_us = max(time_us, self.floor.time(size_bytes)[0])
        if self.corrected:
            time_us = self.corrected.time_us(size_bytes)
        return max(time_us, self.usual.time(size_bytes)[0]) if self.usual else time_us, route


class PerformanceModel:
    def __init__(
        self,
        constants: Mapping[str, Any],
        curves_of: Callable[[str], Sequence[Curve]],
        below: "PerformanceModel | None" = None,
    ) -> None:
        """`curves_of` gives a family's curves. For a case with none, those of `below` serve."""
        self.constants = constants
        self._curves_of = curves_of
        self._below = below
        self.is_calibrated = below is not None
        self._residuals: dict[tuple[object, ...], list[Residual]] = {}
        self._timers: dict[Case, Timer] = {}

    def residuals(self, case: Case) -> list[Residual]:
        crosses = case.span.at.domains > 1
        key = case.kind, case.backend, case.family, case.transport, crosses
        if key not in self._residuals:
            tuning = Tuning.of(self.constants, case.family, case.transport)
            curves = filter(case.takes, self._curves_of(case.family))
            own = [Residual.of(curve, tuning) for curve in curves]
            self._residuals[key] = own or (self._below.residuals(case) if self._below else [])
        return self._residuals[key]

    def timer(self, case: Case) -> Timer:
        if case not in self._timers:
            if len(self._timers) >= _MOST_KEPT:
                self._timers.clear()
            tuning = Tuning.of(self.constants, case.family, case.transport)
            routes = case.routes(tuning)
            residuals = self.residuals(case)
            corrected = Corrected.of(routes, residuals, case.gpu, case.span) if residuals else None
            usual = self.timer(case._replace(nccl=None)) if case.nccl else None
            self._timers[case] = Timer(tuning, routes, corrected, self._floor(case), usual)
        return self._timers[case]

    def _floor(self, case: Case) -> Timer | None:
        """A ring over several PCIe nodes passes through each host, which may be the slow part."""
        span, ranks = case.span, case.span.at.fewest_per_domain
        if span.link != "pcie" or span.at.domains == 1 or ranks == 1 or case.kind not in _RINGS:
            return None
        at = Placement(ranks, 1, ranks, span.at.senders_per_node)
        inside = Span(at, span.link, span.link_bytes_per_us, link_latency=span.link_latency)
        return self.timer(case._replace(span=inside, transport="infiniband"))


@cache
def bundled_model() -> PerformanceModel:
    return PerformanceModel(stored.load(stored.constants_path("collectives")), _bundled_curves)


@cache
def _bundled_curves(family: str) -> list[Curve]:
    table = stored.load(stored.table_path(f"collectives_{family}"))
    return [Curve.model_validate(curve) for curve in table.get("curves", ())]
