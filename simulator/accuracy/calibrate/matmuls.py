"""A GPU's matmul constants, from its matmuls' times."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from simulator.accuracy.calibrate.findings import Point
from simulator.accuracy.fitting.kernels import (
    USUAL_BESIDE,
    FamilyFit,
    Sample,
    fit_formula,
    predict,
)
from simulator.costs.hardware.kernels.matmul import MatmulConstants, input_bits, matmul_family
from simulator.costs.hardware.kernels.pricing import Kernels
from simulator.costs.hardware.step_constants import fitted
from simulator.formats.measurements.records import MatmulTime
from simulator.hardware.gpu import Gpu

# Libraries choose a poor kernel for some shapes, so matmuls scatter more than collectives.
_OUTLIER = 1.6

Timed = tuple[str, MatmulTime]


def beats_peak(time: MatmulTime, gpu: Gpu) -> bool:
    peak = gpu.matmul_flops_per_s(f"f{input_bits(time.work)}")
    return time.work.flops / time.time_us * 1e6 > 1.02 * peak


def calibrate_matmuls(rows: Sequence[Timed], gpu: Gpu) -> tuple[dict[str, Any], list[Point]]:
    """Fitted at the clocks that pricing uses, so that a measured matmul keeps its time."""
    kernels = Kernels(gpu, 1.0, "sustained", {}, fitted())
    by_family = defaultdict(list)
    for row in rows:
        by_family[matmul_family(row[1].work)].append(row)
    constants, points = {}, []
    for family, own in sorted(by_family.items()):
        constants[family], found = _family(family, own, kernels)
        points += found
    return {"matmuls": constants}, points


def _family(
    family: str, rows: list[Timed], kernels: Kernels
) -> tuple[dict[str, float], list[Point]]:
    _, usual, grid = kernels.family(family, MatmulConstants)
    bundled = FamilyFit(usual._asdict(), USUAL_BESIDE, grid)
    samples = [Sample((t.work,), t.time_us, 3 * t.work.m * t.work.k * t.quantises) for _, t in rows]
    # No row tells a kernel's floor from that of the quantising before it.
    fixed = ["floor_us"] if any(time.quantises for _, time in rows) else []

    def fit(chosen: Sequence[Sample]) -> FamilyFit:
        found = fit_formula(family, kernels.chip, chosen, bundled.constants, fixed, grid)
        return found._replace(beside=found.beside or USUAL_BESIDE)

    whole = fit(samples)
    held_out: list[float | None] = [None] * len(samples)
    for parity in (0, 1) if len(samples) > 1 else ():
        half = fit(samples[1 - parity :: 2])
        held_out[parity::2] = predict(family, kernels.chip, half, samples[parity::2])
    before, after = (predict(family, kernels.chip, each, samples) for each in (bundled, whole))
    points = []
    for index, (file, time) in enumerate(rows):
        work, fitted_us = time.work, after[index]
        sides = (work.batch,) * (work.batch > 1) + (work.m, work.n, work.k)
        is_outlier = not 1 / _OUTLIER < time.time_us / fitted_us < _OUTLIER
        place = file, time.line, f"{family} matmul", " × ".join(map(str, sides)), time.time_us
        expected_us = fitted_us if is_outlier else None
        points.append(Point(*place, before[index], fitted_us, held_out[index], expected_us))
    return whole.constants, points
