"""Give real XLA our `hardware` prices as a profile, and replay the schedule that it then makes.

    python benchmarks/pgle_gain.py --jax-python JAX_VENV/bin/python [MODULE ...]

XLA's strict checker is on, so a compile fails if the profile misses an op. MODULE is a name in
../shared/data/hlo/manifest.json; the public Mixtral one takes minutes to compile.
"""

import argparse
import tempfile
from pathlib import Path

from oracle import DATA, builds, compile_module

from simulator.compiler.export_pgle import export_pgle
from simulator.costs.prices import price_graph
from simulator.costs.registry import load_cost_model
from simulator.execution.engine import execute
from simulator.formats.hlo.files import read_hlo
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table
from simulator.scheduling.problem import Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.views.text import print_tables

MODULES = ["moe_4layer_2x8", "moe_scan_2x8", "llama_fsdp_scan_2x8", "llama_fsdp_4layer_1x8"]
MODULES += ["mixtral_8x7b_bf16_2x8"]
STRICT = "--xla_gpu_pgle_accuracy_checker=PGLE_STRICTNESS_LEVEL_ERROR"


def step_us(graph, cluster, scheduler="as-given"):
    prices = price_graph(graph, cluster, load_cost_model("hardware"))
    schedule = make_schedule(Problem(graph, cluster, prices, SchedulerSettings(name=scheduler)))
    return execute(schedule, cluster, prices).step_time_us


def compile_with(row, profile, jax_python, out):
    report = compile_module(row, jax_python, out, profile.xla_flag, STRICT)
    if report["lhs"]["estimator"] != "pgle":
        raise SystemExit(f"XLA did not use the profile for {row['name']}")
    return read_hlo(next(out.glob("*after_optimizations.txt")))


def measure(row, jax_python, suffix):
    nodes, gpus = map(int, row["topology"].split("x"))
    cluster = Cluster(gpu=row["target"], nodes=nodes, gpus_per_node=gpus)
    graph = read_hlo(DATA / row["before_lhs"])
    with tempfile.TemporaryDirectory() as scratch:
        profile = export_pgle(graph, cluster, "hardware", Path(scratch, f"profile{suffix}"))
        guided_us = step_us(compile_with(row, profile, jax_python, Path(scratch, "dump")), cluster)
    usual_us, ours_us = (
        step_us(read_hlo(DATA / row["path"]), cluster),
        step_us(graph, cluster, "lhs"),
    )
    times = (f"{us:,.0f}" for us in (usual_us, guided_us, ours_us))
    return row["name"], f"{profile.ops:,}", *times, f"{usual_us / guided_us - 1:+.1%}"


def check_the_checker(row, jax_python):
    """A profile that lacks one op must fail, or the others' passing would say nothing."""
    with tempfile.TemporaryDirectory() as scratch:
        graph, path = read_hlo(DATA / row["before_lhs"]), Path(scratch, "profile.pbtxt")
        profile = export_pgle(graph, Cluster(nodes=2), "hardware", path)
        path.write_text(path.read_text().partition("\n")[2])
        try:
            compile_with(row, profile, jax_python, Path(scratch, "dump"))
        except RuntimeError as error:
            if "missing instructions" not in str(error):
                raise
            return
    raise SystemExit("XLA's strict checker accepted an incomplete profile")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, metavar="MODULE")
    parser.add_argument("--jax-python", required=True, help="a Python with jax[cuda12]==0.10.2")
    parser.add_argument("--suffix", choices=[".pbtxt", ".pb"], default=".pbtxt")
    args = parser.parse_args()
    check_the_checker(builds()["tiny_all_to_all_2x8"], args.jax_python)
    rows = [measure(builds()[name], args.jax_python, args.suffix) for name in args.modules]
    header = ("module", "ops", "XLA's own, µs", "with the profile", "our lhs", "gain")
    print_tables([Table("Step time under hardware, on H100", header, rows)])


if __name__ == "__main__":
    main()
