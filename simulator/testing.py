"""Hypothesis strategies for testing a scheduler or a cost model of your own.

    @given(st.data())
    def test_mine(data):
        graph = data.draw(graphs())
        cluster = data.draw(clusters(graph.devices))
        sim.schedule(graph, cluster, data.draw(cost_models()), "mine")   # checks its validity

They need the `testing` extra.
"""

from dataclasses import dataclass
from zlib import crc32

from hypothesis import strategies as st

from simulator.costs.model import Cost, CostModel, Demands, LinkUse
from simulator.graph import Collective, Graph, Groups, Kind, Op
from simulator.graph.builder import GraphBuilder
from simulator.hardware.cluster import Cluster

__all__ = ["clusters", "cost_models", "graphs"]

_KINDS = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")
_SIZES = st.sampled_from([1 << 10, 1 << 16, 1 << 20, 12 << 20, 1 << 26, 1 << 28])
_RARELY = st.sampled_from([False, False, False, True])
_EXTENTS = st.sampled_from([1, 64, 1000, 4096, 8192])


@st.composite
def graphs(
    draw: st.DrawFn,
    max_ops: int = 12,
    loops: bool = True,
    devices: int | None = None,
    side_streams: bool = False,
) -> Graph:
    """Kernels, matmuls and collectives with data and control edges, and perhaps nested loops."""
    builder = GraphBuilder("main", devices or draw(st.sampled_from([2, 4, 8, 16, 32])))
    _fill(draw, builder, max_ops, 2 if loops else 0, side_streams)
    return builder.build()


def _fill(
    draw: st.DrawFn, builder: GraphBuilder, max_ops: int, depth: int, side_streams: bool
) -> None:
    names = [builder.parameter("input", draw(_SIZES))]
    sorts = ["kernel", "matmul", "matmul", "collective", "collective", *["loop"] * bool(depth)]
    for number in range(draw(st.integers(1, max_ops))):
        name, sort = f"op{number}", draw(st.sampled_from(sorts))
        inputs = draw(st.lists(st.sampled_from(names), max_size=2, unique=True))
        after = draw(st.lists(st.sampled_from(names), max_size=1))
        if sort == "kernel":
            builder.kernel(name, *inputs, size=draw(_SIZES), after=after, host_waits=draw(_RARELY))
        elif sort == "matmul":
            builder.matmul(name, *inputs, m=draw(_EXTENTS), n=draw(_EXTENTS), k=4096, after=after)
        elif sort == "collective":
            kind = draw(st.sampled_from(_KINDS))
            groups = draw(_groups(builder.devices, kind))
            aside = (
                {"stream": "aside", "background": True} if side_streams and draw(_RARELY) else {}
            )
            builder.collective(
                name, kind, draw(_SIZES), *inputs, groups=groups, after=after, **aside
            )
        else:
            body = builder.body(f"{builder.name}.{name}")
            _fill(draw, body, max(max_ops // 2, 1), depth - 1, side_streams)
            builder.loop(name, body, draw(st.integers(0, 4)), *inputs, after=after)
        names.append(name)


@st.composite
def _groups(draw: st.DrawFn, devices: int, kind: str) -> int | tuple[tuple[int, ...], ...]:
    size = draw(st.sampled_from([n for n in range(2, devices + 1) if devices % n == 0] or [1]))
    if kind == "collective-permute":
        return size
    return Groups.strided(devices, size, draw(st.sampled_from([1, devices // size]))).members


@st.composite
def clusters(draw: st.DrawFn, devices: int = 16) -> Cluster:
    """Clusters of `devices` GPUs."""
    per_node = draw(st.sampled_from([n for n in (8, 4, 2, 1) if devices % n == 0]))
    return Cluster(
        gpu=draw(st.sampled_from(["h100-sxm", "a100-sxm-80", "h200", "b200", "l40s"])),
        nodes=devices // per_node,
        gpus_per_node=per_node,
        nics_per_node=draw(st.sampled_from([per_node, 1])),
        nic_bandwidth=draw(st.sampled_from(["100 Gb/s", "400 Gb/s"])),
    )


def cost_models(contention: bool = True) -> st.SearchStrategy[str | CostModel]:
    """The bundled models, and arbitrary ones. Without `contention`, none states demands."""
    names = ["ring", "s-curve", "perf-table", "approximate", "xla", "xla-before-a2a"]
    arbitrary = st.builds(
        _Arbitrary, st.integers(0, 999), st.booleans() if contention else st.just(False)
    )
    return st.sampled_from(names + ["hardware"] * contention) | arbitrary


@dataclass(frozen=True)
class _Arbitrary:
    """Prices that follow no physics, to keep a scheduler from relying on any."""

    seed: int
    contends: bool
    name: str = "arbitrary"

    def price(self, op: Op, cluster: Cluster) -> Cost | None:
        if not op.does_work:
            return None
        time, share, link, launch = crc32(f"{self.seed} {op.name}".encode()).to_bytes(4)
        time_us, part = time * 1.37, share / 255
        if not self.contends:
            return Cost(time_us, "arbitrary")
        if op.kind is Kind.KERNEL or not isinstance(op.work, Collective):
            needs = Demands(0, (), part, 1 - part, launch * 0.61, waves=link % 4 * 0.93)
            return Cost(time_us, "arbitrary", needs)
        use = LinkUse(("nvlink", "nic")[link % 2], op.work.buffer_bytes, 0.8 * time_us * part)
        takes = Demands(0.2 * time_us, (use,), part / 4, part / 3, 3.0, race_odds=launch % 2 * 0.4)
        return Cost(time_us, "arbitrary", takes)
