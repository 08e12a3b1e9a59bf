"""Every row of a table of collective times, beside a cost model's prediction.

id                                   predicted, µs   measured    error
nebius h100-sxm all-reduce 2x8 1 GiB         4,498      4,511    -0.3%
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from simulator.accuracy.fitting.setting import Setting, Settings
from simulator.accuracy.validation.result import Check, Validation
from simulator.base.bundled import bundled_path
from simulator.base.errors import InputError
from simulator.base.files import PathLike, read_bytes, read_text
from simulator.base.units import format_bytes
from simulator.costs.prices import price_graph
from simulator.costs.registry import CostModelLike, load_cost_model
from simulator.formats.measurements import parquet
from simulator.formats.measurements.collective_table import (
    COLUMNS,
    is_collective_table,
    read_collective_rows,
)
from simulator.formats.measurements.plain_table import is_header
from simulator.formats.measurements.reader import read_measurements
from simulator.formats.measurements.records import Answers, CollectiveTime
from simulator.formats.tables import has_header, parse_table
from simulator.graph.builder import GraphBuilder
from simulator.scenario.ranges import SMALL_BYTES

PUBLISHED = "models/tables/collectives_published.csv.gz"


def size_class(size_bytes: int) -> str:
    return "above 2 MiB" if size_bytes > SMALL_BYTES else "up to 2 MiB"


def validate_collectives(
    path: PathLike | None = None,
    cost_model: CostModelLike = "hardware",
    cluster: Mapping[str, Any] | None = None,
) -> Validation:
    """A file like collectives.csv, or any that `calibrate` reads.

    `cluster` holds keys that outweigh its cells.
    """
    is_published = path is None
    path = path or bundled_path(PUBLISHED)
    times, notes = _read(path)
    settings = Settings(cluster or {})
    placed = [(time, settings.of(time, path)) for time in times]
    predicted, guessed = predict_collectives(placed, cost_model)
    checks = [
        Check(
            time.id or _label(time, setting),
            time_us,
            time.time_us,
            size_class(time.size_bytes),
            {"line": time.line, "defaults": list(setting.assumed)},
        )
        for (time, setting), time_us in zip(placed, predicted, strict=True)
    ]
    assumed = Counter(default for _, setting in placed for default in setting.assumed)
    warnings = notes + [f"{n:,} row(s) took the default {what}." for what, n in assumed.items()]
    if is_published and cost_model == "hardware":
        fitted = "`hardware` was fitted to these rows. docs/accuracy.md has held-out errors."
        warnings.insert(0, fitted)
    if guessed:
        warnings.append(f"{guessed:,} prediction(s) rest on a guess.")
    return Validation(f"Collectives of {Path(path).name}", "us", checks, warnings)


def _read(path: PathLike) -> tuple[list[CollectiveTime], list[str]]:
    """Only in our own format may a row lack its time, and ask for a prediction alone."""
    text = "" if read_bytes(path).startswith(parquet.MAGIC) else read_text(path)
    if has_header(text, is_collective_table):
        table = parse_table(text, path, COLUMNS)
        if table.find("time_us") or not is_header(table.columns):
            return read_collective_rows(table), table.unread_notes()
    found = read_measurements(path, Answers())
    times = [each for each in found.collectives if not each.rooted]
    if not times:
        raise InputError("it times no collective that lhsim prices. Give another file.", path)
    return times, found.notes


def predict_collectives(
    placed: Sequence[tuple[CollectiveTime, Setting]], cost_model: CostModelLike
) -> tuple[list[float], int]:
    """Each one's time, and how many of those are guesses."""
    model = load_cost_model(cost_model)
    by_setting = defaultdict(list)
    for index, (_, setting) in enumerate(placed):
        by_setting[id(setting)].append(index)
    predicted, guessed = [0.0] * len(placed), 0
    for indices in by_setting.values():
        setting = placed[indices[0]][1]
        builder = GraphBuilder("collectives", setting.cluster.devices)
        for index in indices:
            start = builder.start(f"start.{index}", setting.work(placed[index][0]))
            builder.done(f"done.{index}", start)
        graph = builder.build()
        costs = price_graph(graph, setting.cluster, model).costs[graph.entry.name]
        starts = [cost for op, cost in zip(graph.entry.ops, costs, strict=True) if op.does_work]
        for index, cost in zip(indices, starts, strict=True):
            predicted[index], guessed = cost.time_us, guessed + cost.guessed
    return predicted, guessed


def _label(time: CollectiveTime, setting: Setting) -> str:
    cluster = setting.cluster
    layout = f"{cluster.nodes}x{cluster.gpus_per_node}"
    parts = time.source, cluster.gpu.name, time.kind, layout, format_bytes(time.size_bytes)
    return " ".join(filter(None, parts))
