"""How a calibration's fit went, row by row."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple


class Point(NamedTuple):
    """One measurement, beside three predictions of it."""

    file: str
    line: int
    # The curve or the family of matmuls that it belongs to, and its own size or shape.
    series: str
    size: str
    measured_us: float
    bundled_us: float
    fitted_us: float
    # By a fit without it. None for a curve's ends, which every fit keeps.
    held_out_us: float | None
    # What its neighbours suggest, if it is far from that.
    expected_us: float | None = None


def errors(points: Sequence[Point]) -> dict[str, Any]:
    """The median of |predicted ÷ measured − 1| for each of the three."""

    def median(field: str) -> float | None:
        pairs = [(getattr(point, field), point.measured_us) for point in points]
        each = [abs(predicted / measured - 1) for predicted, measured in pairs if predicted]
        return statistics.median(each) if each else None

    return {
        "bundled_error": median("bundled_us"),
        "fit_error": median("fitted_us"),
        "held_out_error": median("held_out_us"),
    }
