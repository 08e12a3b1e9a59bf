"""The op graph of one step."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from simulator.graph.ops import Alias, Kind, Op
from simulator.graph.software import Software

if TYPE_CHECKING:
    import networkx


@dataclass(frozen=True)
class Computation:
    """Ops in their given order, in which each follows its operands and control predecessors."""

    name: str
    ops: tuple[Op, ...]
    root: int

    @cached_property
    def done_of(self) -> Mapping[int, int]:
        """The position of each start's done, for the pairs that lie wholly in here."""
        ops = self.ops
        return {
            op.operands[0]: position
            for position, op in enumerate(ops)
            if op.kind is Kind.DONE and op.operands and ops[op.operands[0]].kind is Kind.START
        }

    @cached_property
    def callers(self) -> tuple[Op, ...]:
        return tuple(op for op in self.ops if op.calls)


@dataclass(frozen=True)
class Program:
    """What some ranks run: all of them in an SPMD module, or one pipeline stage's."""

    entry: str
    ranks: Sequence[int]


class Stage(StrEnum):
    """How far a graph has come, which says what its order is worth."""

    UNOPTIMISED = "unoptimised"  # its fusions are our estimate
    UNSCHEDULED = "unscheduled"  # as a latency-hiding scheduler would receive it
    FINAL = "final"  # in the order that its compiler or framework runs it


class Origin(NamedTuple):
    """What a compiler recorded of how a transfer came about."""

    # The user's file and line, as "model.py:57".
    source: str = ""
    # The number of collectives that were combined into it.
    parts: int = 1
    # It was moved into another trip of its loop.
    pipelined: bool = False


@dataclass(frozen=True)
class Graph:
    name: str
    # Only those that run as ops on a stream, callees before callers. Fused bodies are not here.
    computations: Mapping[str, Computation]
    programs: tuple[Program, ...]
    stage: Stage = Stage.UNSCHEDULED
    # Results of the entry that reuse a parameter's buffer; `operand` is the parameter's number.
    donated: tuple[Alias, ...] = ()
    # What the reader or builder had to assume. Every result repeats these as warnings.
    notes: tuple[str, ...] = ()
    # The file that it was read from, and XLA's fingerprint_before_lhs.
    source: str = ""
    fingerprint: str = ""
    # For a trace, the keys of the cluster on which its ops' `given_us` were measured.
    measured_on: Mapping[str, Any] | None = None
    # The releases of XLA that could have compiled it, oldest first; none if nothing tells.
    xla_releases: tuple[str, ...] = ()
    # The release to follow instead, if a user chose one.
    chosen_release: str = ""
    # The architecture that it was compiled for, such as sm_90, where a dump tells.
    compiled_for: str = ""
    # For a large module, the digest of the file that it was read from.
    cache_key: str = field(default="", compare=False)
    software: Software = Software()
    # By the name of a start.
    origins: Mapping[str, Origin] = field(default_factory=dict, compare=False)

    @property
    def title(self) -> str:
        """What reports call it: its file, since a compiler names every module alike."""
        file = PurePath(self.source).name
        return re.sub(r"(\.(hlo|txt|json|ya?ml|gz))+$", "", file) or self.name

    @property
    def is_trace(self) -> bool:
        return self.measured_on is not None

    @property
    def is_for_amd(self) -> bool:
        return self.compiled_for.startswith("gfx")

    @property
    def devices(self) -> int:
        return sum(len(program.ranks) for program in self.programs)

    @property
    def entry(self) -> Computation:
        """The first program's entry."""
        return self.computations[self.programs[0].entry]

    def __repr__(self) -> str:
        ops = sum(len(each.ops) for each in self.computations.values())
        return f"<Graph {self.title}: {ops:,} ops on {self.devices:,} GPUs, {self.stage}>"

    def ops(self) -> Iterator[Op]:
        for computation in self.computations.values():
            yield from computation.ops

    def executions(self, program: Program | None = None) -> dict[str, int]:
        """How often a rank runs each computation in a step. Every branch counts as taken."""
        runs = {(program or self.programs[0]).entry: 1}
        for name in reversed(list(self.computations)):
            for op in self.computations[name].callers if name in runs else ():
                for callee, times in calls_made(op):
                    runs[callee] = runs.get(callee, 0) + runs[name] * times
        return runs

    def to_networkx(self, computation: str | None = None) -> "networkx.DiGraph":
        """One computation, by default the entry. Nodes hold `op`; edges say if `control`."""
        import networkx

        ops = (self.computations[computation] if computation else self.entry).ops
        digraph = networkx.DiGraph(name=self.name)
        digraph.add_nodes_from((op.name, {"op": op}) for op in ops)
        for op in ops:
            digraph.add_edges_from(((ops[p].name, op.name) for p in op.after), control=True)
            digraph.add_edges_from(((ops[p].name, op.name) for p in op.operands), control=False)
        return digraph


def calls_made(op: Op) -> list[tuple[str, int]]:
    """Each callee of an op with how often it runs. A loop of unknown length runs once."""
    if op.kind is not Kind.LOOP:
        return [(callee, 1) for callee in op.calls]
    trips = 1 if op.trips is None else op.trips
    return [(op.calls[0], trips), *((condition, trips + 1) for condition in op.calls[1:])]
