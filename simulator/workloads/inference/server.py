"""A server: a replica, its traffic, and the caps on its batches."""

import math
from dataclasses import dataclass
from functools import cached_property

from simulator.graph import Collective, Graph, Kernel, Matmul, Work
from simulator.workloads.inference.layers import Batch, Layers
from simulator.workloads.inference.replica import Replica
from simulator.workloads.inference.step import Batching, step_graph
from simulator.workloads.inference.traffic import Lengths

# Room for the moments at which the running requests are shorter than the mean.
_OVERBOOKING, _SPARE_SEATS = 1.1, 2
# The CUDA context, NCCL's buffers, workspaces and captured graphs. It is assumed.
RUNTIME_BYTES, _MOST_RUNTIME_SHARE = 2 << 30, 0.05


@dataclass(frozen=True)
class Server:
    """Its caps and its cache are those of one data-parallel rank."""

    replica: Replica
    prompts: Lengths
    outputs: Lengths
    # The most requests and tokens in one step. A pipeline has a step in flight for each stage.
    max_requests: int
    max_tokens: int
    memory_bytes: int
    # Of the memory that weights, activations and the runtime leave.
    kv_memory_share: float
    # None leaves it to the cost model.
    host_us_per_sequence: float | None
    # Whether the host does that work for the next step while the GPU runs this one.
    overlap_host: bool
    # Whether a request is admitted only with room for its whole answer, and so never evicted.
    reserves: bool

    @cached_property
    def longest_tokens(self) -> int:
        """In the cache of the longest request."""
        return self.prompts.longest + self.outputs.longest * self.replica.beams

    @cached_property
    def mean_tokens(self) -> float:
        """In the cache of a request that is decoding."""
        return self.prompts.mean + self.outputs.mean_by_token / 2 * self.replica.beams

    @cached_property
    def activation_bytes(self) -> int:
        """A kernel's input and its result, at their largest, beside the residual."""
        rows = min(self.max_requests * self.replica.beams, self.max_tokens)
        batch = self.batch(rows, self.max_tokens - rows, rows, 0)
        layers = Layers(self.replica, batch)
        works = list(layers.head())
        for kind in {kind for stage in self.replica.stages for kind in stage}:
            works += Layers(self.replica, batch, kind).layer()
        return 2 * max(_result_bytes(work) for _, work in works) + 2 * layers.hidden_bytes

    @property
    def runtime_bytes(self) -> int:
        return min(RUNTIME_BYTES, round(_MOST_RUNTIME_SHARE * self.memory_bytes))

    @cached_property
    def _room_tokens(self) -> float:
        """What the tightest stage could cache if it had all of its free memory."""
        replica, usable_bytes = self.replica, self.memory_bytes - self.runtime_bytes
        return min(
            (usable_bytes - replica.weight_bytes(stage) - self.activation_bytes)
            / self._token_bytes(stage)
            for stage in range(replica.plan.pp)
        )

    @property
    def fits(self) -> bool:
        return self._room_tokens >= self.longest_tokens

    @property
    def kv_tokens(self) -> int:
        """The cache's size. It is never less than the longest request needs."""
        return max(int(self._room_tokens * self.kv_memory_share), self.longest_tokens)

    @property
    def kv_bytes(self) -> list[float]:
        stages = range(self.replica.plan.pp)
        return [self.kv_tokens * self._token_bytes(stage) for stage in stages]

    def _token_bytes(self, stage: int) -> float:
        return self.replica.kv_bytes(stage, self.mean_tokens) / self.mean_tokens

    @property
    def most_decoding(self) -> float:
        """The requests that decode in a step when there is always one waiting."""
        beams, steps = self.replica.beams, max(self.outputs.mean - 1, 0)
        by_tokens = self.max_tokens * steps / (self.prompts.mean + steps * beams)
        return min(self.max_requests, by_tokens, self._mean_cached)

    @property
    def seats(self) -> int:
        """The most requests in a step. Short prompts alone would fill the cache many times over
        as their answers grow, so a server admits little more than it can see to the end."""
        return min(self.max_requests, math.ceil(_OVERBOOKING * self._mean_cached) + _SPARE_SEATS)

    @property
    def _mean_cached(self) -> float:
        reserved = self.reserved_tokens(self.prompts.mean, self.outputs.mean_by_token)
        return self.kv_tokens / max(reserved, self.mean_tokens) / self.replica.plan.pp

    def reserved_tokens(self, prompt: float, output: float) -> float:
        """If answers have a cap, that is all that the server knows of their length."""
        return prompt + (self.outputs.cap or output) * self.replica.beams if self.reserves else 0.0

    def batch(self, decodes: int, prefill_tokens: int, keys: float, seen: float) -> Batch:
        """`seen` is the mean of the keys that a prefilled token attends to."""
        if not prefill_tokens:
            return Batch(decodes, round(keys))
        prompts = max(round(prefill_tokens / self.prompts.mean_by_token), 1)
        cached = max(round(seen - prefill_tokens / prompts / 2), 0)
        return Batch(decodes, round(keys), prefill_tokens, prompts, cached)

    def steady_batch(self, decoding: float) -> Batch:
        """A step that admits as many requests as it finishes."""
        decodes = round(decoding) * self.replica.beams
        steps = self.outputs.mean - 1
        tokens = decoding * self.prompts.mean / steps if steps > 0 else math.inf
        tokens = max(round(min(tokens, self.max_tokens - decodes)), not decodes)
        keys = round(decoding) * self.mean_tokens
        return self.batch(decodes, tokens, keys, self.prompts.mean_by_token / 2)

    def graph(self, batch: Batch, notes: tuple[str, ...] = ()) -> Graph:
        batching = Batching(self.host_us_per_sequence, self.overlap_host)
        name = f"{self.replica.model.name} serving step"
        return step_graph(self.replica, batch, name, self.kv_bytes, 1, notes, batching)


def _result_bytes(work: Work) -> int:
    if isinstance(work, Matmul):
        return 2 * work.batch * work.m * work.n
    if isinstance(work, Collective):
        return work.buffer_bytes
    return work.written_bytes if isinstance(work, Kernel) else 0
