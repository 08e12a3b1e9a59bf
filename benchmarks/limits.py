"""The memory that input at each stated limit needs, from two smaller inputs and a straight line.

python -m benchmarks.limits [NAME]...
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from simulator.base import limits
from simulator.reports.trace import MAX_EVENTS
from simulator.studies.export_chakra import MAX_RANK_NODES
from simulator.studies.sweep.grid import MAX_POINTS
from simulator.workloads.training.checks import MAX_PASSES
from tests.formats.traces.cuda import Cuda

SHARES = 1 / 100, 1 / 25


def saved(name, text):
    Path(name).write_text(text if isinstance(text, str) else json.dumps(text))
    return name


def passes(count):
    workload = {
        "model": "llama-3.1-70b",
        "framework": "megatron",
        "global_batch": count // 320 * 16,
    }
    workload |= {"parallel": {"pp": 8, "tp": 8, "dp": 2}, "pipeline": {"interleave": 5}}
    return ["run", saved("job.json", {"workload": workload})]


def module_ops(count):
    ops = "".join(f"  a{n + 1} = f32[64]{{0}} add(a{n}, a{n // 2})\n" for n in range(count))
    head = "HloModule m, is_scheduled=true\nENTRY main {\n  a0 = f32[64]{0} parameter(0)\n"
    return ["run", saved("m.hlo", f"{head}{ops}}}\n")]


def graph_ops(count):
    return [{"name": f"k{n}", "kernel": {"size": 4096 + n % 97}} for n in range(count)]


def file_ops(count):
    return ["run", saved("g.json", {"gpus": 1, "ops": graph_ops(count)})]


def yaml_bytes(count):
    ops = "".join(f"  - {{name: k{n}, kernel: {{size: 4096}}}}\n" for n in range(count // 42))
    return ["run", saved("g.yaml", f"gpus: 1\nops:\n{ops}")]


def trace_events(count):
    cuda = Cuda(world=1)
    for _ in range(count // 2):
        cuda.kernel(10)
    return ["run", saved("trace.json", {"traceEvents": cuda.events})]


def table_rows(count):
    rows = (f"all-reduce,8,{1024 * (n % 5000 + 1)},{20 + n % 5000}\n" for n in range(count))
    return [
        "validate",
        saved("t.csv", f"collective,ranks,bytes,time_us\n{''.join(rows)}"),
        "--json",
    ]


def table_cells(count):
    others = ",".join(f"c{n}" for n in range(96))
    rows = f"all-reduce,8,1024,20,{others}\n" * (count // 100)
    return ["validate", saved("t.csv", f"collective,ranks,bytes,time_us,{others}\n{rows}")]


def loop(count):
    keys = {"gpus": 1, "ops": [{"name": "all", "loop": "body", "trips": count // 100}]}
    return saved("g.json", keys | {"computations": {"body": graph_ops(100)}})


def ranks(count):
    workload = {"model": "llama-3.1-8b", "parallel": {"dp": count // 8, "tp": 8}}
    return ["run", saved("job.json", {"workload": workload})]


def points(count):
    keys = {
        "workload": "fsdp_layer",
        "vary": {"execution.seed": {"from": 1, "to": count, "step": 1}},
    }
    return ["sweep", saved("s.json", keys), "--workers=1", "--json"]


LIMITS = {
    "passes": (MAX_PASSES, passes),
    "module-ops": (limits.MAX_OPS, module_ops),
    "file-ops": (limits.MAX_FILE_OPS, file_ops),
    "yaml-bytes": (limits.MAX_YAML_BYTES, yaml_bytes),
    "trace-events": (limits.MAX_TRACE_EVENTS, trace_events),
    "table-rows": (limits.MAX_TABLE_ROWS, table_rows),
    "table-cells": (limits.MAX_TABLE_CELLS, table_cells),
    "ranks": (limits.MAX_RANKS, ranks),
    "simulated-ops": (
        limits.MAX_SIMULATED_OPS,
        lambda count: ["run", loop(count), "--set=execution.jitter=0.1"],
    ),
    "written-events": (MAX_EVENTS, lambda count: ["run", loop(count), "--trace=out.json"]),
    "chakra-nodes": (MAX_RANK_NODES, lambda count: ["export-chakra", loop(count), "--out=out"]),
    "sweep-points": (MAX_POINTS, points),
}
# In a process of its own, since a child starts with its parent's peak.
_LAUNCHER = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=-3, check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def measure(arguments):
    """Seconds and GB."""
    command = [sys.executable, "-c", _LAUNCHER, sys.executable, "-m", "simulator", *arguments]
    began = time.perf_counter()
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"LHSIM_NO_CACHE": "1"}
    )
    if done.returncode:
        sys.exit(done.stderr)
    peak_bytes = int(done.stdout) * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - began, peak_bytes / 1e9


def main(*names):
    print("| limit | at most | minutes | GB |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in names or LIMITS:
            limit, arguments_for = LIMITS[name]
            small, large = (measure(arguments_for(round(limit * share))) for share in SHARES)
            further = (1 - SHARES[1]) / (SHARES[1] - SHARES[0])
            time_s, size_gb = (b + (b - a) * further for a, b in zip(small, large, strict=True))
            print(f"| {name} | {limit:,} | {max(time_s, 0) / 60:.0f} | {size_gb:.1f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
