"""A cluster's constants and curves, from its collectives' times."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from simulator.accuracy.calibrate.findings import Point
from simulator.accuracy.fitting.collectives import (
    Series,
    curve_keys,
    fit_nic_rate,
    fit_paths,
    group_series,
    local_start,
    merged,
    with_nic_rate,
)
from simulator.accuracy.fitting.setting import Setting, Settings
from simulator.base.errors import InputError
from simulator.base.units import format_bytes
from simulator.costs.hardware.calibration import Calibration
from simulator.costs.hardware.collectives.performance_model import (
    Case,
    PerformanceModel,
    bundled_model,
)
from simulator.costs.hardware.collectives.pricing import case_of
from simulator.costs.hardware.collectives.tuning import Tuning, fastest
from simulator.formats.measurements.records import CollectiveTime

T = TypeVar("T")

_MOST_CASES = 300
_POINTS_TO_FIT, _POINTS_TO_KEEP = 36, 200
# A time this many times above or below what its neighbours suggest is an outlier.
_OUTLIER = 1.4
_ROOTED = "rooted"


class Timed(NamedTuple):
    file: str
    time: CollectiveTime
    setting: Setting

    @property
    def is_across(self) -> bool:
        return self.time.ranks > self.setting.cluster.nvlink_domain


def place(times: Sequence[tuple[str, CollectiveTime]], stated: Mapping[str, Any]) -> list[Timed]:
    """A calibration has one transport: the one stated, or that of most rows across nodes."""
    settings = Settings(stated)
    rows = [Timed(file, time, settings.of(time, file)) for file, time in times]
    transports = Counter(row.setting.cluster.transport for row in rows if row.is_across)
    if len(transports) > 1:
        return place(times, {**stated, "transport": transports.most_common(1)[0][0]})
    return rows


def _key(row: Timed) -> tuple[str, Case]:
    case = case_of(row.setting.work(row.time), row.setting.cluster)
    return _ROOTED if row.time.rooted else "", case


def _thinned(items: Sequence[T], most: int) -> Sequence[T]:
    if len(items) <= most:
        return items
    return [items[round(index * (len(items) - 1) / (most - 1))] for index in range(most)]


def _as_fitted(series: Series, nic_bytes_per_us: float | None) -> Series:
    """On the NICs found. A root has all of its node's to itself, by way of NVLink."""
    span = series.case.span
    rate = nic_bytes_per_us or span.nic_bytes_per_us
    return with_nic_rate(series, rate * (span.per_domain if series.source == _ROOTED else 1))


def _fit(series: Sequence[Series], knows_nics: bool) -> dict[str, Any]:
    """The keys of a Calibration, but for its GPU."""
    bundled = bundled_model().constants
    thin = [each._replace(points=_thinned(each.points, _POINTS_TO_FIT)) for each in series]
    inside = [each for each in thin if each.case.span.at.domains == 1]
    across = [each for each in thin if each.case.span.at.domains > 1]
    found: dict[str, float] = {}
    for family in sorted({each.case.family for each in inside}):
        own = [each for each in inside if each.case.family == family]
        found |= _changed(bundled, local_start(bundled, family), own)
    keys: dict[str, Any] = {}
    rate = None
    if across:
        data, transport = merged(bundled, found), across[0].case.transport
        if not knows_nics:
            rate = fit_nic_rate(data, across, _as_fitted)
            keys["nic_bandwidth_per_gpu"] = f"{rate / 1e3:g} GB/s"
        network = Tuning.of(data, "", transport).network._asdict()
        start = {f"transports.{transport}.{name}": value for name, value in network.items()}
        changed = _changed(data, start, [_as_fitted(each, rate) for each in across])
        keys["transport"] = transport
        keys["network"] = {path.rpartition(".")[2]: value for path, value in changed.items()}
    kept = [s._replace(points=_thinned(s.points, _POINTS_TO_KEEP)) for s in series if not s.source]
    return keys | merged({}, found) | {"curves": [curve_keys(_as_fitted(s, rate)) for s in kept]}


def _changed(
    data: Mapping[str, Any], start: dict[str, float], series: Sequence[Series]
) -> dict[str, float]:
    fitted = fit_paths(data, start, series)
    return {path: value for path, value in fitted.items() if abs(value / start[path] - 1) > 0.002}


class _Fit(NamedTuple):
    nccl: PerformanceModel
    nic_bytes_per_us: float | None = None

    @classmethod
    def of(cls, keys: Mapping[str, Any], row: Timed) -> "_Fit":
        calibration = Calibration.model_validate({"gpu": row.setting.cluster.gpu, **keys})
        return cls(calibration.performance_model, (calibration.nic_bytes_per_s or 0) / 1e6)

    def times(self, series: Series, by_formula: bool = False) -> list[float]:
        timer = self.nccl.timer(_as_fitted(series, self.nic_bytes_per_us).case)
        if by_formula or series.source == _ROOTED:
            return [fastest(timer.routes, size)[0] for size, _ in series.points]
        return [timer.time(size)[0] for size, _ in series.points]


def calibrate_collectives(rows: Sequence[Timed]) -> tuple[dict[str, Any], list[Point]]:
    keys_of = {id(row.setting): _key(row) for row in {id(r.setting): r for r in rows}.values()}
    series = group_series(
        (*keys_of[id(row.setting)], row.time.size_bytes, row.time.time_us or 0.0) for row in rows
    )
    if len(series) > _MOST_CASES:
        problem = (
            f"{len(series):,} pairs of collective and group are over the limit of {_MOST_CASES}."
        )
        raise InputError(f"{problem} Is the column of ranks the right one?", rows[0].file)
    knows_nics = not any(
        row.is_across and any(what.startswith("nic_gbps") for what in row.setting.assumed)
        for row in rows
    )
    keys = _fit(series, knows_nics)
    fit, bundled = _Fit.of(keys, rows[0]), _Fit(bundled_model())
    folds = [
        _Fit.of(_fit([_without(each, parity) for each in series], knows_nics), rows[0])
        for parity in (0, 1)
    ]
    figures = {}
    for each in series:
        columns = bundled.times(each), fit.times(each), _expected(each, fit.times(each, True))
        held_out = [fold.times(each) for fold in folds]
        for index, (size, _) in enumerate(each.points):
            is_end = index in (0, len(each.points) - 1)
            before, after, expected = (column[index] for column in columns)
            without = None if is_end else held_out[index % 2][index]
            figures[each.source, each.case, size] = before, after, without, expected
    return keys, [
        _point(row, *figures[*keys_of[id(row.setting)], row.time.size_bytes]) for row in rows
    ]


def _without(series: Series, parity: int) -> Series:
    last = len(series.points) - 1
    kept = [p for index, p in enumerate(series.points) if index % 2 != parity or index in (0, last)]
    return series._replace(points=kept)


def _expected(series: Series, modelled: Sequence[float]) -> list[float]:
    """The formula's time for each size, scaled as the five sizes around it are at the median."""
    ratios = [time / model for (_, time), model in zip(series.points, modelled, strict=True)]
    starts = (min(max(index - 2, 0), max(len(ratios) - 5, 0)) for index in range(len(ratios)))
    return [
        model * statistics.median(ratios[start : start + 5])
        for model, start in zip(modelled, starts, strict=True)
    ]


def _point(
    row: Timed, before: float, after: float, without: float | None, expected: float
) -> Point:
    time, cluster = row.time, row.setting.cluster
    kind = (
        "scatter or gather" if time.rooted else "send-recv" if time.kind.is_pairwise else time.kind
    )
    name = f"{time.backend} {kind}, {cluster.nodes} × {cluster.gpus_per_node}".strip()
    measured = time.time_us or 0.0
    is_outlier = not 1 / _OUTLIER < measured / expected < _OUTLIER
    place = row.file, time.line, name, format_bytes(time.size_bytes)
    return Point(*place, measured, before, after, without, expected if is_outlier else None)
