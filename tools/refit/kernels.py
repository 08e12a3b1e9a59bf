"""The kernels' constants and tables, fitted to the rows under measured/kernels."""

import statistics
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from simulator.accuracy.fitting.kernels import (
    USUAL_BESIDE,
    FamilyFit,
    Sample,
    constants_type,
    predict,
)
from simulator.costs.hardware import stored
from simulator.costs.hardware.kernels.chip import Chip, chip_of, clock_beside
from simulator.costs.hardware.kernels.pricing import Kernels
from simulator.costs.hardware.step_constants import fitted as fitted_steps
from simulator.graph import Matmul
from tools.refit.kernels_model import fit_family
from tools.refit.samples import Samples

# Timed over and over, a matmul that needs this long at the peak has met the power limit.
_THROTTLED_US = 4000.0
_BURST_US = 1500.0
# cuDNN was measured on these alone, and FlashAttention 2 on B200 alone.
_CUDNN_FROM = {"hopper": ("h200",), "blackwell": ("b200", "gb200")}
# This GPU's training attention was timed from the host: its shortest rows are all launch.
_TIMED_WITH_LAUNCH = "b200"
_LEAST_LAUNCHES = 4
# On A100 it reaches 63% of the peak backward, and 73% forward (Dao, arXiv 2307.08691).
_FLASH2_BACKWARD = 63 / 73
_ON_EVERY_GPU = ("bf16", "prefill", "decode")
_GROUPED_FREE = ("flops_efficiency", "memory_efficiency", "fed_tile_side")


class GpuFit(NamedTuple):
    settings: dict[str, float]
    families: dict[str, FamilyFit]

    def constants(self) -> dict[str, Any]:
        return self.settings | {"kernels": {name: f.constants for name, f in self.families.items()}}

    def grids(self) -> dict[str, Any]:
        return {name: fit.grid._asdict() for name, fit in self.families.items() if fit.grid}


def _chip(name: str) -> Chip:
    gpu = stored.bundled_gpu(name)
    return chip_of(gpu, clock_beside(gpu, stored.nearest_measured(gpu)))


def _peak_us(work: Matmul, chip: Chip) -> float:
    return work.flops / chip.flops_per_us[{"f8": 8, "f4": 4}.get(work.lhs_dtype[:2], 16)]


def _bytes_per_us(sample: Sample) -> float:
    return sum(work.moved_bytes for work in sample.works) / sample.time_us


def _sustained_clock(generation: str, samples: Samples) -> float:
    """The pace of large matmuls that run long, over that of those that end sooner."""
    large = [
        (_peak_us(work, chip), sample.time_us)
        for name in stored.MEASURED
        if stored.MEASURED[name] == generation and (chip := _chip(name))
        for sample in samples[name, "bf16"]
        if isinstance(work := sample.works[0], Matmul) and min(work.m, work.n, work.k) >= 3072
    ]
    burst = statistics.median(peak / time for peak, time in large if peak < _BURST_US)
    throttled = statistics.median(peak / time for peak, time in large if peak > _THROTTLED_US)
    return min(throttled / burst, 1.0)


def _settings(name: str, samples: Samples) -> dict[str, float]:
    chip, matmuls = _chip(name), samples[name, "bf16"]
    rates = [
        _bytes_per_us(sample)
        for sample in matmuls + samples[name, "decode"]
        if sample.works[0].moved_bytes > 4 * chip.l2_bytes
    ]
    return {
        "sustained_clock": round(_sustained_clock(stored.MEASURED[name], samples), 3),
        "stream_efficiency": round(statistics.quantiles(rates, n=20)[-1] / chip.bytes_per_us, 3),
        "stream_floor_us": round(min(sample.time_us for sample in matmuls), 2),
    }


def _at_boost(name: str, samples: Sequence[Sample], sustained_clock: float) -> list[Sample]:
    """Without the rows that L2 served, which beat memory's peak, and with throttling undone."""
    chip = _chip(name)

    def unthrottled(sample: Sample) -> Sample:
        peak_us = sum(_peak_us(work, chip) for work in sample.works if isinstance(work, Matmul))
        clock = sustained_clock if peak_us > _THROTTLED_US else 1.0
        return sample._replace(time_us=sample.time_us * clock)

    return [unthrottled(each) for each in samples if _bytes_per_us(each) < chip.bytes_per_us]


def _kernels_alone(gpu: str, family: str, samples: Samples) -> list[Sample]:
    rows = samples.get((gpu, family), [])
    if gpu != _TIMED_WITH_LAUNCH or not family.startswith(("cudnn", "flash2")) or not rows:
        return rows
    launch_us = min(row.time_us for row in rows)
    return [
        row._replace(time_us=row.time_us - launch_us)
        for row in rows
        if row.time_us > _LEAST_LAUNCHES * launch_us
    ]


def _between(fits: Sequence[dict[str, float]]) -> dict[str, float]:
    """Releases of one library differ, and a user may have either."""
    return {
        name: float(f"{statistics.geometric_mean([fit[name] for fit in fits]):.4g}")
        for name in fits[0]
    }


def fit_gpu(name: str, samples: Samples, keep: Callable[[Sample], bool] = bool) -> GpuFit:
    settings = _settings(name, samples)
    families: dict[str, FamilyFit] = {}

    def fit(gpu: str, family: str, start: dict[str, float], fixed: Sequence[str] = ()) -> FamilyFit:
        rows = list(filter(keep, _kernels_alone(gpu, family, samples)))
        rows = _at_boost(gpu, rows, settings["sustained_clock"])
        return fit_family(family, _chip(gpu), rows, start, fixed)

    for family in _families(name, samples):
        start = constants_type(family)()._asdict()
        if family.startswith("grouped"):
            # Two matmuls and the passes between them show little of each: most stays as it is.
            dense = families[family.removeprefix("grouped-")].constants
            fixed = [constant for constant in dense if constant not in _GROUPED_FREE]
            families[family] = fit(name, family, dense, fixed)
            if families[family].constants["flops_efficiency"] > dense["flops_efficiency"]:
                families[family] = fit(name, family, dense, [*fixed, "flops_efficiency"])
        elif samples[name, family][0].beside_bytes:
            # No row tells a kernel's floor from that of the pass beside it.
            floor = {"floor_us": families["bf16"].constants["floor_us"]}
            families[family] = fit(name, family, start | floor, list(floor))
        else:
            families[family] = fit(name, family, start)
    measured_on = {"cudnn": _CUDNN_FROM.get(stored.MEASURED[name], ()), "flash2": ("b200",)}
    for family in sorted({family for _, family in samples}):
        gpus = [
            gpu for gpu in measured_on.get(family.split("-")[0], ()) if (gpu, family) in samples
        ]
        if gpus:
            start = constants_type(family)()._asdict()
            fits = [fit(gpu, family, start, ["floor_us"]).constants for gpu in gpus]
            families[family] = FamilyFit(_between(fits), {})
    if stored.MEASURED[name] not in _CUDNN_FROM:
        _hold_to_prefill(families)
    return GpuFit(settings, families)


def _families(name: str, samples: Samples) -> list[str]:
    own = [f for gpu, f in samples if gpu == name and not f.startswith(("cudnn", "flash2"))]
    return sorted(own, key=lambda family: (family.startswith("grouped"), family))


def _hold_to_prefill(families: dict[str, FamilyFit]) -> None:
    """Before Hopper, prefill runs kernels of FlashAttention 2's kind, and those were measured."""
    prefill = families["prefill"].constants
    slower = {"flops_efficiency": round(prefill["flops_efficiency"] * _FLASH2_BACKWARD, 4)}
    families["flash2-forward"] = FamilyFit(prefill, {})
    families["flash2-backward"] = FamilyFit(prefill | slower, {})


def is_held_out(sample: Sample) -> bool:
    """A fifth of the weight shapes and head layouts, each with all its sizes of batch."""
    work = sample.works[0]
    if isinstance(work, Matmul):
        shape: tuple[int, ...] = work.n, work.k, work.batch
    else:
        shape = (work.q_len,) if work.backend else (work.heads, work.kv_heads, work.head_dim)
    return shape == (8192,) if len(shape) == 1 else zlib.crc32(repr(shape).encode()) % 5 == 0


def held_out_errors(name: str, samples: Samples) -> Iterator[tuple[str, list[float]]]:
    """By family, predicted ÷ measured − 1 on the rows left out of a fit to the others."""
    fit = fit_gpu(name, samples, lambda sample: not is_held_out(sample))
    for family, fitted in fit.families.items():
        left_out = list(filter(is_held_out, _kernels_alone(name, family, samples)))
        if rows := _at_boost(name, left_out, fit.settings["sustained_clock"]):
            times = predict(family, _chip(name), fitted, rows)
            yield family, [time / row.time_us - 1 for time, row in zip(times, rows, strict=True)]


def borrowed_errors(name: str, other: str, samples: Samples) -> Iterator[tuple[str, list[float]]]:
    """The same for a GPU known only by its data sheet, which takes the constants of `other`."""
    gpu = stored.bundled_gpu(name).model_copy(update={"best_bf16_tflops": None})
    chip = chip_of(gpu, clock_beside(gpu, stored.bundled_gpu(other)))
    kernels = Kernels(stored.bundled_gpu(other), 1.0, "boost", {}, fitted_steps())
    sustained_clock = stored.load(stored.constants_path(name))["sustained_clock"]
    for family in _ON_EVERY_GPU:
        _, constants, grid = kernels.family(family, constants_type(family))
        rows = _at_boost(name, samples[name, family], sustained_clock)
        times = predict(family, chip, FamilyFit(constants._asdict(), USUAL_BESIDE, grid), rows)
        yield family, [time / row.time_us - 1 for time, row in zip(times, rows, strict=True)]
