"""Least squares for positive constants, which outliers cannot drag far."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from scipy.optimize import least_squares

Constants = dict[str, float]

# Errors beyond about this share count less and less.
_OUTLIER = 0.06
_AT_MOST_ONE = ("efficiency", "share", "loss")


def fit_constants(
    start: Mapping[str, float],
    log_errors: Callable[[Constants], Sequence[float]],
    weights: Sequence[float] | None = None,
    stiffness: float | Mapping[str, float] = 0.05,
    rounds: int = 25,
) -> Constants:
    """The constants that minimise ln(predicted ÷ measured) under a soft L1 loss.

    Each is tied to its start, so one that the rows say nothing of stays there: moving it by a
    factor e costs as much as one row that is off by its stiffness.
    """
    names = list(start)
    if not names:
        return {}
    upper = np.array([0.0 if name.endswith(_AT_MOST_ONE) else np.inf for name in names])
    lower = np.array([0.0 if name.endswith("overlap") else -np.inf for name in names])
    origin = np.clip(np.log([start[name] for name in names]), lower + 1e-3, upper - 1e-3)
    ties = np.array(
        [stiffness if isinstance(stiffness, float | int) else stiffness[n] for n in names]
    )
    scale = 1.0 if weights is None else np.sqrt(weights)

    def constants(steps: np.ndarray) -> Constants:
        return dict(zip(names, np.exp(origin + steps - 1).tolist(), strict=True))

    def residuals(steps: np.ndarray) -> np.ndarray:
        errors = np.array(log_errors(constants(steps)))
        softened = errors * np.sqrt(2 / (1 + np.hypot(1, errors / _OUTLIER)))
        return np.concatenate([softened * scale, ties * (steps - 1)])

    # Steps count from 1, since the solver sizes its first move and its differences by them.
    result = least_squares(
        residuals,
        np.ones(len(names)),
        bounds=(np.maximum(lower - origin, -7) + 1, np.minimum(upper - origin, 7) + 1),
        jac=lambda steps: _jacobian(residuals, steps),
        max_nfev=rounds,
        ftol=1e-3,
    )
    return {name: float(f"{value:.4g}") for name, value in constants(result.x).items()}


def _jacobian(residuals: Callable[[np.ndarray], np.ndarray], at: np.ndarray) -> np.ndarray:
    here, step = residuals(at), 1e-3
    return np.array([(residuals(at + step * unit) - here) / step for unit in np.eye(len(at))]).T
