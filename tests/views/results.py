"""One small result of each kind, with names that a page or a plot could take for commands."""

from functools import cache

from simulator.accuracy.validation.result import Check, Validation
from simulator.graph.builder import GraphBuilder
from simulator.scenario.run import run
from simulator.studies.compare.study import compare
from simulator.studies.explain.study import explain
from simulator.studies.plan.study import plan
from simulator.studies.sweep.study import sweep

HOSTILE = "</script><b>x</b> $\\y^$ &amp; <img src=a onerror=alert(1)>"
KINDS = ("run", "compare", "difference", "sweep", "plan", "validate", "serve", "serving plan")


def chain(name=HOSTILE):
    """
    compute       |before 100|    wait     |after 100|
    collectives              |gather 200   |
    """
    b = GraphBuilder(name, devices=2)
    before = b.kernel("before", time="100 us", size="1 MiB")
    gathered = b.collective(name, "all-gather", "4 MiB", before, time="200 us", stream=name)
    b.kernel("after", gathered, time="100 us", size="1 MiB")
    return {"workload": {"graph": b.build()}, "description": name}


def priced():
    """An all-gather across two nodes, beside a matmul."""
    b = GraphBuilder("priced", devices=16)
    b.matmul("y", b.collective("w", "all-gather", "64 MiB"), m=4096, n=4096, k=4096)
    b.matmul("side", m=4096, n=4096, k=4096)
    return b.build()


def _sweep():
    vary = {"cluster.nic_bandwidth": ["100 Gb/s", "400 Gb/s"], "estimator": ["xla", "ring"]}
    return sweep(priced(), vary | {"scheduler": ["lhs", HOSTILE]}, workers=1, fresh=True)


@cache
def result_of(kind):
    checks = [Check(HOSTILE, 11, 10, HOSTILE), Check("b", 900, 1000, "_b"), Check("c", 1, None)]
    small = {"model": "gpt-3-125m", "global_batch": 2, "seq_len": 512}
    served = {"mode": "serve", "model": "gpt-3-125m", "seq_len": 64, "output_len": 8}
    server = {"workload": served | {"ttft_limit": "20 ms"}, "cluster": {"gpus_per_node": 1}}
    return {
        "serve": lambda: run(server),
        "serving plan": lambda: plan(server, workers=1),
        "run": lambda: run(chain()),
        "compare": lambda: compare(priced(), ["xla", "hardware"]),
        "difference": lambda: explain(chain(), versus={"execution.stragglers": {1: 2}}),
        "sweep": _sweep,
        "plan": lambda: plan({"workload": small, "cluster": {"gpus_per_node": 1}}, workers=1),
        "validate": lambda: Validation(HOSTILE, "us", checks, [HOSTILE]),
    }[kind]()
