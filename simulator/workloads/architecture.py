"""The shape of a transformer: a bundled name, a Hugging Face config.json, or its fields.

model: llama-3.1-8b
model: path/to/config.json
model: {name: mixtral-8x7b, layers: 4}
model: {layers: 24, hidden: 2048, heads: 16}
"""

from collections import Counter
from functools import cache, lru_cache
from itertools import count, cycle, islice
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field

from simulator.base.bundled import bundled_files
from simulator.base.documents import Document, read_document
from simulator.base.errors import InputError, unknown
from simulator.base.spec import Count, CountOrZero, Spec, looks_like_path, parse_spec, resolve_path
from simulator.workloads.blocks.attention import Attention
from simulator.workloads.blocks.block import Block, Layer
from simulator.workloads.blocks.experts import Experts
from simulator.workloads.blocks.latent_attention import LatentAttention
from simulator.workloads.blocks.mlp import Mlp
from simulator.workloads.blocks.registry import BlockSpec, block_of
from simulator.workloads.blocks.usual import has_experts, slides
from simulator.workloads.hugging_face.reader import fields_of_config, is_config
from simulator.workloads.workload import Figure

MAX_LAYERS = 4096
_OF_USUAL_LAYERS = {"sliding_window", "sliding_share", "dense_layers", "expert_period"}


class Architecture(Spec):
    name: str = "custom"
    source: str = ""
    layers: Annotated[Count, Field(le=MAX_LAYERS)]
    hidden: Count
    heads: Count
    # The next three default to `heads`, `hidden / heads` and `4 * hidden`.
    kv_heads: Count
    # Of queries and keys. Under latent attention it includes `rope_head_dim`.
    head_dim: Count
    # The width of a dense layer's MLP.
    ffn: Count
    vocab: Count = 32000
    # Three matrices, as in SwiGLU, in place of two.
    gated_mlp: bool = False
    tied_embeddings: bool = False
    # The longest sequence that it was made for.
    max_seq_len: Count | None = None
    # A table of `max_seq_len` positions, in place of rotary embeddings.
    learned_positions: bool = False
    # Biases on the linear layers and the norms.
    bias: bool = False
    # Dropout on the attention weights and the residual branches, while training.
    dropout: bool = False
    qk_norm: bool = False
    causal: bool = True
    sliding_window: Count | None = None
    # Of the layers, the share that uses the window; the others see the whole sequence.
    sliding_share: float = Field(1.0, ge=0, le=1)

    experts: CountOrZero = 0
    top_k: CountOrZero = 0
    expert_ffn: CountOrZero = 0
    # Each is `expert_ffn` wide and sees every token.
    shared_experts: CountOrZero = 0
    # The width of a dense MLP beside the experts, beyond the shared ones.
    shared_ffn: CountOrZero = 0
    # The layers of a mixture of experts that have a dense MLP. They come first.
    dense_layers: CountOrZero = 0
    # After those, the last of every so many layers has experts.
    expert_period: Count = 1

    # Multi-head latent attention is on when `kv_lora_rank` is given.
    kv_lora_rank: CountOrZero = 0
    q_lora_rank: CountOrZero = 0
    rope_head_dim: CountOrZero = 0
    # Defaults to `head_dim`.
    v_head_dim: Count

    # The blocks of each layer, repeated until there are `layers`. By default, attention and then
    # an MLP or experts.
    pattern: tuple[Annotated[tuple[BlockSpec, ...], Field(min_length=1)], ...] = ()

    # Each predicts one more token in training. They are no part of `layers` or of the parameters.
    mtp_layers: int = Field(0, ge=0, le=16)
    # Of a quantised checkpoint. Inference takes it as its `precision`.
    stored_precision: Literal["fp8", "fp4", "int8", "int4"] | None = None
    # In training, `fp8` stands for `fp8-block`, as this model was made with that.
    fp8_blocks: bool = False
    # What the reader of its config had to leave out or to assume.
    notes: tuple[str, ...] = ()

    @classmethod
    def expand(cls, data: Any) -> Any:
        """A name or a file stands for its fields, and further keys override those."""
        if isinstance(data, str | Path):
            data = {"name": data}
        if not isinstance(data, dict):
            return data
        if is_config(data):
            return _with_defaults(fields_of_config(data))
        data = {key: value for key, value in data.items() if value is not None}
        name = resolve_path(data.get("name"), or_existing=True)
        if not isinstance(name, str):
            return _with_defaults(data)
        fields = _bundled_fields(_plain(str(data["name"])))
        is_whole = "layers" in data and "hidden" in data and "heads" in data
        if not fields and looks_like_path(name) and (Path(name).exists() or not is_whole):
            fields = _read_fields(Path(name))
        if not fields and not is_whole:
            advice = "`lhsim list` shows all; a Hugging Face config.json works too."
            raise InputError(unknown("model", name, bundled_files("models/architectures"), advice))
        keys = sorted(data.keys() & _OF_USUAL_LAYERS)
        if keys and fields.get("pattern") and "pattern" not in data:
            problem = "this model's layers are listed one by one, so give its `pattern` instead."
            raise InputError(problem, key=(keys[0],))
        return _with_defaults(fields | data | {"name": fields.get("name", name)})

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.heads % self.kv_heads:
            problem = f"{self.heads} heads cannot share {self.kv_heads} key-value heads evenly."
            raise InputError(problem, key=("kv_heads",))
        if self.experts and not 0 < self.top_k <= self.experts:
            problem = f"a token goes to between 1 and {self.experts} experts, not {self.top_k}."
            raise InputError(problem, key=("top_k",))
        if self.experts and not self.expert_ffn:
            raise InputError("an expert's width must be above 0.", key=("expert_ffn",))
        if self.kv_lora_rank and self.rope_head_dim >= self.head_dim:
            problem = f"it is part of head_dim, so it must be below {self.head_dim}."
            raise InputError(problem, key=("rope_head_dim",))
        if self.pattern:
            _layers(self)
        return self

    @property
    def layer_blocks(self) -> tuple[Layer, ...]:
        """Each layer's blocks. Like layers are the same object."""
        return _layers(self)

    @property
    def block_counts(self) -> Counter[Block]:
        return _block_counts(self)

    @property
    def is_moe(self) -> bool:
        return self.experts > 0 and any(isinstance(each, Experts) for each in self.block_counts)

    @property
    def is_mla(self) -> bool:
        return self.kv_lora_rank > 0

    @property
    def norm_parameters(self) -> int:
        """Of the norm before each block, and of the last."""
        return (1 + self.bias) * self.hidden

    @property
    def embedding_parameters(self) -> int:
        """Of the token table. The output head has as many again, unless they are tied."""
        return self.vocab * self.hidden

    @property
    def parameters(self) -> int:
        inside = sum(block.parameters * n for block, n in self.block_counts.items())
        positions = (self.max_seq_len or 0) * self.hidden if self.learned_positions else 0
        norms = (self.block_counts.total() + 1) * self.norm_parameters
        return inside + norms + self.embedding_parameters * (2 - self.tied_embeddings) + positions

    @property
    def active_parameters(self) -> int:
        """Those that one token meets."""
        counts = self.block_counts.items()
        return self.parameters - sum((b.parameters - b.active_parameters) * n for b, n in counts)

    def flops(self, seq_len: int) -> int:
        """Of one sequence's forward pass: its matmuls and its unmasked attention."""
        inside = sum(block.flops(seq_len) * n for block, n in self.block_counts.items())
        head = 2 * seq_len * self.embedding_parameters
        last = sum(block.flops(seq_len) for block in self.layer_blocks[-1])
        return inside + head + self.mtp_layers * (last + head + 4 * seq_len * self.hidden**2)

    @property
    def caveats(self) -> list[str]:
        found = [f"{self.name}: {note}" for note in self.notes]
        if kinds := sorted({block.unmeasured for block in self.block_counts} - {""}):
            found.append(
                f"No measured run has {' or '.join(kinds)}, so those kernels are priced from their "
                "FLOPs and bytes alone."
            )
        return found

    @property
    def figures(self) -> list[Figure]:
        """Every result shows them, so that a misread model is seen."""
        total, active = self.parameters, self.active_parameters
        text = f"{_billions(total)}; " + f"{_billions(active)} active" * (active < total)
        return [
            Figure("parameters", total, "parameters", text),
            Figure("active_parameters", active, "", ""),
        ]

    @property
    def description(self) -> str:
        size = f"{_billions(self.parameters)} parameters"
        if self.is_moe:
            size += f" ({_billions(self.active_parameters)} active)"
            size += f", {self.top_k} of {self.experts} experts"
        return f"{size}, {self.layers} layers of width {self.hidden:,}"


@lru_cache(maxsize=64)
def _layers(model: Architecture) -> tuple[Layer, ...]:
    pattern = [_in_pattern(model, index) for index in range(len(model.pattern))]
    layers = cycle(pattern) if pattern else (_usual_layer(model, index) for index in count())
    distinct: dict[Layer, Layer] = {}
    return tuple(distinct.setdefault(layer, layer) for layer in islice(layers, model.layers))


@lru_cache(maxsize=64)
def _block_counts(model: Architecture) -> Counter[Block]:
    return Counter(block for layer in model.layer_blocks for block in layer)


def _in_pattern(model: Architecture, index: int) -> Layer:
    try:
        return tuple(spec.block(model) for spec in model.pattern[index])
    except InputError as error:
        raise error.under("pattern", index) from None


def _usual_layer(model: Architecture, index: int) -> Layer:
    window = (model.sliding_window or 0) * slides(index, model.sliding_share)
    is_sparse = model.experts > 0 and has_experts(index, model.dense_layers, model.expert_period)
    return (
        block_of(LatentAttention if model.is_mla else Attention, model, window=window),
        block_of(Experts if is_sparse else Mlp, model),
    )


def architecture_names() -> dict[str, str]:
    """Each bundled model, with a line about it."""
    names = bundled_files("models/architectures")
    return {name: Architecture.model_validate(name).description for name in names}


def _billions(size: int) -> str:
    return f"{size / 1e9:,.1f}B" if size >= 1e9 else f"{size / 1e6:,.0f}M"


def _with_defaults(fields: dict[str, Any]) -> dict[str, Any]:
    """Faulty values stand in for the defaults that follow from them, to be reported once."""
    fields = {key: value for key, value in fields.items() if value is not None}
    hidden, heads = fields.get("hidden"), fields.get("heads")
    sound = isinstance(hidden, int) and isinstance(heads, int) and heads > 0
    usual = {
        "kv_heads": heads,
        "head_dim": max(hidden // heads, 1) if sound else 1,  # type: ignore[operator]
        "ffn": 4 * hidden if isinstance(hidden, int) else 1,
    }
    fields = usual | fields
    if fields.get("experts"):
        fields = {"top_k": 2, "expert_ffn": fields["ffn"]} | fields
    return {"v_head_dim": fields["head_dim"]} | fields


def _plain(name: str) -> str:
    return name.strip().lower().replace("_", "-").replace(" ", "-")


@cache
def _bundled_fields(name: str) -> dict[str, Any]:
    path = bundled_files("models/architectures").get(name)
    return {"name": name} | read_document(path).data if path else {}


def _read_fields(path: Path) -> dict[str, Any]:
    """A config.json, the folder that holds one, or a file of our own fields."""
    path = path / "config.json" if path.is_dir() else path
    document = read_document(path)
    data = document.data
    if not isinstance(data, dict) or looks_like_path(str(data.get("name"))):
        raise InputError("a model file holds keys and values, as a config.json does.", path)
    try:
        fields = fields_of_config(data) if is_config(data) or "layers" not in data else data
    except InputError as error:
        raise document.locate(error) from None
    label = path.absolute().parent.name if path.stem == "config" else path.stem
    fields = {"name": label} | fields
    parse_spec(Architecture, Document(fields, path, document.text))
    return fields
