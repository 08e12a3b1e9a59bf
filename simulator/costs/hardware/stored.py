"""The fitted constants and measured tables that ship, and whose a GPU takes."""

import math
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from simulator.base.bundled import bundled_path
from simulator.base.documents import read_document
from simulator.hardware.gpu import Gpu, is_bundled_gpu

# The GPUs whose kernels were measured, with their generation.
MEASURED = {
    "a100-sxm-80": "ampere",
    "l40s": "ada",
    "h100-sxm": "hopper",
    "h200": "hopper",
    "b200": "blackwell",
}


def constants_path(name: str) -> Path:
    return bundled_path(f"models/hardware/{name}.yaml")


def table_path(name: str) -> Path:
    return bundled_path(f"models/tables/{name}.json")


@cache
def load(path: Path) -> dict[str, Any]:
    data: dict[str, Any] = read_document(path).data
    return data


@cache
def bundled_gpu(name: str) -> Gpu:
    return Gpu.model_validate(name)


def stock_of(gpu: Gpu) -> Gpu:
    """Its bundled data sheet: a what-if that changes a figure keeps that GPU's efficiencies."""
    return bundled_gpu(gpu.name) if is_bundled_gpu(gpu.name) else gpu


def nearest_measured(gpu: Gpu) -> Gpu:
    """Of its own generation if it names one, the most alike in FLOPs an SM and bytes a FLOP."""
    gpu = stock_of(gpu)
    if gpu.name in MEASURED:
        return gpu
    names = [name for name, its in MEASURED.items() if its == gpu.generation]
    return nearest_among(gpu, names or MEASURED)


def nearest_among(gpu: Gpu, names: Iterable[str]) -> Gpu:
    def distance(other: Gpu) -> float:
        speed = gpu.bf16_tflops / other.bf16_tflops
        memory = gpu.memory_bytes_per_s / other.memory_bytes_per_s
        return math.hypot(math.log(speed * other.sms / gpu.sms), math.log(memory / speed))

    return min(map(bundled_gpu, names), key=distance)


def generation(gpu: Gpu) -> str:
    return MEASURED[nearest_measured(gpu).name]
