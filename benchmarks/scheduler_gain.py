"""What `search` gains over XLA's own order, on every compiled module but the tiny ones.

    python benchmarks/scheduler_gain.py [PART OF A MODULE'S NAME ...]

Each module is read as XLA's scheduler received it, and gets the overlap limit and memory slop
that it was compiled with. XLA's own order comes from its timeline.
"""

import gc
import gzip
import json
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import mean

from simulator.costs.prices import price_graph
from simulator.costs.registry import load_cost_model
from simulator.execution.engine import execute
from simulator.formats.hlo.files import read_hlo
from simulator.hardware.cluster import Cluster
from simulator.scheduling.bounds import lower_bound_us
from simulator.scheduling.problem import Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.scheduling.xla_timeline import timeline_schedule

FOLDER = Path(__file__).resolve().parents[2] / "shared/data/hlo"
KNOBS = {
    "--xla_gpu_memory_limit_slop_factor": "memory_slop",
    "--xla_gpu_experimental_parallel_collective_overlap_limit": "overlap_limit",
}


def measure(row, model):
    """Step times in ms with one cost model as estimator and truth, and search's CPU time."""
    graph = read_hlo(FOLDER / row["before_lhs"])
    nodes, gpus = map(int, row["topology"].split("x"))
    cluster = Cluster(gpu=row["target"], nodes=nodes, gpus_per_node=gpus)
    prices = price_graph(graph, cluster, load_cost_model(model))
    flags = dict(flag.split("=", 1) for flag in row["flags"])
    knobs = {key: int(flags[flag]) for flag, key in KNOBS.items() if flag in flags}

    def judge(schedule):
        return execute(schedule, cluster, prices).step_time_us

    problem = Problem(graph, cluster, prices, SchedulerSettings(**knobs), judge=judge)
    timeline = json.loads(gzip.decompress((FOLDER / row["timeline"]).read_bytes()))
    began_s = time.process_time()
    found = make_schedule(replace(problem, settings=SchedulerSettings(name="search", **knobs)))
    cpu_s = time.process_time() - began_s
    schedules = timeline_schedule(graph, timeline), make_schedule(problem), found
    times_us = [*map(judge, schedules), lower_bound_us(graph, prices)]
    return [time_us / 1e3 for time_us in times_us], cpu_s


def name_of(row):
    return " ".join([row["name"], *[row["target"]] * (row["target"] != "h100_sxm"), row["variant"]])


def order_alone(rows):
    print("| module | XLA's order, ms | `search`, ms | bound, ms | gain | gap closed | CPU, s |")
    print("|---" + "|--:" * 6 + "|")
    closed = []
    for row in rows:
        (xla, _, search, bound), cpu_s = measure(row, "xla")
        closed.append((xla - search) / (xla - bound))
        print(
            f"| {name_of(row)} | {xla:,.2f} | {search:,.2f} | {bound:,.2f} "
            f"| {1 - search / xla:.1%} | {closed[-1]:.0%} | {cpu_s:.1f} |",
            flush=True,
        )
    print(f"\nGap closed: {mean(closed):.0%} on average, {min(closed):.0%} at least.\n")


def estimator_and_order(rows):
    print("| module | XLA's order, ms | `lhs`, ms | `search`, ms | bound, ms | estimator | order |")
    print("|---" + "|--:" * 6 + "|")
    gains = []
    for row in rows:
        (xla, lhs, search, bound), _ = measure(row, "hardware")
        gains.append(((xla - lhs) / xla, (lhs - search) / xla))
        print(
            f"| {name_of(row)} | {xla:,.2f} | {lhs:,.2f} | {search:,.2f} | {bound:,.2f} "
            f"| {gains[-1][0]:.1%} | {gains[-1][1]:.1%} |",
            flush=True,
        )
    estimator, order = map(mean, zip(*gains, strict=True))
    print(f"\nMean gain: {estimator:.1%} from the estimator and {order:.1%} from the order.")
    print(f"The least of the two together: {min(map(sum, gains)):.2%}.")


def main(names):
    rows = [
        row
        for row in json.loads((FOLDER / "manifest.json").read_text())["modules"]
        if row["variant"].startswith("lhs_sol") and not row["name"].startswith("tiny")
        if not names or any(name in row["name"] for name in names)
    ]
    order_alone(rows)
    estimator_and_order(rows)


if __name__ == "__main__":
    gc.set_threshold(200_000, 20, 100)  # as the command line does
    main(sys.argv[1:])
