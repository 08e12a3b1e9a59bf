"""The graph of one forward step of a decoder: one program for each pipeline stage.

    stage 0    embed, layers, send       for each micro-batch
    stage 1    recv, layers, head

With two-batch overlap, one half of the batch computes while the other half communicates:

    compute        |attention A|attention B|experts A |experts B|
    collectives    |combine B  |dispatch A |dispatch B|combine A|
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from simulator.graph import (
    Collective,
    CollectiveKind,
    Graph,
    Kernel,
    Program,
    Role,
    Shape,
    Software,
    Stage,
    Work,
)
from simulator.graph.builder import GraphBuilder
from simulator.graph.software import SEQUENCES
from simulator.workloads.inference.layers import Batch, Layers, Named
from simulator.workloads.inference.replica import LayerKind, Replica


class Chain:
    """Ops of which each reads the one before."""

    def __init__(self, builder: GraphBuilder, last: str, prefix: str = "") -> None:
        self.builder, self.last, self._prefix = builder, last, prefix or builder.name

    def run(self, works: Iterable[Named], **options: Any) -> None:
        for name, work in works:
            if isinstance(work, Collective):
                self.finish(self.start(name, work))
            else:
                full_name = self._name(name)
                self.last = self.builder.compute(full_name, work, self.last, label=name, **options)

    def start(self, name: str, work: Work) -> str:
        return self.builder.start(f"{self._name(name)}.start", work, self.last, label=name)

    def finish(self, start: str) -> None:
        self.last = self.builder.done(start.removesuffix(".start"), start)

    def repeat(self, body: GraphBuilder, trips: int, result_bytes: int = 0) -> None:
        name, shape = self._name(f"{body.name}_loop"), Shape.of_bytes(result_bytes)
        self.last = self.builder.loop(name, body, trips, self.last, shape=shape)

    def _name(self, name: str) -> str:
        return f"{self._prefix}.{name}"


class Batching(NamedTuple):
    """A server's host works on each sequence: its cache's blocks, its stop criteria, its token."""

    # None leaves the time to the cost model.
    sequence_us: float | None
    # It does so for the next step, while the GPU runs this one.
    overlaps: bool

    def run(self, chain: Chain, name: str, batch: Batch) -> None:
        time_us = None if self.sequence_us is None else self.sequence_us * batch.sequences
        work, hints = (
            Kernel(4 * batch.tokens, 4 * batch.tokens),
            ((SEQUENCES, str(batch.sequences)),),
        )
        if time_us != 0:
            chain.run([(name, work)], role=Role.BATCHING, host_us=time_us, hints=hints)


def step_graph(
    replica: Replica,
    batch: Batch,
    name: str,
    kv_bytes: Sequence[float] = (),
    micro_batches: int = 1,
    notes: Sequence[str] = (),
    batching: Batching | None = None,
) -> Graph:
    """`kv_bytes` is each stage's cache."""
    plan, layers = replica.plan, Layers(replica, batch)
    root, names = GraphBuilder(name, plan.devices), Counter[str]()
    bodies = {}
    for kind in dict.fromkeys(kind for stage in replica.stages for kind in stage):
        names[kind.name] += 1
        body = root.body(kind.name + f"_{names[kind.name]}" * (names[kind.name] > 1))
        bodies[kind] = _layer(body, replica, batch, kind)
    programs = []
    for stage, counts in enumerate(replica.stages):
        prefix = f"stage{stage}" if plan.pp > 1 else "step"
        entry = root.body(prefix)
        entry.parameter(f"{prefix}.weights", replica.weight_bytes(stage), label="weights")
        cache_bytes = round(kv_bytes[stage]) if kv_bytes else 0
        entry.parameter(f"{prefix}.kv_cache", cache_bytes, label="KV cache")
        ids_bytes = 4 * batch.tokens * micro_batches
        chain = outer = Chain(entry, entry.parameter(f"{prefix}.token_ids", ids_bytes))
        if batching and not batching.overlaps:
            batching.run(outer, "batching", batch)
        role = Role.STEP_START if batching else Role.PLAIN
        outer.run([("inputs", Kernel(ids_bytes, 4 * batch.tokens))], role=role)
        if micro_batches > 1:
            body = root.body(f"{prefix}_micro_batch")
            chain = Chain(body, body.parameter(f"{body.name}.x"))
        chain.run(_p2p(replica, layers, stage, stage - 1) if stage else layers.embedding())
        for kind, count in counts.items():
            chain.repeat(bodies[kind], count, layers.hidden_bytes)
        is_last = stage == plan.pp - 1
        chain.run(layers.head() if is_last else _p2p(replica, layers, stage, stage + 1))
        if chain is not outer:
            outer.repeat(chain.builder, micro_batches)
        if batching and batching.overlaps:
            batching.run(outer, "next_inputs", batch)
        programs.append(Program(prefix, plan.stage_ranks(stage)))
    software = Software("serving", replica.launcher)
    return replace(root.build(programs, Stage.FINAL, notes), software=software)


def _p2p(replica: Replica, layers: Layers, stage: int, other: int) -> list[Named]:
    kind = CollectiveKind.SEND if other > stage else CollectiveKind.RECV
    pairs = replica.plan.stage_pairs(min(stage, other), max(stage, other))
    work = Collective(kind, layers.hidden_bytes, pairs, replica.types.wide, "activations")
    return [(str(kind), work)]


def _layer(body: GraphBuilder, replica: Replica, batch: Batch, kind: LayerKind) -> GraphBuilder:
    layers = Layers(replica, batch, kind)
    given = body.parameter(f"{body.name}.x", layers.hidden_bytes)
    works = list(layers.layer())
    communicates = any(isinstance(work, Collective) for _, work in works)
    if replica.two_batch_overlap and communicates and batch.tokens > 1:
        a, b = (_phases(Layers(replica, half, kind).layer()) for half in batch.halves())
        chains = (Chain(body, given, f"{body.name}.{half}") for half in "ab")
        _interleave(a, b, *chains)
    else:
        Chain(body, given).run(works)
    return body


Phase = tuple[list[Named], Named]


def _phases(works: Iterable[Named]) -> list[Phase]:
    """Each collective with the kernels before it. Those after the last join the first."""
    phases: list[Phase] = []
    kernels: list[Named] = []
    for named in works:
        if isinstance(named[1], Collective):
            phases.append((kernels, named))
            kernels = []
        else:
            kernels.append(named)
    phases[0][0][:0] = kernels
    return phases


def _interleave(a: list[Phase], b: list[Phase], chain_a: Chain, chain_b: Chain) -> None:
    """B runs a phase behind, so its last collective opens the next layer's trip of the loop."""
    for (kernels_a, transfer_a), (kernels_b, _), (_, transfer_b) in zip(
        a, b, [b[-1], *b], strict=False
    ):
        started = chain_b.start(*transfer_b)
        chain_a.run(kernels_a)
        chain_b.finish(started)
        started = chain_a.start(*transfer_a)
        chain_b.run(kernels_b)
        chain_a.finish(started)
