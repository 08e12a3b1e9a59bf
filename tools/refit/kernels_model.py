"""A family of kernels: its constants, and then a table of what they miss."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from simulator.accuracy.fitting.kernels import (
    FamilyFit,
    Sample,
    beside_us,
    fit_formula,
    formula,
)
from simulator.accuracy.fitting.solver import Constants
from simulator.costs.hardware.kernels.chip import Chip
from simulator.costs.hardware.kernels.grid import Axes, Grid, corners
from simulator.costs.hardware.kernels.pricing import grid_point
from simulator.graph import Matmul

# A table needs rows all over its axes.
_FEWEST_ROWS_FOR_GRID = 1500
_MATMUL_AXES = ((0, 4, 6, 7, 8, 9, 11, 13, 15), (7, 9, 11, 12, 13, 16), (7, 9, 11, 12, 13, 16))
_PREFILL_AXES = ((0, 3, 5, 7, 10, 14), (4, 6, 7, 8, 10, 12, 14, 17), (6, 7, 8))
_DECODE_AXES = ((0, 3, 5, 6, 7, 8, 10, 14), (1, 6, 7, 8, 9, 11, 13, 17), (0, 1, 3, 5), (6, 7, 8))


def fit_family(
    family: str, chip: Chip, samples: Sequence[Sample], start: Constants, fixed: Sequence[str] = ()
) -> FamilyFit:
    fit = fit_formula(family, chip, samples, start, fixed)
    if len(samples) < _FEWEST_ROWS_FOR_GRID or len(samples[0].works) > 1:
        return fit
    return fit._replace(grid=_fit_grid(family, chip, fit, samples))


def _fit_grid(family: str, chip: Chip, fit: FamilyFit, samples: Sequence[Sample]) -> Grid:
    """Reweighted least squares, with each knot tied to its neighbours and, weakly, to zero."""
    is_matmul = isinstance(samples[0].works[0], Matmul)
    axes = _MATMUL_AXES if is_matmul else _DECODE_AXES if "decode" in family else _PREFILL_AXES
    time_us = formula(family, chip, fit.constants)
    own = np.array([time_us(sample.works[0]) for sample in samples])
    beside = np.array([beside_us(sample, chip, fit.beside) for sample in samples])
    measured = np.array([sample.time_us for sample in samples])
    rows, knots, shares = zip(
        *(
            (row, knot, share)
            for row, sample in enumerate(samples)
            for knot, share in corners(axes, grid_point(sample.works[0]))
        ),
        strict=True,
    )
    shape = len(samples), math.prod(map(len, axes))
    spread = sparse.csr_matrix((shares, (rows, knots)), shape)
    ties = 0.3 * _roughness(axes) + 0.05 * sparse.identity(shape[1])
    logs = np.zeros(shape[1])
    for _ in range(6):
        kernel = own * np.exp(spread @ logs)
        errors = np.log((kernel + beside) / measured)
        slopes = sparse.diags(kernel / (kernel + beside)) @ spread
        weighted = slopes.T @ sparse.diags(1 / np.hypot(1, errors / 0.04))
        logs -= spsolve((weighted @ slopes + ties).tocsc(), weighted @ errors + ties @ logs)
    return Grid(axes, np.round(100 * logs).astype(int).tolist())


def _roughness(axes: Axes) -> Any:
    """The quadratic form that sums the squared steps between neighbouring knots."""
    sizes = list(map(len, axes))
    total = sparse.csr_matrix((math.prod(sizes),) * 2)
    for axis, size in enumerate(sizes):
        steps = sparse.csr_matrix(np.diff(np.eye(size), axis=0))
        before, after = (sparse.identity(math.prod(s)) for s in (sizes[:axis], sizes[axis + 1 :]))
        total += sparse.kron(sparse.kron(before, steps.T @ steps), after)
    return total
