"""Measure models/training/traced.yaml in PyTorch's traces.

python -m tools.refit.traced ../shared/data/gpu/torch

No step time is read for it.
"""

import gzip
import json
import re
import statistics
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import yaml
from scipy.optimize import brentq

from simulator.accuracy.validation.training import BUNDLED_RUNS, Run, read_runs
from simulator.base.files import write_text
from simulator.costs.hardware.model import Hardware
from simulator.costs.hardware.software.training import TRACED_PATH, instructions_a_cycle
from simulator.graph import Kernel, Role
from simulator.workloads.training.step import build_step

Event = dict[str, Any]

# The runs of the bundled table that were traced. Each one's id ends in its folder's name.
SOURCE = "own-h100"
_HEADER = """\
# Written by `python -m tools.refit.traced`; docs/training.md explains each constant.
# Measured in traces of Hugging Face models in eager PyTorch 2.11, on one H100 SXM.
"""
_ON_THE_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
# PyTorch's kernels that work out an address for each value.
_STRIDED = re.compile(r"native::(unrolled_)?elementwise_kernel<|CatArrayBatchedCopy")
_CALLS = {"matmul": r"mm$", "attention": "attention", "collective": "record_param_comms"}


def events_of(path: Path) -> list[Event]:
    events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
    return [event for event in events if event.get("ph") == "X"]


def host_times_us(events: list[Event]) -> Iterator[tuple[str, float]]:
    """Each op's kind, and the time from the last launch of the op before to its own last."""
    ops = {e["args"].get("External id"): e["name"] for e in events if e["cat"] == "cpu_op"}
    owners = {
        e["args"]["correlation"]: e["args"].get("External id")
        for e in events
        if e["cat"] in _ON_THE_GPU
    }
    launches = sorted(
        (e["ts"], owners[e["args"]["correlation"]])
        for e in events
        if e["cat"] in ("cuda_runtime", "cuda_driver") and e["args"].get("correlation") in owners
    )
    times_us: dict[Any, float] = defaultdict(float)
    for (before_us, _), (at_us, owner) in pairwise(launches):
        times_us[owner] += at_us - before_us
    for owner, time_us in times_us.items():
        kinds = (kind for kind, name in _CALLS.items() if re.search(name, ops.get(owner, "")))
        yield next(kinds, "kernel"), time_us


def between_steps_us(events: list[Event]) -> float:
    """What the host does while a GPU that it has waited for has nothing queued."""

    def first(category: str, name: str = "", after_us: float = 0.0) -> Event:
        found = (e for e in events if e["cat"] == category and e["name"].startswith(name))
        return min((e for e in found if e["ts"] >= after_us), key=lambda e: e["ts"])

    starts = (first("user_annotation", name) for name in ("ProfilerStep", "Optimizer.step"))
    waits_us = (first("cuda_runtime", "cudaLaunchKernel", e["ts"])["ts"] - e["ts"] for e in starts)
    return float(sum(waits_us) + first("user_annotation", "Optimizer.zero_grad")["dur"])


def gaps_us(events: list[Event]) -> list[float]:
    kernels = sorted((e["ts"], e["dur"]) for e in events if e["cat"] in _ON_THE_GPU)
    return [start - before - length for (before, length), (start, _) in pairwise(kernels)]


def strided_us(run: Run, cycles: float) -> float:
    """All strided kernels of its step."""
    job = run.job()
    graph, model = build_step(job), Hardware()
    instructions = cycles * instructions_a_cycle(job.cluster.gpu)
    return sum(
        times * cost.time_us
        for name, times in graph.executions().items()
        for op in graph.computations[name].ops
        if op.role is Role.STRIDED and isinstance(op.work, Kernel)
        for work in [replace(op.work, flops=round(op.work.flops * instructions))]
        if (cost := model.price(op._replace(work=work), job.cluster))
    )


def measure(folder: Path) -> dict[str, float]:
    runs = [run for run in read_runs(BUNDLED_RUNS)[0] if run.source == SOURCE]
    times_us: dict[str, list[float]] = defaultdict(list)
    pauses_us: list[float] = []
    alone: list[tuple[Run, float]] = []
    for run in runs:
        events = events_of(folder / run.id.removeprefix(f"{SOURCE}-") / "wire_x1.json.gz")
        for kind, time_us in host_times_us(events):
            times_us[kind].append(time_us)
        times_us["step"].append(between_steps_us(events))
        # A collective beside a kernel would stretch it.
        if run.job().plan.devices == 1:
            pauses_us += gaps_us(events)
            kernels = (e for e in events if e["cat"] == "kernel" and _STRIDED.search(e["name"]))
            alone.append((run, sum(e["dur"] for e in kernels)))
    # Medians, since a launch blocks whenever the queue is full.
    found = {f"host_{kind}_us": statistics.median(each) for kind, each in sorted(times_us.items())}
    found["kernel_gap_us"] = statistics.median(pauses_us)
    found["strided_cycles"] = brentq(
        lambda each: sum(strided_us(run, each) - time_us for run, time_us in alone), 0.01, 100
    )
    return {name: float(f"{value:.3g}") for name, value in found.items()}


if __name__ == "__main__":
    text = yaml.safe_dump({"version": 1, "constants": measure(Path(sys.argv[1]))}, sort_keys=False)
    write_text(TRACED_PATH, _HEADER + text)
    print(text)
