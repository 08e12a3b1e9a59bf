"""BERT's measured forward passes, eager and fused, beside `mode: encode`.

Each batch size is predicted with the constants that were fitted without it.
"""

import os
import re
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simulator.accuracy.validation.result import Check, Validation
from simulator.base.bundled import bundled_path
from simulator.base.documents import Document
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike
from simulator.base.spec import parse_spec
from simulator.costs.hardware import Hardware
from simulator.costs.hardware.software.inference import Pytorch, constants, overhead
from simulator.costs.hardware.software.overhead import InSoftware
from simulator.formats.bettertransformer import EncoderTable, EncoderTime, read_encoder_table
from simulator.hardware.cluster import Cluster, names_gpu, with_gpu_named
from simulator.hardware.gpu import Gpu
from simulator.reports.tables import Table, percent
from simulator.scenario.overrides import Overrides, apply_overrides
from simulator.serving.steps import run_as_given
from simulator.workloads.inference.modes import Encode

BUNDLED = "models/serving/bettertransformer.csv"
_UNITS_US = {"s": 1e6, "ms": 1e3, "us": 1.0}
# The benchmark draws each length from a normal of this deviation, in tokens.
_DEVIATION = 10
_USUAL_MODEL, _USUAL_GPU = "bert-base", "t4"
_TRUTH = Hardware(clocks="sustained")


class Trial(NamedTuple):
    """One row of a table, with its times in `unit`."""

    row: EncoderTime
    unit: str
    cluster: Cluster
    eager: Encode
    fused: Encode

    def predicted(self, pytorch: Pytorch) -> tuple[float, float]:
        def time(workload: Encode) -> float:
            graph = workload.build(self.cluster).graph
            truth = InSoftware(_TRUTH, partial(overhead, graph.software, pytorch))
            return run_as_given(graph, self.cluster, truth).step_time_us / _UNITS_US[self.unit]

        return time(self.eager), time(self.fused)


def validate_bettertransformer(
    paths: PathLike | Sequence[PathLike] | None = None, overrides: Overrides | None = None
) -> Validation:
    """`overrides` may give `cluster.gpu` and `workload.model`, which the script does not print."""
    paths = paths or bundled_path(BUNDLED)
    files = [paths] if isinstance(paths, str | os.PathLike) else paths
    trials, warnings = read_trials(files, overrides)
    units = {trial.unit for trial in trials}
    unit = units.pop() if len(units) == 1 else "ms"
    checks: list[Check] = []
    errors: dict[str, tuple[list[float], list[float]]] = {}
    for trial in trials:
        row, gpu, scale = trial.row, trial.cluster.gpu.name, _UNITS_US[trial.unit] / _UNITS_US[unit]
        eager, fused = trial.predicted(_held_out(row.batch_size))
        name = f"{gpu} batch {row.batch_size} length {row.seq_len} padding {row.padding:g}"
        speedup = {"predicted_speedup": eager / fused, "measured_speedup": row.eager / row.fused}
        pair = (
            Check(f"{name} eager", eager * scale, row.eager * scale, gpu),
            Check(f"{name} fused", fused * scale, row.fused * scale, gpu, speedup),
        )
        checks += pair
        times, speedups = errors.setdefault(gpu, ([], []))
        times += (abs(check.error or 0.0) for check in pair)
        speedups.append(abs(eager / fused / (row.eager / row.fused) - 1))
    summary = {
        gpu: {
            f"{what}_{name}_error": measure(values)
            for what, values in zip(("time", "speedup"), pair, strict=True)
            for name, measure in (("median", statistics.median), ("worst", max))
        }
        for gpu, pair in errors.items()
    }
    table = Table(
        "Absolute error, with each batch size left out of the fit",
        ("GPU", "time: median", "worst", "speed-up: median", "worst"),
        [(gpu, *map(percent, each.values())) for gpu, each in summary.items()],
    )
    title = "BetterTransformer: one forward pass"
    return Validation(title, unit, checks, warnings, {"by_gpu": summary}, [table])


def _held_out(batch_size: int) -> Pytorch:
    fitted = constants()["pytorch"]
    fitted = fitted["without"].get(batch_size, fitted)
    return Pytorch(fitted["eager_op_us"], fitted["fused_op_us"])


def read_trials(
    paths: Sequence[PathLike], overrides: Overrides | None = None
) -> tuple[list[Trial], list[str]]:
    """The rows of some tables, and what had to be assumed of them."""
    given = apply_overrides({"cluster": {}, "workload": {}}, overrides or {})
    for key in given.keys() - {"cluster", "workload"}:
        raise InputError(unknown("key", key, ("cluster", "workload")))
    trials: list[Trial] = []
    warnings: list[str] = []
    for path in paths:
        table = read_encoder_table(path)
        usual, notes = _usual(table, Path(path), given)
        warnings += [*notes, *(f"{Path(path).name}: {note}" for note in table.notes)]
        for row in table.rows:
            try:
                trials.append(_trial(row, usual, given))
            except InputError as error:
                raise InputError(error.problem, path, row.line, error.key) from None
    return trials, warnings


def _usual(
    table: EncoderTable, path: Path, given: dict[str, Any]
) -> tuple[dict[str, str], list[str]]:
    """What holds for rows that do not name their GPU, model and unit."""
    # No forward pass takes under a millisecond, and no table's quickest takes over a second.
    quickest = min(row.eager for row in table.rows)
    unit = "s" if quickest < 1 else "ms" if quickest < 1000 else "us"
    gpu, notes = _named_gpu(table.title) or _named_gpu(path.stem), []
    if not all(row.unit for row in table.rows):
        notes.append(f"{path.name} has no `unit` column; by their size, its times are in {unit}.")
    if not (gpu or names_gpu(given["cluster"].get("gpu")) or all(row.gpu for row in table.rows)):
        notes.append(
            f"{path.name} names no GPU, so it is taken as a {_USUAL_GPU}, as in Optimum's own "
            "tables. Add a `gpu` column, or --set cluster.gpu=NAME."
        )
    is_named = re.search(r"\bbert.base", table.title, re.IGNORECASE) or "model" in given["workload"]
    if not (is_named or all(row.model for row in table.rows)):
        notes.append(
            f"The model of {path.name} is taken as {_USUAL_MODEL}. Add a `model` column, or "
            "--set workload.model=NAME."
        )
    return {"gpu": gpu or _USUAL_GPU, "model": _USUAL_MODEL, "unit": unit}, notes


def _named_gpu(text: str) -> str | None:
    """The first run of words that is a GPU's name, the longest first: "A100 SXM 40", "A100"."""
    words = re.findall(r"[a-z0-9]+", text.lower())[:200]
    for start, word in enumerate(words):
        for count in (3, 2, 1) if re.fullmatch(r"[a-z]{1,2}\d{1,3}s?", word) else ():
            try:
                return Gpu.model_validate("-".join(words[start : start + count])).name
            except ValueError:
                continue
    return None


def _trial(row: EncoderTime, usual: dict[str, str], given: dict[str, Any]) -> Trial:
    unit = row.unit.lower().replace("µ", "u") or usual["unit"]
    if unit not in _UNITS_US:
        raise InputError(unknown("unit", row.unit, _UNITS_US), key=("unit",))
    gpu = with_gpu_named(given["cluster"].get("gpu"), row.gpu or usual["gpu"])
    cluster = Cluster(**given["cluster"] | {"gpu": gpu, "gpus_per_node": 1})
    keys = {
        "model": (row.model or usual["model"]).removesuffix("-uncased").removesuffix("-cased"),
        "seq_len": row.seq_len,
        "micro_batch": row.batch_size,
        "padding": row.padding,
        "length_spread": min(_DEVIATION / (row.seq_len * (1 - row.padding)), 4),
    } | given["workload"]
    eager, fused = (parse_spec(Encode, Document(keys | {"fused": on})) for on in (False, True))
    return Trial(row, unit, cluster, eager, fused)
