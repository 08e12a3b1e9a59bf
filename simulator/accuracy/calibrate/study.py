"""Read the files, settle which GPU they time, and fit."""

import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from simulator.accuracy.calibrate.collectives import Timed, calibrate_collectives, place
from simulator.accuracy.calibrate.findings import Point
from simulator.accuracy.calibrate.impossible import possible
from simulator.accuracy.calibrate.matmuls import calibrate_matmuls
from simulator.accuracy.calibrate.result import Calibrated
from simulator.accuracy.calibrate.s_curve import fit_s_curve
from simulator.base.errors import InputError, unknown
from simulator.base.files import PathLike
from simulator.base.text import counted
from simulator.costs.hardware import Hardware
from simulator.formats.measurements.reader import read_measurements
from simulator.formats.measurements.records import Answers, Measurements
from simulator.hardware.cluster import Cluster, names_gpu, with_gpu_named
from simulator.hardware.gpu import Gpu, gpu_names, is_bundled_gpu
from simulator.scenario.overrides import Overrides, apply_overrides

# Times this far from the bundled model's suggest a wrong unit or GPU more than a slow cluster.
_SUSPECT = 20.0
# The S-curve has as many constants.
_FEWEST_SIZES = 4


def calibrate(
    paths: Sequence[PathLike], answers: Answers | None = None, overrides: Overrides | None = None
) -> Calibrated:
    """`overrides` describe the cluster that was measured, as in cluster.nic_bandwidth."""
    stated = _stated(overrides or {})
    files = [(str(path), read_measurements(path, answers or Answers())) for path in paths]
    warnings = [f"{file}: {note}" for file, found in files for note in found.notes]
    gpu, names = _gpu(files, stated, warnings)
    times = [
        (f, t) for f, found in files for t in found.collectives if t.gpu in names and t.ranks > 1
    ]
    matmuls = [(f, t) for f, found in files for t in found.matmuls if t.gpu in names]
    if not (times or matmuls):
        raise InputError("no row times a matmul, or a group of 2 GPUs or more.", paths[0])
    rows = possible(place(times, stated | {"gpu": gpu}), gpu, warnings)
    matmuls = possible(matmuls, gpu, warnings)
    keys: dict[str, Any] = {"gpu": _as_written(gpu)}
    points: list[Point] = []
    for fitted, found in (
        *([calibrate_collectives(rows)] if rows else []),
        *([calibrate_matmuls(matmuls, gpu)] if matmuls else []),
    ):
        keys |= {key: value for key, value in fitted.items() if value}
        points += found
    model = Hardware.model_validate({"calibration": keys})
    s_curve = fit_s_curve(rows, model, Cluster(**stated | {"gpu": gpu})) if rows else None
    counts = Counter(point.file for point in points)
    read = [(file, found.format, counts[file]) for file, found in files]
    return Calibrated(gpu.name, keys, read, points, s_curve, warnings + _doubts(rows, keys, points))


def _stated(overrides: Overrides) -> dict[str, Any]:
    data = apply_overrides({"cluster": {}}, overrides)
    for key in data.keys() - {"cluster"}:
        raise InputError(unknown("key", key, ["cluster"], "Only the cluster can be set here."))
    if not isinstance(data["cluster"], dict):
        raise InputError("keys and values are needed here.", key=("cluster",))
    stated = {str(key): value for key, value in data["cluster"].items() if value is not None}
    try:
        Cluster(**stated)
    except InputError as error:
        raise error.under("cluster") from None
    return stated


def _bundled(name: str) -> Gpu | None:
    """A name in a file is never taken for a path."""
    return Gpu.model_validate(name) if is_bundled_gpu(name) else None


def _gpu(
    files: Sequence[tuple[str, Measurements]], stated: Mapping[str, Any], warnings: list[str]
) -> tuple[Gpu, set[str]]:
    """The GPU to calibrate, and the names in the files whose rows are its own."""
    named = [(t.gpu, file, t.line) for file, found in files for t in found.collectives if t.gpu]
    named += [(t.gpu, file, t.line) for file, found in files for t in found.matmuls if t.gpu]
    rows = Counter(name for name, _, _ in named)
    known = {name: _bundled(name) for name in rows}
    plain = {name: gpu.name if gpu else name for name, gpu in known.items()}
    gpu, is_stated = Cluster(**stated).gpu, names_gpu(stated.get("gpu"))
    if not is_stated and not rows:
        warnings.append(
            f"No file names its GPU, so {gpu.name} is assumed. Use --set cluster.gpu=NAME."
        )
    elif not is_stated and gpu.name not in plain.values():
        name = rows.most_common(1)[0][0]
        if (found := known[name]) is None:
            advice = "Which is it? Give --set cluster.gpu=NAME, or a file with its data sheet."
            _, file, line = next(each for each in named if each[0] == name)
            raise InputError(unknown("GPU", name[:60], gpu_names(), advice), file, line)
        gpu = Cluster(gpu=with_gpu_named(stated.get("gpu"), found)).gpu
    if len(set(plain.values())) <= 1:
        return gpu, {"", *rows}
    own = {name for name in rows if plain[name] in (gpu.name, gpu.device_name)}
    others = ", ".join(sorted({plain[name][:40] for name in rows.keys() - own})[:12])
    if not own:
        raise InputError(f"the files time {others}, but not {gpu.name}.", key=("cluster", "gpu"))
    warnings.append(f"The rows of {others} were left out. --set cluster.gpu=NAME picks another.")
    return gpu, {"", *own}


def _as_written(gpu: Gpu) -> Any:
    """Its name if that says it all, so that the file needs no other."""
    if gpu == _bundled(gpu.name):
        return gpu.name
    return gpu.model_dump(mode="json", by_alias=True, exclude_none=True)


def _doubts(rows: Sequence[Timed], keys: Mapping[str, Any], points: Sequence[Point]) -> list[str]:
    doubts = []
    if "nic_bandwidth_per_gpu" in keys:
        doubts.append(
            f"The NICs are not stated, so the file holds the {keys['nic_bandwidth_per_gpu']} a GPU "
            "that the times imply. To vary NICs later, calibrate with --set "
            "cluster.nics_per_node=N --set 'cluster.nic_bandwidth=400 Gb/s'."
        )
    assumed = {what for row in rows for what in row.setting.assumed if what.startswith("gpus_per")}
    doubts += [f"The nodes are not stated, so cluster.{what} is assumed." for what in assumed]
    if any(row.time.rooted for row in rows):
        doubts.append(
            "No op is a scatter or a gather, so those rows only set the links' constants."
        )
    sizes = {row.time.size_bytes for row in rows}
    if rows and len(sizes) < _FEWEST_SIZES:
        doubts.append(
            f"With only {counted(len(sizes), 'size')} timed, a small error says little. Time a "
            "range of sizes before you use the S-curve's flag."
        )
    ratio = statistics.median(point.measured_us / point.bundled_us for point in points)
    if not 1 / _SUSPECT < ratio < _SUSPECT:
        doubts.append(f"The times are {ratio:.3g} times the usual ones. Check their units.")
    return doubts
