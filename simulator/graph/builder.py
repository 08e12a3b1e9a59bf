"""Graphs written in Python.

b = GraphBuilder("layer", devices=16)
w = b.collective("w", "all-gather", "256 MiB")
h = b.matmul("h", m=4096, n=4096, k=4096)
b.matmul("y", h, w, m=4096, n=32768, k=4096)
graph = b.build()

Ops are known by their names, and the order of the calls is the graph's given order.
"""

from collections.abc import Sequence
from typing import Any

from simulator.base import limits
from simulator.base.errors import InputError, unknown
from simulator.base.units import parse_bytes, parse_us
from simulator.graph.checks import check_work
from simulator.graph.graph import Computation, Graph, Program, Stage
from simulator.graph.groups import Groups
from simulator.graph.ops import COLLECTIVE_STREAM, Alias, Kind, Op
from simulator.graph.shapes import NOTHING, Shape
from simulator.graph.work import (
    Attention,
    Collective,
    CollectiveKind,
    HostCopy,
    Kernel,
    Matmul,
    Work,
)

Size = int | str


class GraphBuilder:
    """Builds one computation; `body` gives a builder for another one of the same graph.

    Every method that adds an op also takes `after`, the names of its control predecessors,
    `time`, which overrides every cost model, and `label`.
    """

    def __init__(self, name: str = "main", devices: int = 1) -> None:
        if not 1 <= devices <= limits.MAX_RANKS:
            raise InputError(f"a graph runs on 1 to {limits.MAX_RANKS:,} GPUs, not {devices}.")
        self.name = name
        self.devices = devices
        # The op whose value the computation returns, if that is not its last.
        self.result: str | None = None
        self._ops: list[Op] = []
        self._positions: dict[str, int] = {}
        self._parameters = 0
        self._builders = {name: self}

    def parameter(self, name: str, size: Size = 0, **options: Any) -> str:
        """An input, such as a weight. The entry's inputs stay in memory for the whole step."""
        self._parameters += 1
        shape = Shape.of_bytes(parse_bytes(size))
        usual: dict[str, Any] = {
            "opcode": "parameter",
            "shape": shape,
            "number": self._parameters - 1,
        }
        return self.add(name, Kind.PARAMETER, **(usual | options))

    def matmul(
        self,
        name: str,
        *inputs: str,
        m: int,
        n: int,
        k: int,
        batch: int = 1,
        dtype: str = "bf16",
        **options: Any,
    ) -> str:
        out_dtype = dtype if dtype in ("f16", "f32", "f64") else "bf16"
        work = Matmul(m, n, k, batch, dtype, dtype, out_dtype)
        return self.compute(name, work, *inputs, **options)

    def kernel(
        self,
        name: str,
        *inputs: str,
        size: Size = 0,
        read: Size | None = None,
        flops: int = 0,
        **options: Any,
    ) -> str:
        """Any other kernel. It writes `size` bytes and, unless told, reads all of its inputs."""
        if read is None:
            read = sum(self.shape_of(each).size_bytes for each in inputs)
        work = Kernel(parse_bytes(read), parse_bytes(size), flops)
        return self.compute(name, work, *inputs, **options)

    def collective(
        self,
        name: str,
        kind: str,
        size: Size,
        *inputs: str,
        groups: int | Sequence[Sequence[int]] | None = None,
        **options: Any,
    ) -> str:
        """A collective as a start and, under `name`, its done. `size` is as in nccl-tests.

        `groups` is a number of neighbouring GPUs, or lists of ranks, or for a permute, send or
        recv, (source, target) pairs. By default all GPUs form one group, or one ring.
        """
        if kind not in set(CollectiveKind):
            raise InputError(unknown("collective", kind, map(str, CollectiveKind)))
        what = CollectiveKind(kind)
        work = Collective(what, parse_bytes(size), groups_for(what, groups, self.devices))
        return self.done(name, self.start(f"{name}.start", work, *inputs, **options))

    def body(self, name: str) -> "GraphBuilder":
        """A builder for a computation that `loop` or `call` can run."""
        if name in self._builders:
            raise InputError(f'two computations are named "{name}". Rename one.')
        body = self._builders[name] = GraphBuilder(name, self.devices)
        body._builders = self._builders
        return body

    def loop(
        self, name: str, body: "GraphBuilder | str", trips: int | None, *inputs: str, **options: Any
    ) -> str:
        if trips is not None and not 0 <= trips <= limits.MAX_TRIPS:
            raise InputError(f"a loop runs 0 to {limits.MAX_TRIPS:,} times, not {trips}.")
        usual: dict[str, Any] = {"opcode": "while", "calls": (_name_of(body),), "trips": trips}
        return self.add(name, Kind.LOOP, *inputs, **(usual | options))

    def call(self, name: str, body: "GraphBuilder | str", *inputs: str, **options: Any) -> str:
        usual: dict[str, Any] = {"opcode": "call", "calls": (_name_of(body),)}
        return self.add(name, Kind.CALL, *inputs, **(usual | options))

    def compute(self, name: str, work: Work, *inputs: str, **options: Any) -> str:
        """A kernel on the compute stream."""
        check_work(work, self.devices)
        opcode, target = spelling(work)
        usual: dict[str, Any] = {"opcode": opcode, "target": target, "shape": _result(work)}
        return self.add(name, Kind.KERNEL, *inputs, work=work, **(usual | options))

    def start(self, name: str, work: Work, *inputs: str, **options: Any) -> str:
        """Work for another stream. Pass the name to `done`."""
        check_work(work, self.devices)
        opcode, target = spelling(work)
        if not isinstance(work, Collective | HostCopy):
            opcode, target = "async-start", opcode
        usual: dict[str, Any] = {
            "opcode": opcode,
            "target": target,
            "shape": _result(work),
            "stream": _stream(work),
        }
        return self.add(name, Kind.START, *inputs, work=work, **(usual | options))

    def done(self, name: str, start: str, **options: Any) -> str:
        op = self._ops[self._position(start)]
        usual: dict[str, Any] = {
            "opcode": op.opcode.removesuffix("-start") + "-done",
            "target": op.target,
            "shape": op.shape,
            "work": op.work,
            "label": op.label,
            "aliases": (Alias((), 0),),
        }
        return self.add(name, Kind.DONE, start, **(usual | options))

    def add(
        self,
        name: str,
        kind: Kind,
        *inputs: str,
        after: Sequence[str] = (),
        time: str | None = None,
        **fields: Any,
    ) -> str:
        """Any op. `fields` are those of `Op`."""
        if name in self._positions:
            raise InputError(f'two ops are named "{name}". Rename one.')
        if time is not None:
            fields["given_us"] = parse_us(time)
        operands = tuple(map(self._position, inputs))
        if after:
            fields["after"] = tuple(
                map(self._position, [after] if isinstance(after, str) else after)
            )
        self._ops.append(Op(name, kind, operands, **fields))
        self._positions[name] = len(self._ops) - 1
        return name

    def shape_of(self, name: str) -> Shape:
        return self._ops[self._position(name)].shape

    def build(
        self,
        programs: Sequence[Program] | None = None,
        stage: Stage = Stage.UNSCHEDULED,
        notes: Sequence[str] = (),
    ) -> Graph:
        """The finished graph.

        By default every GPU runs this computation; `programs` names an entry for each stage.
        """
        programs = programs or [Program(self.name, range(self.devices))]
        computations: dict[str, Computation] = {}
        for program in programs:
            self._collect(program.entry, computations, ())
        return Graph(self.name, computations, tuple(programs), stage, notes=tuple(notes))

    def _collect(self, name: str, into: dict[str, Computation], path: tuple[str, ...]) -> None:
        if name in into:
            return
        if name in path or len(path) > limits.MAX_NESTING:
            raise InputError(f'"{name}" calls itself, or nests over {limits.MAX_NESTING} deep.')
        if name not in self._builders:
            raise InputError(unknown("computation", name, self._builders))
        builder = self._builders[name]
        ops = tuple(builder._ops)
        if not ops:
            raise InputError(f'the computation "{name}" has no ops. Add one.')
        for op in ops:
            for callee in op.calls:
                self._collect(callee, into, (*path, name))
        into[name] = Computation(name, ops, builder._position(builder.result or ops[-1].name))

    def _position(self, name: str) -> int:
        try:
            return self._positions[name]
        except KeyError:
            raise InputError(unknown("op", name, self._positions)) from None


def groups_for(
    kind: CollectiveKind, groups: int | Sequence[Sequence[int]] | None, devices: int
) -> Groups:
    """Groups from a size, from lists of ranks, or by default of all GPUs."""
    if groups is not None and not isinstance(groups, int):
        return Groups(tuple(map(tuple, groups)), kind.is_pairwise)
    size = devices if groups is None else groups
    if size > devices:
        raise InputError(f"a group of {size} is larger than the {devices} GPUs that there are.")
    if size < 1 or devices % size:
        raise InputError(f"{devices} GPUs do not divide into groups of {size}.")
    whole = Groups.strided(devices, size)
    if not kind.is_pairwise:
        return whole
    return Groups.pairs(
        (rank, group[(place + 1) % size])
        for group in whole.members
        for place, rank in enumerate(group)
    )


def _name_of(body: GraphBuilder | str) -> str:
    return body if isinstance(body, str) else body.name


def spelling(work: Work) -> tuple[str, str]:
    """The opcode and target that XLA would give this work, which its estimators go by."""
    match work:
        case Matmul():
            return "custom-call", "__cublas$lt$matmul"
        case Attention():
            return "custom-call", "__cudnn$fmhaSoftmax" + "Backward" * work.backward
        case Kernel():
            return "fusion", "kLoop"
        case HostCopy():
            return "copy-start", ""
        case Collective(kind="send" | "recv"):
            return str(work.kind), ""
        case Collective(kind="all-reduce" | "all-gather" | "collective-permute"):
            return f"{work.kind}-start", ""
    return "async-start", str(work.kind)


def _stream(work: Work) -> str:
    if isinstance(work, Collective):
        return COLLECTIVE_STREAM
    if isinstance(work, HostCopy):
        return "to-host" if work.to_host else "from-host"
    return "async-compute"


def _result(work: Work) -> Shape:
    match work:
        case Matmul():
            return Shape(work.out_dtype, (work.batch, work.m, work.n))
        case Attention():
            return Shape(work.dtype, (work.batch, work.q_len, work.heads, work.v_head_dim))
        case Kernel():
            return Shape.of_bytes(work.written_bytes)
        case HostCopy():
            return Shape("u8", (work.size_bytes,), on_host=work.to_host)
    return NOTHING if work.kind is CollectiveKind.SEND else Shape.of_bytes(work.result_bytes)
