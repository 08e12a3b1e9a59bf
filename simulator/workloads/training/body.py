"""One computation of a training step, written as its framework launches it."""

from collections import Counter
from typing import Any

from simulator.graph import (
    COLLECTIVE_STREAM,
    Attention,
    Collective,
    Kernel,
    Kind,
    Matmul,
    Role,
    Shape,
)
from simulator.graph.builder import GraphBuilder
from simulator.workloads.training.job import Job


class Body:
    """Each op takes the value before it, unless it is `aside`: then only the result does."""

    def __init__(self, job: Job, builder: GraphBuilder) -> None:
        self.job = job
        self.builder = builder
        self.value = builder.parameter("input")
        # What the names and labels of the next ops begin with.
        self.prefix = ""
        # Further operands for the next op.
        self.needs: list[str] = []
        # Where a layer moves its own experts: the starts that their matmuls wait for, the
        # transfers that wait for their gradients, and the starts of those.
        self.expert_gathers: list[str] = []
        self.expert_reductions: list[tuple[str, Collective]] = []
        self.reducing: list[str] = []
        self._asides: list[str] = []
        self._names: Counter[str] = Counter()

    @property
    def last_aside(self) -> str:
        return self._asides[-1]

    def compute(
        self, name: str, work: Matmul | Attention | Kernel, aside: str = "", **options: Any
    ) -> str:
        """`aside` names the operand of an op that is off the chain."""
        inputs = [aside] if aside else self._inputs()
        op = self.builder.compute(
            self.name(name), work, *inputs, label=self.prefix + name, **options
        )
        if aside:
            self._asides.append(op)
        else:
            self.value = op
        return op

    def kernel(
        self, name: str, read: float, written: float, role: Role = Role.PLAIN, **options: Any
    ) -> str:
        return self.compute(name, Kernel(round(read), round(written)), role=role, **options)

    def start(
        self, name: str, work: Collective | Kernel, stream: str, source: str, **options: Any
    ) -> str:
        shares_stream = self.job.framework.compiled and not options.get("background")
        inputs = [source, *self.needs] if source == self.value else [source]
        return self.builder.start(
            self.name(f"{name}.start"),
            work,
            *inputs,
            label=self.prefix + name,
            stream=COLLECTIVE_STREAM if shares_stream else stream,
            **options,
        )

    def done(self, start: str) -> str:
        return self.builder.done(start.replace(".start", ".done"), start)

    def join(self, start: str) -> None:
        """Wait for a transfer that the next op needs."""
        self.needs.append(self.done(start))

    def finish_aside(self, start: str) -> None:
        """Wait for a transfer that only the computation's caller needs."""
        self._asides.append(self.done(start))

    def exchange(self, name: str, work: Collective, stream: str, **options: Any) -> None:
        """A collective on the running value, with nothing launched beside it."""
        if work.group_size > 1:
            blocks = not self.job.framework.compiled
            start = self.start(name, work, stream, self.value, sync=blocks, **options)
            self.value = self.done(start)

    def run(self, name: str, callee: str, times: int = 1) -> None:
        name, inputs = self.name(name), self._inputs()
        if times == 1:
            self.value = self.builder.call(name, callee, *inputs)
        else:
            self.value = self.builder.loop(name, callee, times, *inputs)

    def close(self) -> str:
        """End the computation with all that it leaves, and give its name."""
        inputs = [*self._inputs(), *self._asides]
        if len(inputs) > 1:
            shape = Shape.of_parts(*map(self.builder.shape_of, inputs))
            self.builder.add("result", Kind.TUPLE, *inputs, shape=shape)
        return self.builder.name

    def name(self, name: str) -> str:
        name = self.prefix + name
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def _inputs(self) -> list[str]:
        inputs, self.needs = [self.value, *self.needs], []
        return inputs
