"""A model as deployed: what each GPU holds of it, and in which types."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

from simulator.base.errors import InputError
from simulator.graph import Launcher, dtype_bits
from simulator.hardware.gpu import Gpu
from simulator.workloads.architecture import Architecture
from simulator.workloads.blocks.block import Block, Layer, layer_ops
from simulator.workloads.blocks.experts import Experts, Routed
from simulator.workloads.blocks.ops import Linear, Phase, share
from simulator.workloads.parallel import Parallel

Precision = Literal["bf16", "fp16", "fp8", "fp4", "int8", "int4"]
DTYPES = {
    "bf16": "bf16",
    "fp16": "f16",
    "fp8": "f8e4m3fn",
    "fp4": "f4e2m1fn",
    "int8": "s8",
    "int4": "s4",
}
# NVFP4 keeps one FP8 scale for every 16 values.
_FP4_BLOCK = 16


class Types(NamedTuple):
    # Of activations, embeddings and the output head.
    wide: str
    weights: str
    # What the weights are multiplied by: their own type, if it is a float that the GPU has.
    inputs: str
    kv: str

    @classmethod
    def on(cls, gpu: Gpu, precision: Precision, kv_precision: Precision | None) -> "Types":
        wide, weights = "f16" if precision == "fp16" else "bf16", DTYPES[precision]
        has_units = {"fp8": gpu.fp8_tflops, "fp4": gpu.fp4_tflops}.get(precision)
        usual_kv = DTYPES["fp8"] if precision in ("fp8", "fp4") and gpu.fp8_tflops else wide
        kv = DTYPES[kv_precision] if kv_precision else usual_kv
        return cls(wide, weights, weights if has_units else wide, kv)

    @property
    def weight_bytes(self) -> float:
        bits = dtype_bits(self.weights)
        return bits / 8 + (1 / _FP4_BLOCK if bits == 4 else 0)


class LayerKind(NamedTuple):
    blocks: Layer
    # Left at 16 bits in a quantised model.
    is_wide: bool = False

    @property
    def name(self) -> str:
        is_moe = any(isinstance(block, Experts) for block in self.blocks)
        slides = any(getattr(block, "window", 0) for block in self.blocks)
        marks = "_sliding" * slides + "_unquantized" * self.is_wide
        return f"{'moe' if is_moe else 'dense'}{marks}_layer"


@dataclass(frozen=True)
class Replica:
    """Attention is split over `tp`; each expert too, and the experts are spread over `ep`."""

    model: Architecture
    plan: Parallel
    types: Types
    launcher: Launcher = Launcher.CUDA_GRAPH
    all_reduce_backend: str = ""
    all_to_all_backend: str = ""
    two_batch_overlap: bool = False
    beams: int = 1
    unquantized_layers: int = 0
    imbalance: float | None = None

    def __post_init__(self) -> None:
        model, plan = self.model, self.plan
        if not model.causal:
            raise InputError(f"{model.name} is an encoder. Use mode: encode.", key=("mode",))
        for axis in ("fsdp", "cp"):
            if plan.size(axis) > 1:
                advice = "Use tp, pp or ep to split the model, and dp for more replicas."
                raise InputError(f"inference has no {axis}. {advice}", key=("parallel", axis))
        if not splits_heads(model, plan.tp):
            problem = f"{model.heads} heads with {model.kv_heads} key-value heads do not split"
            raise InputError(f"{problem} {plan.tp} ways.", key=("parallel", "tp"))
        if plan.ep > 1 and not model.is_moe:
            raise InputError(f"{model.name} has no experts. Use dp.", key=("parallel", "ep"))
        if model.is_moe and plan.ep > model.experts:
            problem = f"{model.experts} experts cannot be spread over {plan.ep} ranks."
            raise InputError(problem, key=("parallel", "ep"))
        if plan.pp > model.layers:
            problem = f"{model.layers} layers cannot fill {plan.pp} stages."
            raise InputError(problem, key=("parallel", "pp"))

    def types_of(self, kind: LayerKind) -> Types:
        wide = self.types.wide
        return self.types._replace(weights=wide, inputs=wide) if kind.is_wide else self.types

    @cached_property
    def stages(self) -> list[Counter[LayerKind]]:
        """Each pipeline stage's layers. The last, which has the head, never gets an odd one."""
        stages = [Counter[LayerKind]() for _ in range(self.plan.pp)]
        for index, blocks in enumerate(self.model.layer_blocks):
            kind = LayerKind(blocks, index < self.unquantized_layers)
            stages[index * self.plan.pp // self.model.layers][kind] += 1
        return stages

    def weight_bytes(self, stage: int) -> int:
        model, last = self.model, self.plan.pp - 1
        tables = (stage == 0) + (stage == last and not (model.tied_embeddings and last == 0))
        layers = sum(self._layer_bytes(kind) * count for kind, count in self.stages[stage].items())
        return round(layers) + 2 * tables * share(model.vocab, self.plan.tp) * model.hidden

    def _layer_bytes(self, kind: LayerKind) -> float:
        plan, narrow = self.plan, 0
        wide = len(kind.blocks) * self.model.norm_parameters
        for op in layer_ops(kind.blocks, plan.tp, Phase.TRAIN):
            if isinstance(op, Routed):
                each = sum(inner.parameters for inner in op.expert.ops(plan.tp))
                narrow += share(op.experts, plan.ep) * each
            elif isinstance(op, Linear) and op.wide:
                wide += op.parameters
            else:
                narrow += op.parameters
        return narrow * self.types_of(kind).weight_bytes + 2 * wide

    def kv_bytes(self, stage: int, tokens: float) -> float:
        """The cache of one sequence of that many tokens."""
        tp, value_bytes = self.plan.tp, dtype_bits(self.types.kv) / 8
        return sum(
            (block.cached_values(tp, tokens) * value_bytes + _state_bytes(block, tp)) * count
            for kind, count in self.stages[stage].items()
            for block in kind.blocks
        )


@lru_cache(maxsize=256)
def _state_bytes(block: Block, tp: int) -> int:
    return block.state_bytes(tp)


def splits_heads(model: Architecture, tp: int) -> bool:
    return model.heads % tp == 0 and (model.kv_heads % tp == 0 or tp % model.kv_heads == 0)
