"""The parts that training lowers a block's ops to. Each writes its forward and backward kernels."""

from dataclasses import dataclass, replace

from simulator.graph import NOTHING, Collective, Kernel, Matmul, Role
from simulator.workloads.blocks.ops import Tag
from simulator.workloads.training.body import Body


@dataclass(frozen=True)
class Part:
    name: str
    tag: Tag
    # What it keeps for its backward pass, and the size of its result.
    saved_bytes: float
    result_bytes: float

    def forward(self, body: Body) -> None:
        raise NotImplementedError

    def backward(self, body: Body) -> None:
        raise NotImplementedError

    def input_gradient(self, body: Body) -> None:
        """The half of the backward pass that the stage before waits for."""
        self.backward(body)

    def weight_gradient(self, body: Body) -> None:
        """The other half."""


@dataclass(frozen=True)
class Pointwise(Part):
    """A kernel that only streams memory. The bytes are those of a fully fused one."""

    read_bytes: float
    backward_read_bytes: float
    backward_written_bytes: float
    role: Role = Role.POINTWISE
    # As separate PyTorch ops, it moves this many times the bytes.
    passes: float = 1.0
    # The host reads its result, and so waits for it, before it launches more.
    is_read_by_host: bool = False

    def forward(self, body: Body) -> None:
        self._stream(body, self.name, self.read_bytes, self.result_bytes, self.is_read_by_host)

    def backward(self, body: Body) -> None:
        if written := self.backward_written_bytes:
            self._stream(body, f"{self.name}.grad", self.backward_read_bytes, written, False)

    def work(self, backward: bool) -> Kernel:
        if backward:
            return Kernel(round(self.backward_read_bytes), round(self.backward_written_bytes))
        return Kernel(round(self.read_bytes), round(self.result_bytes))

    def _stream(self, body: Body, name: str, read: float, written: float, waits: bool) -> None:
        if more := self.passes - 1:
            sizes = read * more, written * more
            source = body.value
            body.kernel(f"{name}.unfused", *sizes, Role.UNFUSED, shape=NOTHING)
            body.needs.append(source)
        body.kernel(name, read, written, self.role, host_waits=waits)


@dataclass(frozen=True)
class Exchange(Part):
    """A collective, and the one that carries its gradient back."""

    there: Collective | None
    back: Collective | None
    stream: str

    def forward(self, body: Body) -> None:
        if self.there:
            body.exchange(self.name, self.there, self.stream)

    def backward(self, body: Body) -> None:
        if self.back:
            body.exchange(f"{self.name}.grad", self.back, self.stream)


@dataclass(frozen=True)
class Product(Part):
    """A matmul of two activations."""

    work: Matmul
    # Whether the left operand has a gradient too.
    both_learn: bool = True

    def forward(self, body: Body) -> None:
        body.compute(self.name, self.work)

    def backward(self, body: Body) -> None:
        work = self.work
        if self.both_learn:
            body.needs.append(body.value)
            body.compute(f"{self.name}.grad", replace(work, n=work.k, k=work.n))
        body.compute(f"{self.name}.grad", replace(work, m=work.k, k=work.m))
