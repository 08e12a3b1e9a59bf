"""A graph file's outline: its computations, their order of ops, and who runs them."""

from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from pydantic import Field

from simulator.base import limits
from simulator.base.documents import Document
from simulator.base.errors import InputError, Key, unknown
from simulator.base.spec import Count, Spec, Version, parse_spec
from simulator.formats.graph_file.exact import ExactOp, with_groups
from simulator.formats.graph_file.short import ShortOp
from simulator.formats.xla_release import ReleaseName
from simulator.graph import Alias, Graph, Groups, Launcher, Program, Software, Stage
from simulator.graph.builder import GraphBuilder


class _Program(Spec):
    entry: str
    ranks: tuple[int, ...] = Field(min_length=1)


class _File(Spec):
    version: Version = 1
    name: str | None = None
    description: str = ""
    gpus: Count | None = Field(default=None, le=limits.MAX_RANKS)
    ops: list[dict[str, Any]] | None = None
    computations: dict[str, list[dict[str, Any]]] = Field(default_factory=dict)
    entry: str = "main"
    programs: list[_Program] | None = None
    roots: dict[str, str] = Field(default_factory=dict)
    groups: tuple[Groups, ...] = ()
    stage: Stage = Stage.UNSCHEDULED
    donated: tuple[Alias, ...] = ()
    notes: tuple[str, ...] = ()
    fingerprint: str = ""
    measured_on: dict[str, Any] | None = None
    xla_releases: tuple[ReleaseName, ...] = ()
    compiled_for: str = ""
    stack: str = ""
    launcher: Launcher = Launcher.RUNTIME


def parse_graph(document: Document, devices: int | None = None) -> Graph:
    """`devices` is the number of GPUs if the file states none."""
    file = parse_spec(_File, document)
    try:
        graph = _build(file, file.gpus or devices or 8)
    except InputError as error:
        raise document.locate(error) from None
    name = file.name or (document.path.name.partition(".")[0] if document.path else file.entry)
    source = str(document.path or "")
    return replace(
        graph,
        name=name,
        source=source,
        donated=file.donated,
        fingerprint=file.fingerprint,
        measured_on=file.measured_on,
        xla_releases=file.xla_releases,
        compiled_for=file.compiled_for,
        software=Software(file.stack, file.launcher),
    )


def _build(file: _File, devices: int) -> Graph:
    sections: dict[str, Key] = {name: ("computations", name) for name in file.computations}
    bodies = dict(file.computations)
    if file.ops is not None:
        if file.entry in bodies:
            raise InputError("this name is taken by `ops`. Rename it.", key=sections[file.entry])
        sections[file.entry], bodies[file.entry] = ("ops",), file.ops
    if sum(map(len, bodies.values())) > limits.MAX_FILE_OPS:
        raise InputError(f"a graph file may hold {limits.MAX_FILE_OPS:,} ops at most.")
    programs = _programs(file, devices)
    for program in programs:
        if program.entry not in bodies:
            raise InputError(f'there is no "{program.entry}" to run. List its ops under `ops`.')
    top = GraphBuilder(programs[0].entry, devices)
    for name, body in bodies.items():
        builder = top if name == top.name else top.body(name)
        try:
            _fill(builder, body, file.groups, list(bodies))
            builder.result = file.roots.get(name)
        except InputError as error:
            raise error.under(*sections[name]) from None
    return top.build(programs, file.stage, file.notes)


def _programs(file: _File, devices: int) -> list[Program]:
    if file.programs is None:
        return [Program(file.entry, range(devices))]
    if sorted(rank for each in file.programs for rank in each.ranks) != list(range(devices)):
        problem = f"each of the ranks 0 to {devices - 1} must run exactly one program."
        raise InputError(problem, key=("programs",))
    return [Program(each.entry, each.ranks) for each in file.programs]


def _fill(
    builder: GraphBuilder,
    body: Sequence[dict[str, Any]],
    groups: Sequence[Groups],
    computations: Sequence[str],
) -> None:
    if not body:
        raise InputError("there are no ops here. Add one.")
    entries: list[ShortOp | ExactOp] = []
    for number, raw in enumerate(body):
        try:
            if "kind" in raw:
                entries.append(parse_spec(ExactOp, Document(with_groups(raw, groups))))
            else:
                entries.append(parse_spec(ShortOp, Document(raw)))
        except InputError as error:
            raise error.under(number) from None
    for number in _dependency_order(entries):
        entry = entries[number]
        callees = entry.calls if isinstance(entry, ExactOp) else [entry.loop, entry.call]
        try:
            for callee in callees:
                if callee is not None and callee not in computations:
                    raise InputError(unknown("computation", callee, computations))
            entry.add_to(builder)
        except InputError as error:
            raise error.under(number) from None


def _dependency_order(entries: Sequence[ShortOp | ExactOp]) -> list[int]:
    """The order of the file, but with each op after those that it names."""
    numbers: dict[str, int] = {}
    for number, entry in enumerate(entries):
        if numbers.setdefault(entry.name, number) != number:
            raise InputError(f'two ops are named "{entry.name}". Rename one.', key=(number, "name"))
    sorter = TopologicalSorter[int]()
    for number, entry in enumerate(entries):
        for key, names in (("inputs", entry.inputs), ("after", entry.after)):
            for name in names:
                if name not in numbers:
                    raise InputError(unknown("op", name, numbers), key=(number, key))
            sorter.add(number, *(numbers[name] for name in names))
    try:
        sorter.prepare()
    except CycleError as error:
        cycle = error.args[1]
        path = " → ".join(entries[number].name for number in cycle[:12])
        raise InputError(
            f"these ops form a cycle: {path}. Remove an edge.", key=(cycle[0],)
        ) from None
    order: list[int] = []
    ready: list[int] = []
    while sorter.is_active():
        for number in sorter.get_ready():
            heappush(ready, number)
        order.append(heappop(ready))
        sorter.done(order[-1])
    return order
