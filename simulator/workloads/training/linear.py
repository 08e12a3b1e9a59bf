"""A linear layer in training, split over tensor-parallel ranks by "column" or by "row".

              column                               row
    forward   all-gather x, multiply               multiply, reduce-scatter y
    backward  dx beside all-gather x,              all-gather dy, dx, dw
              dw beside reduce-scatter dx

Without sequence parallelism nothing is gathered, and all-reduce replaces reduce-scatter.
"""

from dataclasses import dataclass, replace

from simulator.graph import NOTHING, Collective, Matmul, Role, dtype_bits
from simulator.graph.software import OVERLAP_CHUNKS
from simulator.workloads.blocks.ops import Linear
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.parts import Part


@dataclass(frozen=True)
class Weighted(Part):
    """Activations times weights."""

    work: Matmul
    split: str = ""
    is_expert: bool = False

    @property
    def weights(self) -> int:
        return self.work.batch * self.work.n * self.work.k

    @property
    def gradient_bytes(self) -> float:
        """Of its result's gradient, as the weight gradient takes it."""
        return self.result_bytes * dtype_bits(self.work.lhs_dtype) / 16

    def forward(self, body: Body) -> None:
        job, work = body.job, self.work
        self._quantise(body, "input", work.k, self.split == "column")
        # Sharded weights are quantised before they are gathered.
        arrives_fp8 = job.zero_stage == 3 and job.framework.gathers_fp8
        if work.lhs_dtype != job.dtype and not job.framework.caches_fp8_weights and not arrives_fp8:
            body.kernel(f"{self.name}.cast-weight", 2 * self.weights, self.weights, Role.CAST)
        if self.split == "row":
            _then_reduce(body, self.name, work, self._reduction(job, work.n))
        else:
            _after_gather(body, self.name, work, self._gather(job, work.k))

    def backward(self, body: Body) -> None:
        job, name = body.job, f"{self.name}.grad"
        reduction = self._reduction(job, self.work.k) if self.split == "column" else None
        if not reduction:
            self.multiply_back(body, self.to_input(body))
        elif not (job.framework.hides_input_gradient or job.overlap_tp):
            gradient = self.to_input(body)
            self._regather(body)
            self.multiply_back(body, gradient)
            body.exchange(f"{name}.reduce", reduction, "tp")
        else:
            self._quantise(body, "grad", self.work.n, False)
            gradient, role = body.value, Role.BULK_OVERLAP if job.overlap_tp else Role.PLAIN
            gather = job.framework.regathers_input and self._gather(job, self.work.k)
            start = gather and body.start(
                f"{self.name}.regather", gather, "tp", gradient, role=role
            )
            body.compute(name, replace(self.work, n=self.work.k, k=self.work.n))
            if start:
                body.finish_aside(start)
            reducing = body.start(f"{name}.reduce", reduction, "tp", body.value, role=role)
            self.multiply_back(body, gradient)
            body.value = body.done(reducing)

    def input_gradient(self, body: Body) -> None:
        self.to_input(body)
        if self.split == "column" and (reduction := self._reduction(body.job, self.work.k)):
            body.exchange(f"{self.name}.grad.reduce", reduction, "tp")

    def weight_gradient(self, body: Body) -> None:
        if self.split == "column":
            self._regather(body)
        self.multiply_back(body, body.value)

    def to_input(self, body: Body) -> str:
        """Gives the gradient of the result, as the weight gradient needs it."""
        work, is_row = self.work, self.split == "row"
        self._quantise(body, "grad", work.n, is_row)
        gather = self._gather(body.job, work.n) if is_row else None
        return _after_gather(body, f"{self.name}.grad", replace(work, n=work.k, k=work.n), gather)

    def _regather(self, body: Body) -> None:
        if body.job.framework.regathers_input and (gather := self._gather(body.job, self.work.k)):
            body.exchange(f"{self.name}.regather", gather, "tp")

    def multiply_back(self, body: Body, gradient: str) -> None:
        job, work = body.job, replace(self.work, m=self.work.k, k=self.work.m)
        if not job.framework.fuses_accumulation:
            body.compute(f"{self.name}.weight-grad", work, aside=gradient)
            return
        wide = "f32" if job.gradient_bytes == 4 else work.out_dtype
        work = replace(work, out_dtype=wide, extra_bytes=job.gradient_bytes * self.weights)
        body.compute(f"{self.name}.weight-grad", work, aside=gradient, shape=NOTHING)

    def _quantise(self, body: Body, what: str, width: int, is_scattered: bool) -> None:
        """Once as it is and once transposed for the weight gradient."""
        if self.work.lhs_dtype != body.job.dtype:
            rows = body.job.own_tokens if is_scattered else self.work.batch * self.work.m
            written = 2 * rows * width * body.job.value_bytes(self.work.lhs_dtype)
            body.kernel(f"{self.name}.cast-{what}", 2 * rows * width, written, Role.CAST)

    def _gather(self, job: Job, width: int) -> Collective | None:
        if self.split in ("", "heads") or job.plan.tp == 1 or not job.sequence_parallel:
            return None
        dtype = self.work.lhs_dtype if job.framework.gathers_fp8 else job.dtype
        size_bytes = self.work.m * width * job.value_bytes(dtype)
        return job.collective("all-gather", size_bytes, job.plan.groups("tp"), dtype)

    def _reduction(self, job: Job, width: int) -> Collective | None:
        if job.plan.tp == 1:
            return None
        kind = "reduce-scatter" if job.sequence_parallel else "all-reduce"
        return job.collective(kind, 2 * self.work.m * width, job.plan.groups("tp"))


def linear(job: Job, op: Linear) -> Weighted:
    """One that is not split sees only the rank's own tokens."""
    rows = job.tokens if op.split else job.own_tokens
    dtype = job.dtype if op.wide else job.matmul_dtype
    is_regathered = op.split == "column" and job.framework.regathers_input
    saved = (job.own_tokens if is_regathered else rows) * op.batch * op.inputs
    result = (job.own_tokens if op.split == "row" else rows) * op.batch * op.outputs
    work = Matmul(rows, op.outputs, op.inputs, op.batch, dtype, dtype, job.dtype)
    work = replace(work, block_scaled=job.is_block_scaled and not op.wide)
    return Weighted(op.name, op.tag, saved * job.value_bytes(dtype), 2 * result, work, op.split)


def _after_gather(body: Body, name: str, work: Matmul, gather: Collective | None) -> str:
    """Gives the gathered operand. Under overlap, the matmul begins on the first chunk."""
    first, rest = _chunks(body, gather)
    if first:
        body.exchange(f"{name}.gather", first, "tp", role=Role.EDGE_CHUNK if rest else Role.PLAIN)
    operand = body.value
    _beside(body, name, work, f"{name}.gather-rest", rest)
    return operand


def _then_reduce(body: Body, name: str, work: Matmul, reduction: Collective | None) -> None:
    """Under overlap, all but the last chunk leave while the matmul still runs."""
    last, rest = _chunks(body, reduction)
    _beside(body, name, work, f"{name}.reduce-early", rest)
    if last:
        body.exchange(f"{name}.reduce", last, "tp", role=Role.EDGE_CHUNK if rest else Role.PLAIN)


def _beside(body: Body, name: str, work: Matmul, transfer: str, rest: Collective | None) -> None:
    pending = rest and body.start(transfer, rest, "tp", body.value, role=Role.INNER_CHUNKS)
    body.compute(name, work)
    if pending:
        body.join(pending)


def _chunks(body: Body, whole: Collective | None) -> tuple[Collective | None, Collective | None]:
    """The part of a collective that stands alone, and the part that runs beside its matmul."""
    if whole is None or not body.job.overlap_tp:
        return whole, None
    alone = whole.buffer_bytes // OVERLAP_CHUNKS
    return replace(whole, buffer_bytes=alone), replace(
        whole, buffer_bytes=whole.buffer_bytes - alone
    )
