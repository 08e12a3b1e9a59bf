"""Does real XLA run the order that `schedule_jax` promises, and at what cost in compile time?

    JAX_VENV/bin/python benchmarks/schedule_jax.py [PROGRAM ...] [--compile-time]

Each program of ../shared/tools/xla_oracle is compiled three times, each in a process of its own: as
it is, and under `schedule_jax` with two hash seeds and core counts. It needs JAX 0.11 and no GPU.
"""

import argparse
import hashlib
import json
import os
import subprocess
import sys
import time

from oracle import DATA, SHARED

import simulator as sim
from simulator.base.files import read_text
from simulator.base.units import format_bytes, format_us
from simulator.compiler.compile import NO_DEVICE_FLAGS
from simulator.compiler.worker import from_hlo
from simulator.formats.hlo.reader import parse_hlo
from simulator.reports.tables import Table
from simulator.views.text import print_tables

os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1"}
sys.path.insert(0, str(SHARED / "tools/xla_oracle"))
sys.dont_write_bytecode = True
MIXTRAL = "mixtral_8x7b_bf16_2x8"
FLAGS = " ".join([*NO_DEVICE_FLAGS, "--xla_gpu_enable_latency_hiding_scheduler=true"])


def compile_here(name, is_ordered):
    import numpy as np
    import worker
    from programs import PROGRAMS

    topology = name.rpartition("_")[2]
    nodes, gpus = map(int, topology.split("x"))
    devices = worker.get_devices(topology, DATA / "public/gpu_specs/h100_sxm.txtpb")
    cluster = sim.Cluster(nodes=nodes, gpus_per_node=gpus)
    lowered = None if name == MIXTRAL else PROGRAMS[name](np.array(devices))
    began_s = time.perf_counter()
    orders = sim.schedule_jax(cluster).orders if is_ordered else []
    if lowered is None:
        compile_benchmark(devices)
        return {"seconds": time.perf_counter() - began_s, "gain": orders and orders[0].gain}
    executable = lowered.compile()
    graph = parse_hlo(executable.as_text(), name, len(devices))
    return {
        "step_us": sim.run(graph, {"cluster": cluster}).step_time_us,
        "promised_us": orders[0].step_time_us if orders else None,
        "bytes": executable.memory_analysis().temp_size_in_bytes,
        "order": hashlib.sha256(repr([op.name for op in graph.ops()]).encode()).hexdigest(),
    }


def compile_benchmark(devices):
    """XLA stops short of machine code, at Transformer Engine's kernels. A job's takes longer."""
    import numpy as np
    from jax._src import compiler
    from jax._src.interpreters import mlir
    from jaxlib import xla_client

    text, count = read_text(DATA / f"public/xla_benchmarks/hlo_{MIXTRAL}.hlo.gz"), len(devices)
    options = compiler.get_compile_options(1, count, np.arange(count).reshape(1, count))
    options.executable_build_options.use_spmd_partitioning = False
    options.executable_build_options.use_shardy_partitioner = False
    with mlir.make_ir_context():
        module = from_hlo(text, count)
        try:
            devices[0].client.compile(module, xla_client.DeviceList(tuple(devices)), options)
        except RuntimeError as error:
            if "No FFI handler" not in str(error):
                raise


def compile_apart(name, seed=None, *before):
    command = [*before, sys.executable, __file__, name, "--here", *["--ordered"] * bool(seed)]
    settings = {"XLA_FLAGS": FLAGS, "PYTHONHASHSEED": str(seed or 0)}
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def row_of(name):
    one_core = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    own, ours, again = (
        compile_apart(name),
        compile_apart(name, 1),
        compile_apart(name, 2, *one_core),
    )
    promised_us = ours["promised_us"]
    row = [
        *(name, format_us(own["step_us"]), format_us(ours["step_us"])),
        f"{own['step_us'] / ours['step_us'] - 1:+.1%}",
        f"{ours['step_us'] / promised_us - 1:+.2%}" if promised_us else "too small",
        *(format_bytes(each["bytes"]) for each in (own, ours)),
        "same" if ours["order"] == again["order"] else "DIFFERS",
    ]
    print(*row, sep=" | ", file=sys.stderr)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*")
    parser.add_argument("--compile-time", action="store_true", help="of XLA's Mixtral benchmark")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--ordered", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.here:
        print(json.dumps(compile_here(args.programs[0], args.ordered)))
    elif args.compile_time:
        own, ours = compile_apart(MIXTRAL), compile_apart(MIXTRAL, 1)
        print(
            f"{MIXTRAL}: {own['seconds']:.0f} s as it is and {ours['seconds']:.0f} s under "
            f"schedule_jax ({ours['seconds'] / own['seconds']:.2f}×), for {ours['gain']:+.1%}."
        )
    else:
        from programs import PROGRAMS

        header = "program", "XLA's order", "ours", "gain", "over promise"
        header += "XLA's temporaries", "ours", "other seed and cores"
        rows = [row_of(name) for name in args.programs or PROGRAMS]
        print_tables([Table("Final modules, simulated under hardware", header, rows)])


if __name__ == "__main__":
    main()
