"""Attention in training: the kernel, and context parallelism around it."""

from dataclasses import dataclass, replace

from simulator.graph import Attention, Collective, Kernel, Matmul, Role, Shape
from simulator.workloads.blocks.ops import Attend, Custom, Scan, Tag
from simulator.workloads.training.body import Body
from simulator.workloads.training.job import Job
from simulator.workloads.training.parts import Exchange, Part, Pointwise, Product


@dataclass(frozen=True)
class Fused(Part):
    work: Attention
    # Of `saved_bytes`, what is not its operands.
    saved_result_bytes: float

    def forward(self, body: Body) -> None:
        body.compute(self.name, self.work)

    def backward(self, body: Body) -> None:
        work = replace(self.work, backward=True)
        body.compute(f"{self.name}.grad", work, shape=Shape.of_bytes(round(self.saved_bytes)))


@dataclass(frozen=True)
class Mixing(Part):
    """As in fused attention, its backward pass has five products to the forward pass's two."""

    work: Kernel

    def forward(self, body: Body) -> None:
        body.compute(self.name, self.work, shape=Shape.of_bytes(round(self.result_bytes)))

    def backward(self, body: Body) -> None:
        work = self.work
        sizes = {"read_bytes": work.moved_bytes + work.read_bytes, "written_bytes": work.read_bytes}
        work = replace(work, flops=work.flops * 5 // 2, **sizes)  # type: ignore[arg-type]
        body.compute(f"{self.name}.grad", work, shape=Shape.of_bytes(round(self.saved_bytes)))


def custom(job: Job, op: Custom) -> Part:
    """Under context parallelism, a rank's tokens stand for those in the middle of the sequence."""
    length = job.local_seq_len
    work = op.kernel(job.micro_batch, length, (job.seq_len + length) // 2, job.dtype)
    result = 2 * job.tokens * op.heads * op.value_dim if isinstance(op, Scan) else 0
    keys = 4 * job.tokens * op.key_heads * op.key_dim if isinstance(op, Scan) else 0
    return Mixing(op.name, Tag.ATTENTION, keys + result, result, work)


@dataclass(frozen=True)
class Ring(Part):
    """Keys and values go round the ranks, each block travelling while the last is used.

    A rank holds an early and a late piece of the sequence, so under a causal mask it sees half
    of every other rank's block. Backward, their gradients travel with them.
    """

    own: Attention
    hop: Collective
    ranks: int

    def forward(self, body: Body) -> None:
        self._go_round(body, self.name, self.own, self.hop, self.result_bytes)

    def backward(self, body: Body) -> None:
        own = replace(self.own, backward=True)
        hop = replace(self.hop, buffer_bytes=2 * self.hop.buffer_bytes)
        self._go_round(body, f"{self.name}.grad", own, hop, self.result_bytes + hop.buffer_bytes)
        body.exchange(f"{self.name}.grad.home", self.hop, "cp")

    def _go_round(
        self, body: Body, name: str, own: Attention, hop: Collective, partial_bytes: float
    ) -> None:
        seen = -(-own.kv_len // 2) if own.causal else own.kv_len
        other = replace(own, kv_len=seen, causal=False, window=0)
        # A window reaches only so many neighbours.
        steps = min(self.ranks, 1 + -(-own.window // own.kv_len)) if own.window else self.ranks
        if own.window and steps > 1:
            other = replace(other, kv_len=max(min(seen, own.window // (2 * (steps - 1))), 1))
        for step in range(steps):
            moving = step + 1 < steps and body.start(f"{name}.hop", hop, "cp", body.value)
            body.compute(name, other if step else own)
            body.kernel(f"{name}.merge", 2 * partial_bytes, partial_bytes, Role.POINTWISE)
            if moving:
                body.join(moving)


def attend(job: Job, op: Attend) -> list[Part]:
    plan, name, tag = job.plan, op.name, Tag.ATTENTION
    whole = op.kernel(job.micro_batch, job.seq_len, job.seq_len, job.dtype)
    whole = replace(whole, window=whole.window * (op.window < job.seq_len), backend=job.attention)
    result = 2 * job.tokens * whole.heads * whole.v_head_dim
    keys = 2 * job.tokens * whole.kv_heads * (whole.head_dim + whole.v_head_dim)
    operands = 2 * job.tokens * whole.heads * whole.head_dim + keys
    # The result is kept by the next matmul, unless that keeps a copy in another type or layout.
    saved = operands + result * (job.is_narrow or plan.cp > 1)
    local = replace(whole, q_len=job.local_seq_len, kv_len=job.local_seq_len)

    def kernel(work: Attention) -> list[Part]:
        if job.attention == "unfused":
            return _unfused(job, work, operands, result)
        return [Fused(name, tag, saved, result, work, saved - operands)]

    def exchange(step: str, there: str, back: str, size_bytes: int) -> Part:
        pair = (job.collective(each, size_bytes, plan.groups("cp")) for each in (there, back))
        return Exchange(f"attention.{step}", tag, 0, 0, next(pair), next(pair), "cp")

    if plan.cp == 1:
        return kernel(whole)
    if op.compression:
        gather = exchange(
            "gather-keys", "all-gather", "reduce-scatter", keys * plan.cp // op.compression
        )
        return [gather, *kernel(replace(whole, q_len=job.local_seq_len))]
    if job.context_parallel == "all-to-all":
        heads, kv_heads = -(-whole.heads // plan.cp), -(-whole.kv_heads // plan.cp)
        return [
            exchange("to-heads", "all-to-all", "all-to-all", operands),
            *kernel(replace(whole, heads=heads, kv_heads=kv_heads)),
            exchange("to-sequence", "all-to-all", "all-to-all", result),
        ]
    if job.context_parallel == "ring" and job.attention != "unfused":
        hop = job.collective("collective-permute", keys, plan.ring("cp"))
        return [Ring(name, tag, saved, result, local, hop, plan.cp)]
    # With the load balanced, a rank's queries see as many keys as those in the very middle.
    halved = whole.causal and job.attention != "unfused"
    seen = (job.seq_len + job.local_seq_len) // 2 if halved else job.seq_len
    return [
        exchange("gather-keys", "all-gather", "reduce-scatter", keys * plan.cp),
        *kernel(replace(local, kv_len=seen)),
    ]


def _unfused(job: Job, work: Attention, operand_bytes: int, result_bytes: int) -> list[Part]:
    """The scores go through memory in full, whatever the mask hides."""
    tag, dtype, role = Tag.ATTENTION, job.dtype, Role.SCORES
    batch = work.batch * work.heads
    size = 2 * batch * work.q_len * work.kv_len
    scores = Matmul(work.q_len, work.kv_len, work.head_dim, batch, dtype, dtype, dtype)
    values = replace(scores, n=work.v_head_dim, k=work.kv_len)
    read = size / 2 if work.causal and job.framework.causal_softmax else size
    parts: list[Part] = [
        Product("attention.scores", tag, operand_bytes, 0, scores),
        Pointwise("attention.softmax", tag, size, size, read, 2 * read, size, role),
    ]
    if job.dropout:
        masked = 1.5 * size
        parts.append(Pointwise("attention.dropout", tag, masked, masked, size, masked, size, role))
    return [*parts, Product("attention.values", tag, 0, result_bytes, values)]
