"""A scheduled step as Chakra execution traces, one for each rank, for ASTRA-sim.

Loops are unrolled. A node's dependencies are those of the schedule: the kernel before it, the
transfer before it on its stream, and the transfers that were waited for in between.
"""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simulator.base.errors import InputError
from simulator.base.files import PathLike, atomic_outputs
from simulator.base.text import counted
from simulator.execution.timeline import Span, Timeline
from simulator.formats.traces.chakra_nodes import (
    COMM_TYPES,
    GROUPS_SUFFIX,
    Node,
    NodeType,
    encode_nodes,
)
from simulator.graph import COMPUTE_STREAM, HOST_SYNC, Collective, CollectiveKind, Graph, Kind
from simulator.scenario.chain import result_of
from simulator.scenario.overrides import Overrides
from simulator.scenario.scenario import Target, load_scenario
from simulator.scenario.stages import Stages

MAX_NODES = 20_000_000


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
    stem, shared, count = _prepared(prefix), _Shared(), 0
    # Ranks from two exports would wait for each other for ever.
    with atomic_outputs() as outputs:
        for rank, spans in _spans_by_rank(result.timeline):
            nodes = _RankWriter(rank, spans, shared).nodes
            count += len(nodes)
            with outputs.open(f"{stem}.{rank}.et") as file:
                file.write(encode_nodes(nodes))
        groups = (f'  "{name}": {json.dumps(ranks)}' for ranks, name in shared.groups.items())
        with outputs.open(stem + GROUPS_SUFFIX) as file:
            file.write(("{\n" + ",\n".join(groups) + "\n}\n").encode())
    warnings = (*result.warnings, *shared.warnings())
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
    count = sum(
        len(program.ranks) * runs * working[name]
        for program in graph.programs
        for name, runs in graph.executions(program).items()
    )
    if count > MAX_NODES:
        raise InputError(
            f"Chakra has no loops and a file for each rank, so this step would take {count:,} "
            f"nodes, over the limit of {MAX_NODES:,}. Use fewer GPUs, layers or microbatches."
        )


def _spans_by_rank(timeline: Timeline) -> Iterator[tuple[int, list[Span]]]:
    for role in {id(each.program): each for each in timeline.ranks}.values():
        spans = list(role.spans())
        yield from ((rank, spans) for rank in role.program.ranks)


class _Shared:
    """What the ranks' files must agree on."""

    def __init__(self) -> None:
        self.groups: dict[tuple[int, ...], str] = {}
        self.tags: dict[Hashable, int] = {}
        # By tag, the sends less the recvs.
        self.unreceived: Counter[int] = Counter()
        self.has_side_kernels = False

    def group_name(self, ranks: tuple[int, ...]) -> str:
        """ASTRA-sim takes a name for a number, and 0 for all ranks."""
        return self.groups.setdefault(tuple(sorted(ranks)), str(len(self.groups) + 1))

    def warnings(self) -> Iterator[str]:
        if self.has_side_kernels:
            yield (
                "Kernels and copies on side streams are compute nodes, which ASTRA-sim runs one "
                "at a time, so there they overlap no other kernel."
            )
        if lone := sum(map(abs, self.unreceived.values())):
            yield (
                f"{counted(lone, 'send or recv node')} lack their other end, and ASTRA-sim will "
                "wait for it for ever. Export from a trace of every rank."
            )


class _RankWriter:
    def __init__(self, rank: int, spans: Iterable[Span], shared: _Shared) -> None:
        self.nodes: list[Node] = []
        self._rank, self._shared = rank, shared
        # For the host and for each stream, what its next node follows.
        self._last: dict[str | None, list[int]] = {}
        self._ends: dict[tuple[str, int], list[int]] = {}
        self._streams = {COMPUTE_STREAM: 0}
        self._remainders_us: dict[str | None, float] = {}
        self._issued: Counter[Hashable] = Counter()
        for span in spans:
            if span.op.opcode == HOST_SYNC:
                self._sync(span)
            elif span.op.kind is Kind.KERNEL or span.stream != COMPUTE_STREAM:
                self._work(span)
            elif span.awaits:
                awaited = self._ends.get((span.awaits.computation, span.awaits.position), [])
                self._ends[span.computation, span.position] = awaited
                self._last[COMPUTE_STREAM] = self._last.get(COMPUTE_STREAM, []) + awaited

    def _sync(self, span: Span) -> None:
        self._launch(span)
        awaited = [n for p in span.op.operands for n in self._ends.get((span.computation, p), [])]
        self._on_host(span.op.name, 0.0, awaited)

    def _launch(self, span: Span) -> list[int]:
        """Only a graph that states the host's times has nodes for it."""
        if span.op.host_us:
            self._on_host(f"launch {span.op.name}", span.op.host_us, [])
        return self._last.get(None, [])

    def _on_host(self, name: str, time_us: float, awaited: list[int]) -> None:
        after, whole_us = self._last.get(None, []) + awaited, self._whole_us(None, time_us)
        self._last[None] = [self._add(name, NodeType.COMP, after, whole_us, is_cpu_op=True)]

    def _work(self, span: Span) -> None:
        op, work, stream = span.op, span.op.work, span.stream
        after = self._launch(span) + self._last.get(COMPUTE_STREAM, []) + self._last.get(stream, [])
        number = self._streams.setdefault(stream, len(self._streams))
        if isinstance(work, Collective) and work.meets.size > 1:
            added: list[int] = []
            for each in work.members:
                time_us = self._whole_us(stream, span.cost.time_us / len(work.members))
                added = self._collective(op.name, each, added or after, time_us, number) or added
        else:
            time_us = self._whole_us(stream, span.cost.time_us)
            self._shared.has_side_kernels |= stream != COMPUTE_STREAM
            sizes = {
                "num_ops": getattr(work, "flops", 0),
                "tensor_size": getattr(work, "moved_bytes", getattr(work, "size_bytes", 0)),
            }
            added = [self._add(op.name, NodeType.COMP, after, time_us, stream=number, **sizes)]
        self._ends[span.computation, span.position] = added
        self._last[stream] = added or self._last.get(stream, [])
        if op.host_waits:
            self._on_host(f"wait for {op.name}", 0.0, added)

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
                comm_size=work.operand_bytes,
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

    def _whole_us(self, stream: str | None, time_us: float) -> int:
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
