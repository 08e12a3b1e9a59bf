"""Small graphs with stated times, explained."""

from simulator.graph import Collective, CollectiveKind, Groups, Program
from simulator.graph.builder import GraphBuilder
from simulator.studies.explain.study import explain

GATHER = Collective(CollectiveKind.ALL_GATHER, 1 << 20, Groups.strided(2, 2))


def explained(builder, programs=None, **keys):
    graph = builder.build(programs)
    scenario = {"workload": {"graph": graph}, "truth": "ring", "estimator": "ring"}
    return explain(scenario | {"scheduler": "as-given"} | keys)


def pipeline(microbatches=1):
    """
    rank 0   |first 100|send 10|
    rank 1   |      wait       |second 200|
    """
    builder, pair = GraphBuilder("both", 2), Groups.pairs([(0, 1)])
    send, recv = (Collective(CollectiveKind(kind), 1024, pair) for kind in ("send", "recv"))
    a, b = builder.body("a"), builder.body("b")
    a.done("sent", a.start("send", send, a.kernel("first", time="100 us"), time="10 us"))
    b.kernel("second", b.done("received", b.start("recv", recv, time="10 us")), time="200 us")
    for name in "ab":
        builder.body(f"stage {name}").loop("microbatches", name, microbatches)
    return builder, [Program("stage a", [0]), Program("stage b", [1])]
