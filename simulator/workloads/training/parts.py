"""The parts that training lowers a block's ops to. Each writes its forward and backward kernels."""

from dataclasses import dataclass, replace

from simulator.graph import Collective, Kernel, Matmul, Role
from simulator.workloads.blocks.ops import Tag
from simulator.workloads.training.body import Body
from simulator.workloads.training.eager import Directions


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
    # The host reads its result, and so waits for it, before it launches more.
    is_read_by_host: bool = False

    def forward(self, body: Body) -> None:
        sizes = self.read_bytes, self.result_bytes
        body.kernel(self.name, *sizes, self.role, host_waits=self.is_read_by_host)

    def backward(self, body: Body) -> None:
        if written := self.backward_written_bytes:
            body.kernel(f"{self.name}.grad", self.backward_read_bytes, written, self.role)

    def work(self, backward: bool) -> Kernel:
        if backward:
            return Kernel(round(self.backward_read_bytes), round(self.backward_written_bytes))
        return Kernel(round(self.read_bytes), round(self.result_bytes))


@dataclass(frozen=True)
class Unfused(Part):
    """Such a kernel's work as separate PyTorch ops."""

    kernels: Directions
    gradient_bytes: float
    # What its backward pass holds for a moment beside its operands and its result.
    scratch_bytes: float = 0

    def forward(self, body: Body) -> None:
        self.kernels[0].write(body, self.name, self.result_bytes)

    def backward(self, body: Body) -> None:
        self.kernels[1].write(body, f"{self.name}.grad", self.gradient_bytes, self.scratch_bytes)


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
