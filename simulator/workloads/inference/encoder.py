"""A BERT encoder as PyTorch runs it.

Eager, Python launches every op, on sequences padded to one length. Fused, as BetterTransformer
has it, one C++ call launches a layer, and the sequences are packed without their padding;
only the attention scores are still padded, to the batch's longest.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean

from simulator.graph import Graph, Kernel, Launcher, Matmul, Program, Role, Software, Stage
from simulator.graph.builder import GraphBuilder
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks.block import layer_ops
from simulator.workloads.blocks.ops import Activation, Attend, LayerOp, Linear, Phase, Residual, Tag
from simulator.workloads.inference.layers import Named
from simulator.workloads.inference.step import Chain

_QUANTILES = 64


@dataclass(frozen=True)
class Encoder:
    model: Architecture
    dtype: str
    sequences: int
    seq_len: int
    # Real lengths are normal with this mean and deviation, and clipped to `seq_len`.
    mean_len: float
    deviation: float
    fused: bool

    @property
    def real_tokens(self) -> int:
        places = ((index + 0.5) / _QUANTILES for index in range(_QUANTILES))
        return round(self.sequences * fmean(map(self._length, places)))

    def _length(self, quantile: float) -> float:
        length = self.mean_len + self.deviation * NormalDist().inv_cdf(quantile)
        return min(max(length, 1), self.seq_len)

    def graph(self, devices: int, batches: int, captured: bool, notes: list[str]) -> Graph:
        model, root = self.model, GraphBuilder(f"{self.model.name} encode", devices)
        layer, batch, entry = root.body("layer"), root.body("batch"), root.body("step")
        ops = layer_ops(model.layer_blocks[0], 1, Phase.PREFILL)
        works = (named for op in ops for named in self._lower(op))
        role = Role.FUSED_LAYER if self.fused else Role.PLAIN
        Chain(layer, layer.parameter("layer.x")).run(works, role=role)
        chain = Chain(batch, batch.parameter("batch.x"))
        chain.run(self._embedding())
        chain.repeat(layer, model.layers, 2 * self._padded_tokens * model.hidden)
        chain.run(self._pooler())
        weights = entry.parameter("weights", 2 * model.parameters, label="weights")
        Chain(entry, weights).repeat(batch, batches)
        software = Software("encoder", Launcher.CUDA_GRAPH if captured else Launcher.PYTHON)
        graph = root.build([Program("step", range(devices))], Stage.FINAL, notes)
        return replace(graph, software=software)

    @property
    def _padded_tokens(self) -> int:
        return self.sequences * self.seq_len

    def _embedding(self) -> Iterator[Named]:
        values = self._padded_tokens * self.model.hidden
        for name in ("cast_mask", "invert_mask", "scale_mask"):
            yield name, self._stream(self._padded_tokens)
        yield "words", self._stream(values)
        yield "token_types", self._stream(values, reads=0)
        yield "add_token_types", self._stream(values, reads=2)
        yield "positions", self._stream(self.seq_len * self.model.hidden)
        yield "add_positions", self._stream(values)
        yield "norm", self._stream(values, reads=2)
        if self.fused:
            yield "remove_padding", self._stream(self.real_tokens * self.model.hidden)

    def _pooler(self) -> Iterator[Named]:
        hidden = self.model.hidden
        if self.fused:
            yield "add_padding", self._stream(self._padded_tokens * hidden)
        yield "pooler", self._matmul(self.sequences, hidden, hidden)
        yield "tanh", self._stream(self.sequences * hidden)

    def _lower(self, op: LayerOp) -> Iterator[Named]:
        """BERT's norms follow its residuals, and it has no rotary embeddings."""
        tokens = self.real_tokens if self.fused else self._padded_tokens
        match op:
            case Linear(tag=Tag.QKV) if self.fused:
                yield "qkv", self._matmul(tokens, op.outputs, op.inputs)
                yield "qkv_by_head", self._stream(self.sequences * self._scores_len * op.outputs)
            case Linear(tag=Tag.QKV):
                for name in ("queries", "keys", "values"):
                    yield name, self._matmul(tokens, op.outputs // 3, op.inputs)
                    yield f"{name}_by_head", self._stream(tokens * op.outputs // 3)
            case Linear():
                yield op.name.replace(".", "_"), self._matmul(tokens, op.outputs, op.inputs)
            case Attend():
                heads, length = self.sequences * op.heads, self._scores_len
                yield "scores", self._matmul(length, length, op.head_dim, heads)
                for name in ("softmax",) if self.fused else ("scale", "mask", "softmax"):
                    yield name, self._stream(heads * length * length)
                yield "context", self._matmul(length, op.v_head_dim, length, heads)
                yield "context_by_token", self._stream(tokens * op.heads * op.v_head_dim)
            case Activation():
                yield "activation", self._stream(tokens * op.width, reads=1 + op.gated)
            case Residual():
                for name in ("residual", "norm"):
                    work = self._stream(tokens * self.model.hidden, reads=2)
                    yield op.name.replace(".residual", f"_{name}"), work

    @property
    def _scores_len(self) -> int:
        if not self.fused:
            return self.seq_len
        # The expected longest of n draws lies near this quantile; the kernels pad it to 8.
        longest = self._length((self.sequences - 0.375) / (self.sequences + 0.25))
        return -(-round(longest) // 8) * 8

    def _matmul(self, m: int, n: int, k: int, batch: int = 1) -> Matmul:
        return Matmul(m, n, k, batch, self.dtype, self.dtype, self.dtype)

    def _stream(self, values: int, reads: int = 1) -> Kernel:
        return Kernel(2 * values * reads, 2 * values)
