"""What a graph holds, per GPU and step: the answer of `lhsim inspect`.

collective       groups   where          count     size
all-gather       1 × 16   across nodes     184  5.5 GiB
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, NamedTuple

from simulator.base.text import counted
from simulator.base.units import format_bytes
from simulator.graph import Attention, Collective, Graph, Groups, Kernel, Kind, Matmul, Program
from simulator.hardware.cluster import Cluster
from simulator.reports.tables import Table
from simulator.workloads.workload import Figure


@dataclass
class Traffic:
    count: int = 0
    cross_node: int = 0
    operand_bytes: int = 0
    result_bytes: int = 0

    def add(self, work: Collective, crosses: bool, runs: int) -> None:
        self.count += runs
        self.cross_node += runs * crosses
        self.operand_bytes += runs * work.operand_bytes
        self.result_bytes += runs * work.result_bytes


class Pattern(NamedTuple):
    kind: str
    groups: str
    crosses: bool


@dataclass(frozen=True)
class Contents:
    graph: Graph
    program: Program
    flops: Counter[str]
    kernels: int
    custom_calls: Counter[str]
    by_kind: dict[str, Traffic]
    by_pattern: dict[Pattern, Traffic]
    # Of the model that it was built from, if any.
    figures: Sequence[Figure] = ()

    @property
    def warnings(self) -> list[str]:
        return list(self.graph.notes)

    def to_dict(self) -> dict[str, Any]:
        graph = self.graph
        return {
            "name": graph.name,
            "source": graph.source,
            "stage": str(graph.stage),
            "xla_release": graph.xla_releases[-1] if graph.xla_releases else None,
            "gpus": graph.devices,
            "programs": len(graph.programs),
            "ops": len(graph.computations[self.program.entry].ops),
            "kernels": self.kernels,
            **{
                f"{sort}_flops": self.flops[sort] for sort in ("matmul", "attention", "convolution")
            },
            "collectives": {kind: asdict(traffic) for kind, traffic in self.by_kind.items()},
            "custom_calls": dict(self.custom_calls),
            "trip_counts": {op.calls[0]: op.trips for op in graph.ops() if op.kind is Kind.LOOP},
            **{figure.key: figure.value for figure in self.figures},
            "warnings": self.warnings,
        }

    def tables(self) -> list[Table]:
        facts = self.to_dict()
        rows = [("ops in the entry", f"{facts['ops']:,}"), ("kernels run", f"{self.kernels:,}")]
        rows[:0] = [(each.label, each.text.rstrip("; ")) for each in self.figures if each.label]
        rows += [(sort, f"{flops / 1e12:,.4g} TFLOP") for sort, flops in self.flops.items()]
        rows += [(f"calls of {name}", f"{runs:,}") for name, runs in self.custom_calls.items()]
        rows += [
            (f"trips of {body}", str(n or "unknown")) for body, n in facts["trip_counts"].items()
        ]
        traffic = [
            (
                pattern.kind,
                pattern.groups,
                "across nodes" if pattern.crosses else "inside a node",
                f"{each.count:,}",
                format_bytes(each.operand_bytes),
                format_bytes(each.result_bytes),
            )
            for pattern, each in sorted(self.by_pattern.items())
        ]
        title = f"{self.graph.title}: {counted(facts['gpus'], 'GPU')}, {facts['stage']}"
        if self.graph.xla_releases:
            title += f", from JAX {' or '.join(self.graph.xla_releases)}"
        if facts["programs"] > 1:
            title += f"; the busiest of {facts['programs']} programs"
        header = ("kind", "groups", "where", "count", "operands", "results")
        return [
            Table(title, (), rows),
            Table(
                "Collectives, per GPU and step",
                header,
                traffic,
                3,
                caption="" if traffic else "none",
            ),
        ]


def contents_of(graph: Graph, cluster: Cluster, figures: Sequence[Figure] = ()) -> Contents:
    """Of a graph with several programs, the one with the most FLOPs."""
    each = (_contents(graph, program, cluster.gpus_per_node) for program in graph.programs)
    return replace(max(each, key=lambda contents: contents.flops.total()), figures=figures)


def _contents(graph: Graph, program: Program, gpus_per_node: int) -> Contents:
    @cache
    def crosses(groups: Groups) -> bool:
        return any(min(g) // gpus_per_node != max(g) // gpus_per_node for g in groups.members)

    flops, custom_calls, kernels = Counter[str](), Counter[str](), 0
    by_kind: dict[str, Traffic] = {}
    by_pattern: dict[Pattern, Traffic] = {}
    for name, runs in graph.executions(program).items():
        for op in (op for op in graph.computations[name].ops if op.does_work):
            work = op.work
            if isinstance(work, Collective):
                for each in work.members:
                    pattern = Pattern(str(each.kind), str(each.groups), crosses(each.groups))
                    by_kind.setdefault(pattern.kind, Traffic()).add(each, pattern.crosses, runs)
                    by_pattern.setdefault(pattern, Traffic()).add(each, pattern.crosses, runs)
                continue
            kernels += runs
            if op.custom_call:
                custom_calls[op.custom_call] += runs
            if isinstance(work, Matmul):
                flops["convolution" if work.convolution else "matmul"] += work.flops * runs
            elif isinstance(work, Attention):
                flops["attention"] += work.flops * runs
            elif isinstance(work, Kernel) and work.tensor_dtype:
                flops["matmul"] += work.flops * runs
    return Contents(graph, program, flops, kernels, custom_calls, by_kind, by_pattern)
