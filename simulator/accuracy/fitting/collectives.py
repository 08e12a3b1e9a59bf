"""The collectives' constants, fitted to measured series; and those series as smooth curves."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from simulator.accuracy.fitting.solver import Constants, fit_constants
from simulator.costs.hardware.collectives.performance_model import Case
from simulator.costs.hardware.collectives.tuning import Tuning, fastest

# Below this size all times are alike, so its rows count for less.
_TINY_BYTES = 1024
# Local constants that only rows across nodes can show.
SEEN_ACROSS = ("tree_efficiency", "p2p_nic_efficiency")


class Series(NamedTuple):
    """One source's times of one case."""

    source: str
    case: Case
    points: Sequence[tuple[int, float]]


def group_series(rows: Iterable[tuple[str, Case, int, float]]) -> list[Series]:
    """Repeats of a size give their median."""
    times: dict[tuple[str, Case], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for source, case, size_bytes, time_us in rows:
        times[source, case][size_bytes].append(time_us)
    return [
        Series(*key, [(size, statistics.median(by_size[size])) for size in sorted(by_size)])
        for key, by_size in times.items()
    ]


def merged(data: Mapping[str, Any], flat: Mapping[str, float]) -> dict[str, Any]:
    """`data` with the values at dotted paths, such as local.hopper.start_us, replaced."""
    result = dict(data)
    nested: dict[str, dict[str, float]] = defaultdict(dict)
    for path, value in flat.items():
        head, _, rest = path.partition(".")
        if rest:
            nested[head][rest] = value
        else:
            result[head] = value
    return result | {head: merged(data.get(head, {}), inner) for head, inner in nested.items()}


def fit_paths(
    data: Mapping[str, Any],
    start: Constants,
    series: Sequence[Series],
) -> Constants:
    """The best values of the constants in `start`."""
    rows = Counter[str]()
    for each in series:
        rows[each.source] += len(each.points)
    # A source counts by the root of its rows: its errors are alike, so they add less than apart.
    weights = [
        (0.3 if size < _TINY_BYTES else 1.0) * min(math.sqrt(30 / rows[each.source]), 1.5)
        for each in series
        for size, _ in each.points
    ]
    known: dict[tuple[int, Tuning], list[float]] = {}

    def log_errors(flat: Constants) -> list[float]:
        trial, errors = merged(data, flat), []
        tunings = {key: Tuning.of(trial, *key) for key in machines}
        for index, (_, case, points) in enumerate(series):
            tuning = tunings[case.family, case.transport]
            if (index, tuning) not in known:
                routes = case.routes(tuning)
                known[index, tuning] = [
                    math.log(min([route.time_us(size) for route in routes]) / time_us)
                    for size, time_us in points
                ]
            errors += known[index, tuning]
        return errors

    machines = {(each.case.family, each.case.transport) for each in series}
    stiffness = {path: _stiffness(path) for path in start}
    return fit_constants(start, log_errors, weights, stiffness)


def _stiffness(path: str) -> float:
    """A link's efficiency is known to a few percent beforehand; a transport's latency, hardly."""
    name = path.rpartition(".")[2]
    if name.endswith(("nic_efficiency", "tree_efficiency")) or ".roce." in path:
        return 0.6
    return 0.05 if name == "hop_us" else 0.15


def local_start(data: Mapping[str, Any], family: str) -> Constants:
    constants = Tuning.of(data, family, "").local._asdict()
    return {f"local.{family}.{k}": v for k, v in constants.items() if k not in SEEN_ACROSS}


def with_nic_rate(series: Series, bytes_per_us: float) -> Series:
    span = series.case.span
    if span.at.domains == 1:
        return series
    return series._replace(
        case=series.case._replace(span=span._replace(nic_bytes_per_us=bytes_per_us))
    )


def fit_nic_rate(
    data: Mapping[str, Any], series: Sequence[Series], on_nics: Callable[[Series, float], Series]
) -> float:
    """The bytes in a µs for each GPU that the largest sizes imply."""

    def log_errors(values: Constants) -> list[float]:
        errors = []
        for _, case, points in (on_nics(each, values["rate"]) for each in series):
            tuning = Tuning.of(data, case.family, case.transport)
            routes = case.routes(tuning)
            errors += [math.log(fastest(routes, size)[0] / time) for size, time in points[-3:]]
        return errors

    def mean_error(rate: float) -> float:
        return statistics.fmean(map(abs, log_errors({"rate": rate})))

    # From well below, where the NICs are the limit and the times follow their rate.
    usual = series[0].case.span.nic_bytes_per_us
    found = fit_constants({"rate": usual / 4}, log_errors, stiffness=0.005, rounds=50)["rate"]
    # Where NVLink is the limit, far faster NICs explain a little and mean nothing.
    needed = 0.12 if found > usual else 0.02
    return found if mean_error(usual) - mean_error(found) > needed else usual


def never_falling(times: Sequence[float]) -> list[float]:
    """The nearest series in which a larger message never takes less time.

    Neighbours out of order share their lower median, since what spoils a timing adds to it.
    """
    runs: list[list[float]] = []
    for time_us in times:
        runs.append([time_us])
        while len(runs) > 1 and statistics.median_low(runs[-2]) > statistics.median_low(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    return [statistics.median_low(run) for run in runs for _ in run]


def curve_keys(series: Series) -> dict[str, Any]:
    """The series as a Curve is written in a file."""
    case, (sizes, times) = series.case, zip(*series.points, strict=True)
    span = case.span
    keys: dict[str, Any] = {"collective": str(case.kind), "gpu": case.gpu, "ranks": span.at.ranks}
    if case.backend:
        keys["backend"] = case.backend
    keys |= {"link": span.link, "link_bandwidth": f"{span.link_bytes_per_us / 1e3:g} GB/s"}
    if span.at.domains > 1:
        keys |= {"domains": span.at.domains, "transport": case.transport}
        keys["nic_bandwidth_per_gpu"] = f"{span.nic_bytes_per_us / 1e3:g} GB/s"
    if case.nccl:
        keys["nccl"] = case.nccl.model_dump(exclude_defaults=True)
    times_us = [float(f"{time_us:.6g}") for time_us in never_falling(times)]
    return keys | {"size_bytes": list(sizes), "time_us": times_us}
