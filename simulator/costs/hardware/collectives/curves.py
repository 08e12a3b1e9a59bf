"""Measured curves of time against size, and how they correct the formulas.

The formulas miss the steps where a tuning changes its protocol. So a collective's time is the
formulas', times measured ÷ modelled on the curves most like its own case. A curve of that very
case is followed exactly, and the further off a curve is, the less it counts.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated, Literal, NamedTuple, Self

import pydantic
from pydantic import Field

from simulator.base.errors import InputError
from simulator.base.spec import BytesPerSecond, Count, Spec
from simulator.costs.hardware.collectives.route import Route, Span
from simulator.costs.hardware.collectives.tuning import Tuning, fastest
from simulator.graph import CollectiveKind
from simulator.hardware.cluster import Transport
from simulator.hardware.nccl import Nccl
from simulator.hardware.placement import Placement

# Squared distances, where 1 is twice the ranks. The formulas alone count as a curve this far off.
_FORMULAS = 2.0
_OTHER_GPU = 0.1
_EXACT = 1e-6
# Below the first and above the second, measured ÷ modelled hardly changes with size.
_FLAT_OCTAVES = 12, 26
_OCTAVES = range(37)


class Curve(Spec):
    collective: CollectiveKind
    backend: str = ""
    gpu: str
    ranks: Annotated[Count, Field(ge=2)]
    domains: Count = 1
    # The links that it was measured on, so that it carries over to faster or slower ones.
    link: Literal["nvlink", "pcie"]
    link_bytes_per_s: BytesPerSecond = Field(alias="link_bandwidth")
    nic_bytes_per_s: BytesPerSecond | None = Field(None, alias="nic_bandwidth_per_gpu")
    transport: Transport = "infiniband"
    # The settings that it was measured under.
    nccl: Nccl | None = None
    size_bytes: tuple[Annotated[int, Field(gt=0, le=2**60)], ...] = Field(min_length=1)
    time_us: tuple[Annotated[float, Field(ge=1e-6, le=1e15)], ...]

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.time_us) != len(self.size_bytes):
            raise InputError("each size needs one time.", key=("time_us",))
        if any(first >= second for first, second in pairwise(self.size_bytes)):
            raise InputError("the sizes must rise.", key=("size_bytes",))
        if self.domains > self.ranks or (self.domains > 1 and not self.nic_bytes_per_s):
            problem = "several domains need a rank each, and `nic_bandwidth_per_gpu`."
            raise InputError(problem, key=("domains",))
        return self

    @property
    def span(self) -> Span:
        per_domain = self.ranks // self.domains
        at = Placement(self.ranks, self.domains, per_domain, min(per_domain, 8))
        return Span(at, self.link, self.link_bytes_per_s / 1e6, (self.nic_bytes_per_s or 0) / 1e6)


class Residual(NamedTuple):
    """A curve as ln(measured ÷ modelled) against the size's power of two."""

    gpu: str
    span: Span
    octaves: list[float]
    logs: list[float]

    @classmethod
    def of(cls, curve: Curve, tuning: Tuning) -> "Residual":
        routes = tuning.routes(curve.collective, curve.backend, curve.span, nccl=curve.nccl)
        points = zip(curve.size_bytes, curve.time_us, strict=True)
        logs = [math.log(time_us / fastest(routes, size)[0]) for size, time_us in points]
        return cls(curve.gpu, curve.span, list(map(math.log2, curve.size_bytes)), logs)

    def distance(self, gpu: str, span: Span) -> float:
        mine = self.span
        ratios = [span.per_domain / mine.per_domain, span.at.domains / mine.at.domains]
        squares = sum(math.log2(ratio) ** 2 for ratio in ratios)
        return squares + (_EXACT if gpu == self.gpu else _OTHER_GPU)

    def beyond(self, octave: float) -> float:
        """What a size outside the curve adds to the distance."""
        first, last = self.octaves[0], self.octaves[-1]
        if first <= octave <= last:
            return 0.0
        is_flat = first <= _FLAT_OCTAVES[0] if octave < first else last >= _FLAT_OCTAVES[1]
        return 0.01 if is_flat else (max(first - octave, octave - last) / 2) ** 2


def interpolate(xs: Sequence[float], ys: Sequence[float], x: float) -> float:
    """Straight between points, and level beyond the ends."""
    above = bisect_right(xs, x)
    if above in (0, len(xs)):
        return ys[above - 1] if above else ys[0]
    share = (x - xs[above - 1]) / (xs[above] - xs[above - 1])
    return ys[above - 1] + share * (ys[above] - ys[above - 1])


class Corrected(NamedTuple):
    """Times that never fall as the size grows."""

    sizes: list[float]
    times: list[float]

    @classmethod
    def of(
        cls, routes: list[Route], residuals: Sequence[Residual], gpu: str, span: Span
    ) -> "Corrected":
        distances = [(residual, residual.distance(gpu, span)) for residual in residuals]
        exact = [o for residual, away in distances if away == _EXACT for o in residual.octaves]
        octaves = sorted({*_OCTAVES, *exact})

        def time_us(octave: float) -> float:
            total, weights = 0.0, 1 / _FORMULAS
            for residual, away in distances:
                weight = 1 / (away + residual.beyond(octave))
                total += weight * interpolate(residual.octaves, residual.logs, octave)
                weights += weight
            return fastest(routes, 2**octave)[0] * math.exp(total / weights)

        # From the largest size down, so that a measured point outweighs the guesses below it.
        times = list(accumulate(map(time_us, reversed(octaves)), min))[::-1]
        return cls([2.0**octave for octave in octaves], times)

    def time_us(self, size_bytes: float) -> float:
        beyond = max(size_bytes / self.sizes[-1], 1.0)
        return interpolate(self.sizes, self.times, size_bytes) * beyond
