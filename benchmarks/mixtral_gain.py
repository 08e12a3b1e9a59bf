"""What XLA's all-to-all change gains on its Mixtral benchmark, by replaying XLA's own orders.

    python benchmarks/mixtral_gain.py [--b200 CORPUS] [--set cluster.nics_per_node=1]

CORPUS holds the module compiled for B200; docs/xla.md gives the oracle's command for it.
"""

import argparse
from collections import Counter
from pathlib import Path

from simulator.costs.prices import price_graph
from simulator.costs.registry import load_cost_model
from simulator.execution.engine import execute
from simulator.formats.hlo.files import read_hlo
from simulator.graph import Collective
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table
from simulator.scenario.overrides import apply_overrides, parse_overrides
from simulator.scheduling.problem import Problem
from simulator.scheduling.registry import make_schedule
from simulator.scheduling.settings import SchedulerSettings
from simulator.views.text import print_tables

SHARED = Path(__file__).resolve().parents[2] / "shared/data/hlo"
MEASURED = "XLA measured 1,128,328 → 1,009,397 µs, a gain of 11.78% (before ÷ after − 1)."
TRUE_TRANSFERS = {"name": "xla", "rules": [{"when": {"op": "collective"}, "use": "hardware"}]}
# Each row's name, file, scheduler and estimator. The first two are the baselines.
ORDERS = [
    ("XLA's input order", "lhs_sol.before_lhs", "as-given", "xla"),
    ("XLA's lhs_approx", "lhs_approx.scheduled", "as-given", "xla"),
    ("XLA's lhs_sol", "lhs_sol.scheduled", "as-given", "xla"),
    ("our lhs, xla-before-a2a", "lhs_sol.before_lhs", "lhs", "xla-before-a2a"),
    ("our lhs, xla", "lhs_sol.before_lhs", "lhs", "xla"),
    ("our lhs, xla, true transfers", "lhs_sol.before_lhs", "lhs", TRUE_TRANSFERS),
    ("our lhs, hardware", "lhs_sol.before_lhs", "lhs", "hardware"),
    ("no overlap", "lhs_sol.before_lhs", "sync", "xla"),
]


def replay(corpus, target, cluster):
    """Each order's timeline under `hardware`, and under XLA's own costs."""
    folder, graphs, timelines = corpus / "compiled/mixtral_8x7b_bf16_2x8", {}, {}
    for name, file, scheduler, estimator in ORDERS:
        if file not in graphs:
            graphs[file] = read_hlo(folder / f"{target}.{file}.hlo.gz")
        graph = graphs[file]
        believed, real, xlas = (
            price_graph(graph, cluster, load_cost_model(model))
            for model in (estimator, "hardware", "xla")
        )
        schedule = make_schedule(
            Problem(graph, cluster, believed, SchedulerSettings(name=scheduler))
        )
        timelines[name] = execute(schedule, cluster, real), execute(schedule, cluster, xlas)
    return timelines


def table(cluster, timelines):
    baselines = [real.step_time_us for real, _ in list(timelines.values())[:2]]
    rows = [
        (
            name,
            *(f"{us:,.0f}" for us in (real.step_time_us, real.compute_us, real.exposed_comm_us)),
            f"{real.comm_us:,.0f}",
            *(f"{baseline / real.step_time_us - 1:+.1%}" for baseline in baselines),
            f"{xlas.step_time_us:,.0f}",
        )
        for name, (real, xlas) in timelines.items()
    ]
    header = ("order", "step, µs", "compute", "exposed", "all comm")
    header += ("gain on input", "on lhs_approx", "step under xla")
    return Table(f"Under hardware, on {cluster}", header, rows, caption=MEASURED)


def by_collective(cluster, timelines):
    """Where the waits of XLA's orders lie, and how well XLA knew each kind's time."""

    def kind(work):
        place = "across nodes" if cluster.crosses_domains(work.groups) else "inside a node"
        return f"{work.kind}, {work.groups}, {place}"

    waits, busy = [Counter() for _ in range(3)], [Counter(), Counter()]
    for counter, (real, _) in zip(waits, timelines.values(), strict=False):
        for span in real.busiest.spans():
            if span.awaits:
                counter[kind(span.awaits.op.work)] += span.duration_us
    for counter, timeline in zip(busy, timelines["XLA's lhs_sol"], strict=True):
        for span in timeline.busiest.spans():
            if span.stream != "compute" and isinstance(span.op.work, Collective):
                counter[kind(span.op.work)] += span.duration_us
    rows = [(name, *(f"{each[name]:,.0f}" for each in busy + waits)) for name in sorted(busy[0])]
    header = ("collective", "time, µs", "XLA's belief", "waits: input", "lhs_approx", "lhs_sol")
    return Table("By collective", header, rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--b200", type=Path, metavar="CORPUS")
    parser.add_argument("--set", action="append", metavar="cluster.KEY=VALUE")
    args = parser.parse_args()
    for corpus, target in [(SHARED, "h100_sxm"), *[(args.b200, "b200")] * bool(args.b200)]:
        usual = {"cluster": {"gpu": target, "nodes": 2}}
        cluster = Cluster(**apply_overrides(usual, parse_overrides(args.set))["cluster"])
        timelines = replay(corpus, target, cluster)
        print_tables([table(cluster, timelines), by_collective(cluster, timelines)])


if __name__ == "__main__":
    main()
