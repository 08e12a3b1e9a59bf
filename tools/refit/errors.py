"""Writes models/hardware/errors.yaml, the held-out errors that every range is made of.

Each refit writes its own classes there.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import yaml

from simulator.base.files import write_text
from simulator.costs.hardware import stored

PATH = stored.constants_path("errors")
_HEADER = """\
# Written by the refits in tools/refit; docs/ranges.md says which writes each class.
# 80% of measured ÷ predicted lies from `low` to `high`, on rows that were left out of the fit.
# Each of the `groups`, such as a cluster or a program, counts once towards those two.
"""
_TAIL = 0.1

# A group, and one of its rows' measured ÷ predicted.
Ratios = Iterable[tuple[Hashable, float]]


def summary(ratios: Ratios) -> dict[str, Any]:
    ordered = sorted(ratios, key=lambda pair: pair[1])
    sizes = Counter(group for group, _ in ordered)
    values = np.array([ratio for _, ratio in ordered])
    weights = np.array([1 / sizes[group] for group, _ in ordered])
    # A new row falls below the k-th of n with odds of k / (n + 1), so few rows reach further out.
    weights *= weights.sum() / (weights**2).sum()
    places = (np.cumsum(weights) - weights / 2 + 0.5) / (weights.sum() + 1)
    low, high = np.interp([_TAIL, 1 - _TAIL], places, values)
    errors = np.abs(1 / values - 1)
    figures = {"low": low, "high": high, "mean": errors.mean(), "median": np.median(errors)}
    rounded = {key: round(float(value), 4) for key, value in figures.items()}
    return {"rows": len(values), "groups": len(sizes), **rounded}


def write_errors(classes: Mapping[str, Mapping[str, Any]]) -> None:
    """The classes of other refits stay as they are."""
    known = yaml.safe_load(PATH.read_text("utf-8"))["classes"] if PATH.exists() else {}
    data = {"version": 1, "classes": dict(sorted((known | dict(classes)).items()))}
    text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=100)
    write_text(PATH, _HEADER + text)
