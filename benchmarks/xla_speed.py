"""`lhs` against XLA's scheduling pass, and a what-if against XLA's compile, on this machine.

    python benchmarks/xla_speed.py --jax-python JAX_VENV/bin/python [MODULE ...]

A what-if starts from a module that has run once, and ends with the result that `run` prints. The
first kind changes the truth alone. The second changes the estimator, and so schedules anew. XLA's
compile stops once the module is scheduled, before code generation.
"""

import argparse
import gc
import tempfile
import time

from oracle import DATA, builds, compile_module
from scheduler_speed import lhs_cpu_s

from simulator.scenario.chain import result_of
from simulator.scenario.scenario import load_scenario
from simulator.scenario.stages import Stages

MODULES = ["moe_unrolled_2x8", "llama31_8b_bf16_2x8", "mixtral_8x7b_bf16_2x8"]


def what_if_s(stages, scenario, key, values):
    times_s = []
    for value in values:
        began_s = time.perf_counter()
        result_of(scenario.with_overrides({key: value}), stages).to_dict()
        times_s.append(time.perf_counter() - began_s)
    return min(times_s)


def measure(row, jax_python):
    with tempfile.TemporaryDirectory() as scratch:
        began_s = time.perf_counter()
        pass_s = compile_module(row, jax_python, scratch)["lhs"]["pass_cpu_s"]
        compile_s = time.perf_counter() - began_s
    stages, scenario = Stages(), load_scenario(DATA / row["before_lhs"])
    timeline = result_of(scenario, stages).timeline
    graph = timeline.schedule.graph
    lhs_s = lhs_cpu_s(graph, timeline.cluster, "xla")
    changes = {"truth.network_efficiency": (0.5, 0.6, 0.7), "estimator.rtt_us": (10, 15, 20)}
    what_ifs = [what_if_s(stages, scenario, *each) for each in changes.items()]
    cells = [f"{each:.2f} s, {compile_s / each:.0f} times faster" for each in what_ifs]
    return (
        f"| {row['name']} | {len(graph.entry.ops):,} | {pass_s:.2f} s | {lhs_s:.2f} s "
        f"| {compile_s:.0f} s | {' | '.join(cells)} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, metavar="MODULE")
    parser.add_argument("--jax-python", required=True, help="a Python with jax[cuda12]==0.10.2")
    args = parser.parse_args()
    gc.set_threshold(200_000, 20, 100)  # as the command line does
    print(
        "| module | ops | XLA's pass | `lhs` | XLA's compile | another truth | another estimator |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in args.modules:
        print(measure(builds()[name], args.jax_python), flush=True)


if __name__ == "__main__":
    main()
