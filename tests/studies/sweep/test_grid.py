import numpy as np
import pytest

from simulator.base.errors import InputError
from simulator.studies.sweep.grid import as_vary, point_at, positions, read_grid


def points(vary, pinned=None):
    axes = read_grid(vary, pinned or {})
    return [point_at(axes, position) for position in positions(axes)]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        ({"from": 0, "to": 0.3, "step": 0.1}, [0, 0.1, 0.2, 0.3]),
        ({"from": 1, "to": 10, "step": 4}, [1, 5, 9]),
        ({"from": 8, "to": 1, "factor": 2}, [8, 4, 2, 1]),
        ({"from": 3, "to": 1, "step": -1}, [3, 2, 1]),
        ({"from": "1e-3", "to": 1, "points": 4, "scale": "log"}, [0.001, 0.01, 0.1, 1]),
        ({"from": 5, "to": 9, "points": 1}, [5]),
        ({"from": "256 MiB", "to": "1 GiB", "factor": 2}, ["256 MiB", "512 MiB", "1024 MiB"]),
        ({"from": "200 Gb/s", "to": "50 GB/s", "points": 3}, [f"{n}00 Gb/s" for n in (2, 3, 4)]),
        ({"from": 0, "to": "1 ms", "step": "500 us"}, ["0 ms", "0.5 ms", "1 ms"]),
        (np.array([1.5, 2]), [1.5, 2]),
        (range(2, 7, 2), [2, 4, 6]),
        ("one", ["one"]),
    ],
)
def test_ranges_include_both_ends_and_keep_their_unit(written, values):
    assert points({"a": written}) == [{"a": value} for value in values]


def test_lists_multiply_zips_do_not_and_the_last_axis_changes_fastest():
    vary = {"a": {"b": [1, 2]}, "zip": {"c": [3, 4], "d": [5, 6]}, "variants": {"x": {"e": 7}}}
    assert points(vary) == [
        {"a.b": b, "c": c, "d": d, "e": 7} for b in (1, 2) for c, d in ((3, 5), (4, 6))
    ]
    assert points(as_vary(read_grid(vary, {}))) == points(vary)


def test_a_key_that_is_set_by_hand_is_not_varied():
    vary = {"a": [1, 2], "zip": {"b": [1, 2], "c": [3, 4]}, "variants": {"x": {"d": 1}}}
    assert points(vary, {"a": 9, "b": 8, "d": 7}) == [{"a": 9, "b": 8, "c": c} for c in (3, 4)]


def test_an_axis_of_quantities_has_numbers_in_one_unit():
    sizes, names = read_grid({"a": ["400 Gb/s", "100 GB/s"], "b": ["8x7b", "1"]}, {})
    assert (sizes.numbers, sizes.unit, names.numbers) == ((400, 800), "Gb/s", None)


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({}, "vary: there is nothing to sweep"),
        ({"a": []}, "vary.a: list at least one value"),
        ({"a": {"from": 1, "to": 2}}, "vary.a: a range takes"),
        ({"a": {"from": 1, "to": 2, "stpe": 1}}, 'Did you mean "step"'),
        ({"a": {"from": 1, "to": 2, "step": 0}}, "vary.a.step: this never gets"),
        ({"a": {"from": 1, "to": 2, "factor": 1}}, "vary.a.factor: this never gets"),
        ({"a": {"from": 0, "to": 2, "factor": 2}}, "above zero"),
        ({"a": {"from": "1 ms", "to": "2 GiB", "points": 2}}, "vary.a.to: a number with a unit"),
        ({"a": {"from": 1, "to": float("inf"), "step": 1}}, "vary.a.to: a number"),
        ({"zip": {"a": [1], "b": [1, 2]}}, "a has 1, b has 2"),
        ({"zip": [1]}, "vary.zip.0: dotted keys"),
        ({"variants": ["x"]}, "vary.variants: names are needed"),
        ({"a": [1], "variants": {"x": {"a": 2}}}, "a is varied twice"),
        ({"a..b": [1]}, "cannot be varied"),
        ({"a": list(range(400)), "b": list(range(300))}, r"120,000 points \(400 × 300\)"),
        ({"a": {"from": 1, "to": 1e20, "step": 1}}, "over the limit of 100,000"),
        ({"a": range(10**30)}, "over the limit of 100,000"),
    ],
)
def test_a_bad_grid_is_refused_with_its_key(vary, message):
    with pytest.raises(InputError, match=message):
        read_grid(vary, {})
