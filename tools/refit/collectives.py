"""The collectives' constants and curves, and their error on series left out of the fit."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from simulator.accuracy.fitting.collectives import Series, curve_keys, group_series, merged
from simulator.accuracy.fitting.setting import Setting, Settings
from simulator.costs.hardware.collectives.curves import Curve
from simulator.costs.hardware.collectives.custom import DEEPEP_SMS
from simulator.costs.hardware.collectives.performance_model import Case, PerformanceModel
from simulator.costs.hardware.collectives.pricing import case_of
from simulator.costs.hardware.collectives.tuning import FAMILIES
from simulator.formats.measurements.collective_table import read_collective_rows
from simulator.formats.measurements.reader import read_measurements
from simulator.formats.measurements.records import Answers, CollectiveTime
from simulator.formats.tables import read_table
from simulator.graph import CollectiveKind
from tools.refit.collectives_model import fit_deepep, fit_local, fit_network

L40S_SOURCE = "aiconfigurator-trtllm-l40s"
DEEPEP_SOURCE = "aiconfigurator-deepep"
# Clusters on these differ too much for one's curve to stand for another's. Each of the other
# transports belongs to a few types of machine.
_OPEN_TRANSPORTS = ("infiniband", "roce")

Placed = list[tuple[CollectiveTime, Setting]]


def read_placed(data: Path) -> Placed:
    """The rows of collectives.csv, then L40S's all-reduces, then DeepEP's."""
    times = read_collective_rows(read_table(data / "measured/collectives.csv"))
    l40s = read_measurements(data / "seeds/l40s_all_reduce.csv", Answers()).collectives
    times += [time._replace(source=L40S_SOURCE) for time in l40s]
    times += _deepep(data / "measured/kernels/deepep.csv.gz")
    settings = Settings({})
    return [(time, settings.of(time, data)) for time in times]


def _deepep(path: Path) -> list[CollectiveTime]:
    """Of its two modes the faster, which is the one that a server would run."""
    fastest: dict[tuple[int, int, int], CollectiveTime] = {}
    for row in read_table(path).rows:
        if row.optional_integer("sms") not in (None, DEEPEP_SMS):
            continue
        nodes = row.integer("nodes")
        elements = row.integer("tokens") * row.integer("top_k") * row.integer("hidden")
        for width, column in ((1, "dispatch_us"), (2, "combine_us")):
            kind, time_us = CollectiveKind.ALL_TO_ALL, row.positive(column)
            time = CollectiveTime(row.line, kind, width * elements, time_us, 8 * nodes, nodes)
            known = fastest.get((nodes, elements, width))
            if known is None or time_us < (known.time_us or 0):
                named = time._replace(gpu=row.text("gpu"), backend="deepep", source=DEEPEP_SOURCE)
                fastest[nodes, elements, width] = named
    return list(fastest.values())


def case_for(time: CollectiveTime, setting: Setting) -> Case:
    return case_of(setting.work(time), setting.cluster)


def series_of(placed: Placed) -> list[Series]:
    return group_series(
        (time.source, case_for(time, setting), time.size_bytes, time.time_us or 0.0)
        for time, setting in placed
    )


def bundled_curves(series: Sequence[Series], family: str) -> list[dict[str, Any]]:
    return [
        curve_keys(each)
        for each in series
        if each.case.family == family
        and each.case.backend != "deepep"
        and (each.case.span.at.domains == 1 or each.case.transport not in _OPEN_TRANSPORTS)
    ]


class Fitter:
    """It remembers each stage's result, as most folds leave most stages' rows alone."""

    def __init__(self) -> None:
        self._local: dict[Hashable, dict[str, float]] = {}

    def constants(self, series: Sequence[Series]) -> dict[str, Any]:
        data: dict[str, Any] = {}
        for family in FAMILIES:
            inside = [s for s in series if s.case.family == family and s.case.span.at.domains == 1]
            key = family, *((each.source, each.case, len(each.points)) for each in inside)
            if key not in self._local:
                self._local[key] = fit_local(inside, family)
            data = merged(data, self._local[key])
        return merged(data, fit_network(data, series) | fit_deepep(series))

    def performance_model(self, series: Sequence[Series]) -> PerformanceModel:
        def curves_of(family: str) -> list[Curve]:
            return list(map(Curve.model_validate, bundled_curves(series, family)))

        return PerformanceModel(self.constants(series), cache(curves_of))

    def held_out(
        self, placed: Placed, fold_of: Callable[[CollectiveTime], Hashable]
    ) -> Iterator[tuple[int, float]]:
        """Each row's position and its time as predicted without its fold. None is no fold."""
        folds = [fold_of(time) for time, _ in placed]
        for fold in dict.fromkeys(each for each in folds if each is not None):
            kept = [row for row, its in zip(placed, folds, strict=True) if its != fold]
            nccl = self.performance_model(series_of(kept))
            for index, (time, setting) in enumerate(placed):
                if folds[index] == fold:
                    yield index, nccl.timer(case_for(time, setting)).time(time.size_bytes)[0]
