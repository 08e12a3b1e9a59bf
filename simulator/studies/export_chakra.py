"""A scheduled step as Chakra execution traces, one for each rank, for ASTRA-sim.

Loops are unrolled. A node's dependencies are those of the schedule: the kernel before it, the
transfer before it on its stream, and the transfers that were waited for in between.

No node is the host's, since ASTRA-sim's statistics abort on one. Where a trace's GPU stood idle, a
compute node holds it for as long.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, atomic_outputs
from simulator.base.text import counted
from simulator.base.units import format_bytes, format_us
from simulator.costs.measured import size_from_time
from simulator.execution.settings import ExecutionSettings
from simulator.execution.timeline import Span, Timeline
from simulator.formats.traces.chakra_nodes import (
    COMM_TYPES,
    GROUPS_SUFFIX,
    IS_IDLE,
    Node,
    NodeType,
    encode_nodes,
)
from simulator.graph import COMPUTE_STREAM, HOST_SYNC, Collective, CollectiveKind, Graph, Kind
from simulator.graph.recorded import SIZE_UNKNOWN, Part, part_of
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages

MAX_NODES = 20_000_000
# One rank's are all in memory at once.
MAX_RANK_NODES = 5_000_000
# ASTRA-sim cuts a collective into `preferred-dataset-splits` chunks, and never ends if they come
# out empty. It enlarges a small one itself, unless that is an all-gather.
_LEAST_SHARD_BYTES = 1024


@dataclass(frozen=True)
class ChakraExport:
    prefix: str
    ranks: int
    nodes: int
    step_time_us: float
    warnings: tuple[str, ...]

    @property
    def groups_file(self) -> str:
        return self.prefix + GROUPS_SUFFIX

    def summary(self) -> str:
        return (
            f"Wrote {counted(self.nodes, 'node')} for {counted(self.ranks, 'rank')} to "
            f"{self.prefix}.RANK.et. Give ASTRA-sim:\n"
            f"  --workload-configuration={self.prefix} "
            f"--comm-group-configuration={self.groups_file}"
        )

    def to_dict(self) -> dict[str, Any]:
        keys = ("prefix", "groups_file", "ranks", "nodes", "step_time_us", "warnings")
        return {key: getattr(self, key) for key in keys}


def export_chakra(
    target: Target, prefix: PathLike, overrides: Overrides | None = None
) -> ChakraExport:
    """Write PREFIX.RANK.et and the communicator groups. Times are those of the truth."""
    scenario, stages = load_scenario(target, overrides), Stages()
    if getattr(scenario.settings.workload, "mode", "") == "serve":
        raise InputError("a server has no single step to export. Use mode prefill or decode.")
    job = stages.job(scenario)
    _check_size(job.graph)
    result = result_of(scenario, stages)
    stem, shared, count = _prepared(prefix), _Shared(result.timeline), 0
    execution = scenario.settings.execution
    # Ranks from two exports would wait for each other for ever.
    with atomic_outputs() as outputs:
        for rank, spans in _spans_by_rank(result.timeline):
            nodes = _RankWriter(rank, spans, shared, _pace(rank, execution)).nodes
            count += len(nodes)
            with outputs.open(f"{stem}.{rank}.et") as file:
                file.write(encode_nodes(nodes))
        groups = (f'  "{name}": {json.dumps(ranks)}' for ranks, name in shared.groups.items())
        with outputs.open(stem + GROUPS_SUFFIX) as file:
            file.write(("{\n" + ",\n".join(groups) + "\n}\n").encode())
    warnings = (*result.warnings, *shared.warnings())
    if execution.jitter or any(each != 1 for each in execution.stragglers.values()):
        warnings += (
            "Stragglers and jitter are in the compute nodes' durations. With `roofline-enabled`, "
            "ASTRA-sim ignores durations, and so these too.",
        )
    if Path(stale := f"{stem}.{job.graph.devices}.et").exists():
        warnings += (f"{stale} and any after it are left from a larger export. Remove them.",)
    return ChakraExport(stem, job.graph.devices, count, result.step_time_us, warnings)


def _prepared(prefix: PathLike) -> str:
    """A folder stands for the prefix `step` in it."""
    try:
        is_folder = str(prefix).endswith(("/", "\\")) or Path(prefix).is_dir()
        path = Path(prefix) / "step" if is_folder else Path(prefix)
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write there: {error.strerror}.", prefix) from None
    return str(path).removesuffix(".et")


def _check_size(graph: Graph) -> None:
    working = {name: sum(op.does_work for op in c.ops) for name, c in graph.computations.items()}
    each = [
        sum(runs * working[name] for name, runs in graph.executions(program).items())
        for program in graph.programs
    ]
    count = sum(len(p.ranks) * nodes for p, nodes in zip(graph.programs, each, strict=True))
    if count > MAX_NODES:
        raise InputError(
            f"Chakra has no loops and a file for each rank, so this step would take {count:,} "
            f"nodes, over the limit of {MAX_NODES:,}. Use fewer GPUs, layers or microbatches."
        )
    if max(each) > MAX_RANK_NODES:
        raise InputError(
            f"Chakra has no loops, so one rank would take {max(each):,} nodes, over the limit of "
            f"{MAX_RANK_NODES:,}. Use fewer layers or microbatches."
        )


def _spans_by_rank(timeline: Timeline) -> Iterator[tuple[int, list[Span]]]:
    """A program's ranks differ only in their pace. Its idle times are those of most of them."""
    by_count = sorted(timeline.ranks, key=lambda each: each.count)
    for role in sorted(
        {id(each.program): each for each in by_count}.values(), key=lambda r: r.rank
    ):
        spans = list(role.spans())
        yield from ((rank, spans) for rank in role.program.ranks)


def _pace(rank: int, settings: ExecutionSettings) -> Callable[[], float]:
    """The factor on each next kernel of a rank's compute stream, as the engine draws it."""
    slowdown = settings.stragglers.get(rank, 1.0)
    if not settings.jitter:
        return lambda: slowdown
    from simulator.execution.jitter import Jitter

    jitter = Jitter(settings.jitter, f"{settings.seed} {rank}")
    return lambda: slowdown * jitter.factor()


class _Shared:
    """What the ranks' files must agree on."""

    def __init__(self, timeline: Timeline) -> None:
        self.groups: dict[tuple[int, ...], str] = {}
        self.tags: dict[Hashable, int] = {}
        # By tag, the sends less the recvs.
        self.unreceived: Counter[int] = Counter()
        self.has_side_kernels = False
        # The most that any rank stands idle.
        self.idle_us = 0.0
        # The names of the collectives whose sizes were raised, and of those that had none.
        self.padded: set[str] = set()
        self._sizes: dict[tuple[Collective, float], int] = {}
        self._cluster, self.is_trace = timeline.cluster, timeline.is_trace

    def sized(self, span: Span, work: Collective) -> Collective:
        """With a size inferred from its time, if its trace recorded none."""
        if SIZE_UNKNOWN not in span.op.hints:
            return work
        if (key := (work, span.cost.time_us)) not in self._sizes:
            self._sizes[key] = size_from_time(*key, self._cluster)
        return replace(work, buffer_bytes=self._sizes[key])

    def operand_bytes(self, name: str, work: Collective) -> int:
        least_bytes = _LEAST_SHARD_BYTES if work.kind is CollectiveKind.ALL_GATHER else 1
        if work.operand_bytes < least_bytes:
            self.padded.add(name)
        return max(work.operand_bytes, least_bytes)

    def group_name(self, ranks: tuple[int, ...]) -> str:
        """ASTRA-sim takes a name for a number, and 0 for all ranks."""
        return self.groups.setdefault(tuple(sorted(ranks)), str(len(self.groups) + 1))

    def warnings(self) -> Iterator[str]:
        if self.has_side_kernels:
            yield (
                "Kernels and copies on side streams are compute nodes, which ASTRA-sim runs one "
                "at a time, so there they overlap no other kernel."
            )
        if self.idle_us:
            yield (
                f"The GPU's idle time, up to {format_us(self.idle_us)} a rank, is in compute nodes "
                "named `idle`, which ASTRA-sim counts as GPU time. "
                "Other streams' pauses are left out."
            )
        if self._sizes:
            yield "Where the trace has no size for a collective, one is inferred from its time."
        if self.padded:
            yield (
                f"{counted(len(self.padded), 'tiny collective')} had to be enlarged, an all-gather "
                f"to {format_bytes(_LEAST_SHARD_BYTES)} a rank, or ASTRA-sim would hang."
            )
        if lone := sum(map(abs, self.unreceived.values())):
            yield (
                f"{counted(lone, 'send or recv node')} lack their other end, and ASTRA-sim will "
                "wait for it for ever. Export from a trace of every rank."
            )


class _RankWriter:
    def __init__(
        self, rank: int, spans: Iterable[Span], shared: _Shared, pace: Callable[[], float]
    ) -> None:
        self.nodes: list[Node] = []
        self._rank, self._shared, self._pace = rank, shared, pace
        # For each stream, what its next node follows.
        self._last: dict[str, list[int]] = defaultdict(list)
        self._ends: dict[tuple[str, int], list[int]] = {}
        self._streams = {COMPUTE_STREAM: 0}
        self._remainders_us: dict[str, float] = {}
        self._issued: Counter[Hashable] = Counter()
        self._idle_us = 0.0
        for span, following in pairwise(chain(spans, [None])):
            assert span
            if span.stream != COMPUTE_STREAM:
                # A transfer's span comes before that of its start, which holds the wait for it.
                self._stand_idle(following or span)
                self._work(span)
            elif span.op.kind is Kind.KERNEL:
                self._stand_idle(span)
                self._work(span)
            elif span.awaits:
                awaited = self._ends.get((span.awaits.computation, span.awaits.position), [])
                self._ends[span.computation, span.position] = awaited
                self._last[COMPUTE_STREAM] = self._last[COMPUTE_STREAM] + awaited
        shared.idle_us = max(shared.idle_us, self._idle_us)

    def _stand_idle(self, span: Span) -> None:
        """Only a graph that states the host's times, or pauses, has nodes for them."""
        if span.op.host_us or span.op.pause_us:
            after = self._last[COMPUTE_STREAM]
            self._last[COMPUTE_STREAM] = self._idle(
                COMPUTE_STREAM, after, span.start_us - span.ready_us
            )

    def _idle(self, stream: str, after: list[int], time_us: float) -> list[int]:
        if not (whole_us := self._whole_us(stream, time_us)):
            return after
        self._idle_us += whole_us
        marks = {"stream": self._streams[stream], IS_IDLE: True}
        return [self._add("idle", NodeType.COMP, after, whole_us, **marks)]

    def _work(self, span: Span) -> None:
        op, work, stream = span.op, span.op.work, span.stream
        after = self._last[COMPUTE_STREAM] + self._last[stream]
        if stream != COMPUTE_STREAM and self._shared.is_trace:
            after += [n for p in op.operands for n in self._ends.get((span.computation, p), [])]
        number = self._streams.setdefault(stream, len(self._streams))
        time_us = span.cost.time_us * (self._pace() if stream == COMPUTE_STREAM else 1.0)
        if op.opcode == HOST_SYNC or part_of(op) is Part.HOST:
            added = self._idle(stream, sorted(set(after)), op.pause_us * (stream != COMPUTE_STREAM))
        elif isinstance(work, Collective) and work.meets.size > 1:
            added = []
            for each in self._shared.sized(span, work).members:
                whole_us = self._whole_us(stream, time_us / len(work.members))
                added = self._collective(op.name, each, added or after, whole_us, number) or added
        else:
            whole_us = self._whole_us(stream, time_us)
            self._shared.has_side_kernels |= stream != COMPUTE_STREAM
            sizes = {
                "num_ops": getattr(work, "flops", 0),
                "tensor_size": getattr(work, "moved_bytes", getattr(work, "size_bytes", 0)),
            }
            added = [self._add(op.name, NodeType.COMP, after, whole_us, stream=number, **sizes)]
        self._ends[span.computation, span.position] = added
        self._last[stream] = added or self._last[stream]

    def _collective(
        self, name: str, work: Collective, after: list[int], time_us: int, stream: int
    ) -> list[int]:
        if work.kind.is_pairwise:
            return list(self._sends_and_recvs(name, work, after, time_us))
        return [
            self._add(
                name,
                NodeType.COLLECTIVE,
                after,
                time_us,
                comm_type=COMM_TYPES.get(work.kind, COMM_TYPES[CollectiveKind.ALL_TO_ALL]),
                comm_size=self._shared.operand_bytes(name, work),
                pg_name=self._shared.group_name(group),
                stream=stream,
            )
            for group in work.groups.members
            if self._rank in group and work.group_size > 1
        ]

    def _sends_and_recvs(
        self, name: str, work: Collective, after: list[int], time_us: int
    ) -> Iterator[int]:
        ends = [(NodeType.SEND, 0)] * (work.kind is not CollectiveKind.RECV)
        ends += [(NodeType.RECV, -1)] * (work.kind is not CollectiveKind.SEND)
        for node_type, side in ends:
            for pair in work.groups.members:
                if pair[side] == self._rank and pair[0] != pair[-1]:
                    line = pair, work.channel, work.kind is CollectiveKind.PERMUTE
                    self._issued[line, side] += 1
                    tags = self._shared.tags
                    tag = tags.setdefault((line, self._issued[line, side]), len(tags))
                    self._shared.unreceived[tag] += 1 if node_type is NodeType.SEND else -1
                    places = {"comm_src": pair[0], "comm_dst": pair[-1], "comm_tag": tag}
                    yield self._add(
                        name, node_type, after, time_us, comm_size=work.buffer_bytes, **places
                    )

    def _whole_us(self, stream: str, time_us: float) -> int:
        """Chakra counts whole µs. What rounding takes from one node goes to its stream's next."""
        exact_us = time_us + self._remainders_us.get(stream, 0.0)
        whole_us = max(round(exact_us), 0)
        self._remainders_us[stream] = exact_us - whole_us
        return whole_us

    def _add(
        self, name: str, kind: NodeType, after: list[int], time_us: int, **attributes: int | str
    ) -> int:
        number, attributes = len(self.nodes), {"is_cpu_op": False} | attributes
        self.nodes.append(Node(number, name, kind, sorted(set(after)), time_us, attributes))
        return number
