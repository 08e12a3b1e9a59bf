"""What a compiler did otherwise between two compiles of one program.

Pipelining was lost: 217 all-gathers ran a trip ahead or behind, and now none do.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from simulator.base.units import format_us
from simulator.graph import Attention, Collective, CollectiveKind, Graph, Kind, Matmul
from simulator.reports.explain.breakdown import StepBreakdown
from simulator.reports.explain.diff import signed_us

# A smaller change in a count is the peeling of a trip, or chance.
_NOTABLE = 0.1


@dataclass
class _Tally:
    """Of one kind of collective, over a step."""

    runs: int = 0
    # These count each collective that a combined one was made of.
    parts: int = 0
    pipelined: int = 0
    size_bytes: int = 0
    exposed_us: float = 0.0


@dataclass
class _Compile:
    collectives: dict[CollectiveKind, _Tally] = field(default_factory=dict)
    flops: int = 0
    # By a loop's label: the heavy ops of one trip, and its trips.
    loops: dict[str, tuple[int, int]] = field(default_factory=dict)

    def __getitem__(self, kind: CollectiveKind) -> _Tally:
        return self.collectives.get(kind, _Tally())


def causes_between(before: StepBreakdown, after: StepBreakdown) -> list[str]:
    graphs = before.timeline.schedule.graph, after.timeline.schedule.graph
    if (
        not all(graph.fingerprint for graph in graphs)
        or graphs[0].source == graphs[1].source != "<jax>"
    ):
        return []
    if graphs[0].fingerprint == graphs[1].fingerprint:
        return [
            "XLA's scheduler received the same module both times, so only the order can differ."
        ]
    a, b = _tally(before), _tally(after)
    kinds = sorted({*a.collectives, *b.collectives})
    kinds.sort(key=lambda kind: -abs(b[kind].exposed_us - a[kind].exposed_us))
    found = [cause for kind in kinds for cause in _of_collectives(kind, a[kind], b[kind])]
    return [*found, *_of_compute(a, b)]


def _tally(side: StepBreakdown) -> _Compile:
    found = _Compile(loops=_loops(side.timeline.schedule.graph))
    for entry in side.op_profile.values():
        op, work = entry.op, entry.op.work
        if op.kind is Kind.START and isinstance(work, Collective):
            tally, origin = found.collectives.setdefault(work.kind, _Tally()), side.origin(op)
            tally.runs += entry.runs
            tally.parts += entry.runs * origin.parts
            tally.pipelined += entry.runs * origin.parts * origin.pipelined
            tally.size_bytes += entry.runs * work.buffer_bytes
            tally.exposed_us += entry.exposed_us
        elif isinstance(work, Matmul | Attention):
            found.flops += entry.runs * work.flops
    return found


def _loops(graph: Graph) -> dict[str, tuple[int, int]]:
    def heavy(name: str) -> int:
        kinds = Counter(type(op.work) for op in graph.computations[name].ops if op.does_work)
        return kinds[Matmul] + kinds[Attention]

    loops = [op for op in graph.ops() if op.kind is Kind.LOOP and op.label]
    return {op.label: (heavy(op.calls[0]), op.trips or 0) for op in loops}


def _differ(a: float, b: float) -> bool:
    return abs(a - b) > _NOTABLE * max(a, b)


def _of_collectives(kind: CollectiveKind, a: _Tally, b: _Tally) -> Iterator[str]:
    if not (a.runs and b.runs):
        return
    cost = f"Their exposed time goes from {format_us(a.exposed_us)} to {format_us(b.exposed_us)}."
    if abs(a.pipelined / a.parts - b.pipelined / b.parts) > _NOTABLE:
        what = "lost" if b.pipelined / b.parts < a.pipelined / a.parts else "gained"
        yield (
            f"Pipelining of {kind}s was {what}: {a.pipelined:,} of {a.parts:,} ran in another trip "
            f"of their loop, and now {b.pipelined:,} of {b.parts:,} do. {cost}"
        )
        cost = ""
    if _differ(a.parts / a.runs, b.parts / b.runs):
        what = "more" if b.parts / b.runs > a.parts / a.runs else "less"
        yield (
            f"The {kind}s are combined {what}: {a.parts:,} ran as {a.runs:,} ops, and now "
            f"{b.parts:,} run as {b.runs:,}. {cost}"
        ).rstrip()


def _of_compute(a: _Compile, b: _Compile) -> Iterator[str]:
    permute = CollectiveKind.PERMUTE
    for old, new, verb in ((a, b, "are now"), (b, a, "are no longer")):
        ends = CollectiveKind.ALL_GATHER, CollectiveKind.REDUCE_SCATTER
        fewer = [f"{kind}s" for kind in ends if new[kind].size_bytes < old[kind].size_bytes]
        if fewer and new[permute].runs > 2 * old[permute].runs:
            change = signed_us(b[permute].exposed_us - a[permute].exposed_us)
            yield (
                f"Some {' and '.join(fewer)} {verb} collective matmuls: the permutes go from "
                f"{a[permute].runs:,} to {b[permute].runs:,}, and their exposed time by {change}."
            )
        pairs = [(old.loops[label], new.loops[label]) for label in old.loops if label in new.loops]
        if any(x[0] and y[0] >= 1.5 * x[0] and y[1] <= x[1] // 2 for x, y in pairs):
            yield f"Loops {verb} double-buffered, which puts two trips into one body."
    if abs(a.flops - b.flops) > 0.01 * a.flops > 0:
        yield (
            f"Matmuls and attention do {b.flops / a.flops - 1:+.1%} FLOPs, so the program, its "
            "sharding or what is recomputed differs."
        )
