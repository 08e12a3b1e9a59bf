"""The constants of one family of kernels on one GPU, fitted to measured times."""

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from simulator.accuracy.fitting.solver import Constants, fit_constants
from simulator.costs.hardware.kernels.attention import (
    AttentionConstants,
    DecodeConstants,
    time_attention,
    time_decode,
)
from simulator.costs.hardware.kernels.chip import Chip
from simulator.costs.hardware.kernels.grid import Grid
from simulator.costs.hardware.kernels.matmul import MatmulConstants, time_matmul
from simulator.costs.hardware.kernels.pricing import grid_point
from simulator.graph import Attention, Matmul

# Where a fit starts on the pass beside a kernel.
USUAL_BESIDE = {"floor_us": 5.0, "passes": 1.5}
_MOST_ROWS = 700


class Sample(NamedTuple):
    """A measured time of some kernels of one family, and perhaps of others beside them."""

    works: tuple[Matmul | Attention, ...]
    time_us: float
    # The bytes of a pass that the time includes and the ops do not: quantising, RoPE, routing.
    beside_bytes: float = 0.0


class FamilyFit(NamedTuple):
    constants: Constants
    # What the passes beside the kernels took. It explains the rows, and prices nothing.
    beside: Constants
    grid: Grid | None = None


def constants_type(family: str) -> Any:
    if family.startswith(("prefill", "cudnn", "flash")):
        return AttentionConstants
    return DecodeConstants if family.startswith("decode") else MatmulConstants


def formula(family: str, chip: Chip, constants: Constants) -> Callable[[Any], float]:
    c = constants_type(family)(**constants)
    if isinstance(c, DecodeConstants):
        return lambda work: time_decode(work, chip, c).time_us
    if isinstance(c, AttentionConstants):
        return lambda work: time_attention(work, chip, c, family.startswith("flash")).time_us
    return lambda work: time_matmul(work, chip, c).time_us


def beside_us(sample: Sample, chip: Chip, beside: Constants) -> float:
    if not sample.beside_bytes:
        return 0.0
    return beside["floor_us"] + beside["passes"] * sample.beside_bytes / chip.bytes_per_us


def predict(family: str, chip: Chip, fit: FamilyFit, samples: Sequence[Sample]) -> list[float]:
    time_us, grid = formula(family, chip, fit.constants), fit.grid
    return [
        sum([time_us(w) * (grid.factor(grid_point(w)) if grid else 1) for w in sample.works])
        + beside_us(sample, chip, fit.beside)
        for sample in samples
    ]


def fit_formula(
    family: str,
    chip: Chip,
    samples: Sequence[Sample],
    start: Constants,
    fixed: Sequence[str],
    grid: Grid | None = None,
) -> FamilyFit:
    """`start` has every constant, and those named in `fixed` keep their values."""
    chosen = random.Random(0).sample(list(samples), min(len(samples), _MOST_ROWS))
    free = {name: value for name, value in start.items() if name not in fixed}
    if any(sample.beside_bytes for sample in chosen):
        free |= {f"beside.{name}": value for name, value in USUAL_BESIDE.items()}

    def unpack(values: Constants) -> FamilyFit:
        own = {name: values.get(name, value) for name, value in start.items()}
        beside = {name.partition(".")[2]: value for name, value in values.items() if "." in name}
        return FamilyFit(own, beside, grid)

    def log_errors(values: Constants) -> list[float]:
        times = predict(family, chip, unpack(values), chosen)
        return [math.log(time / sample.time_us) for time, sample in zip(times, chosen, strict=True)]

    return unpack(fit_constants(free, log_errors, stiffness=0.1))
