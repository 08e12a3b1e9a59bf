"""The fields of an Architecture from a config.json, in each family's spelling."""

from collections.abc import Mapping
from typing import Any

from simulator.base.errors import InputError
from simulator.base.text import some_of
from simulator.workloads.blocks.usual import has_experts, slides
from simulator.workloads.hugging_face import families
from simulator.workloads.hugging_face.config import Config
from simulator.workloads.hugging_face.experts import experts_of
from simulator.workloads.hugging_face.mixers import (
    DENSE,
    FULL,
    SPARSE,
    BlockKeys,
    kinds_of,
    mixers_of,
)
from simulator.workloads.hugging_face.quantisation import has_fp8_blocks, stored_precision

_SPELLINGS = {
    "layers": ("num_hidden_layers", "n_layer", "n_layers", "num_layers"),
    "hidden": ("hidden_size", "n_embd", "n_embed", "d_model", "dim"),
    "heads": ("num_attention_heads", "n_head", "n_heads", "num_heads"),
    "kv_heads": ("num_key_value_heads", "num_kv_heads", "n_head_kv", "kv_n_heads", "n_kv_heads"),
    "head_dim": ("head_dim", "kv_channels", "attention_head_dim"),
    "ffn": (
        *("intermediate_size_mlp", "intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size"),
        *("hidden_dim", "inter_dim"),
    ),
    "vocab": ("vocab_size", "padded_vocab_size"),
    "max_seq_len": ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    "kv_lora_rank": ("kv_lora_rank",),
    "q_lora_rank": ("q_lora_rank",),
    "v_head_dim": ("v_head_dim",),
    "sliding_window": ("sliding_window", "sliding_window_size", "attention_chunk_size"),
    "mtp_layers": ("num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules"),
}
_MOST_LAYERS = 4096
# Of the layers' parameters. A smaller table of embeddings is not worth a warning.
_TABLE_SHARE = 0.03
_ACTIVATION = ("hidden_act", "hidden_activation", "mlp_hidden_act", "activation_function")


def is_config(data: Mapping[str, Any]) -> bool:
    return "model_type" in data or any(key in data for key in _SPELLINGS["layers"])


def fields_of_config(data: Mapping[str, Any]) -> dict[str, Any]:
    config = Config(data)
    config.default_to(families.DEFAULTS.get(config.family, {}))
    if config.get("is_encoder_decoder"):
        problem = "encoder-decoder models are not supported. Give a decoder or an encoder."
        raise InputError(problem, key=("is_encoder_decoder",))
    if kind := families.NOT_MODELLED.get(config.family):
        raise InputError(f"{kind} is not modelled.", key=("model_type",))
    fields = _sizes(config)
    layers = fields["layers"]
    kinds = kinds_of(config, layers, fields.get("sliding_window", 0))
    of_experts, sparse = experts_of(config, layers, fields.get("ffn"))
    fields |= of_experts | _traits(config)
    fields |= _layers(fields, kinds, mixers_of(config, fields, kinds), sparse, config.family)
    fields["stored_precision"], notes = stored_precision(config)
    fields["fp8_blocks"] = has_fp8_blocks(config)
    return fields | {"notes": (*_assumed(config, fields, sparse), *notes)}


def _sizes(config: Config) -> dict[str, Any]:
    fields = {field: config.count(*keys) for field, keys in _SPELLINGS.items()}
    fields["layers"] = fields["layers"] or len(config.listed("layers_block_type") or ())
    for field in ("layers", "hidden", "heads"):
        if not fields[field]:
            raise InputError(
                f"this is not the config.json of a transformer: it has no {_SPELLINGS[field][0]}."
            )
    if (fields["layers"] or 0) > _MOST_LAYERS:
        raise InputError(f"a model has at most {_MOST_LAYERS:,} layers.")
    fields["ffn"] = fields["ffn"] or _implied_ffn(fields["hidden"] or 0, config)
    if config.family == "qwen" and fields["ffn"]:
        fields["ffn"] //= 2  # The first Qwen counts both of its first matrices.
    rotated = config.count("qk_rope_head_dim") or 0
    if fields["kv_lora_rank"]:
        config.get("qk_head_dim")
        unrotated = config.count("qk_nope_head_dim") or 128
        fields |= {"rope_head_dim": rotated, "head_dim": unrotated + rotated}
    if config.get("multi_query") and not config.get("new_decoder_architecture"):
        fields["kv_heads"] = 1
    if config.get("multi_query_attention"):
        fields["kv_heads"] = config.count("multi_query_group_num") or 1
    if config.get("use_sliding_window") is False:
        fields["sliding_window"] = None
    return {field: value for field, value in fields.items() if value}


def _implied_ffn(hidden: int, config: Config) -> int | None:
    """Meta's params.json gives a rule for the width, and MPT a ratio."""
    ratio = config.get("ffn_dim_multiplier", "expansion_ratio")
    ratio = ratio if isinstance(ratio, int | float) and 0 < ratio < 100 else None
    if step := config.count("multiple_of"):
        return -(-int(8 * hidden // 3 * (ratio or 1)) // step) * step
    return int(hidden * ratio) if ratio else None


def _traits(config: Config) -> dict[str, bool]:
    family, is_tied = config.family, config.get("tie_word_embeddings")
    has_norm = config.get("use_qk_norm")
    return {
        "gated_mlp": bool(_is_gated(config)),
        "tied_embeddings": family in families.TIED or family.startswith("gemma")
        if is_tied is None
        else bool(is_tied),
        "learned_positions": family in families.LEARNED_POSITIONS,
        "bias": family in families.WITH_BIAS,
        "dropout": bool(config.get("resid_pdrop") or config.get("hidden_dropout_prob")),
        "qk_norm": family.startswith(families.WITH_QK_NORM) or bool(has_norm),
        "causal": family not in (*families.ENCODERS, *families.ROTARY_ENCODERS),
    }


def _is_gated(config: Config) -> bool | None:
    """None if nothing tells."""
    activation = config.word(*_ACTIVATION) or "silu"
    if config.family in families.UNGATED:
        return False
    is_named = any(part in activation for part in ("silu", "glu", "swi"))
    return config.family.startswith(families.GATED) or is_named or None


def _layers(
    fields: dict[str, Any],
    kinds: list[str],
    mixers: list[BlockKeys | None],
    sparse: list[bool],
    family: str,
) -> dict[str, Any]:
    """A `pattern`, unless the model's own fields say the same."""
    if family == "nemotron_h" or DENSE in kinds or SPARSE in kinds:
        alone = {DENSE: {"type": "mlp"}, SPARSE: {"type": "experts"}}
        return {"pattern": [[mixer or alone[k]] for mixer, k in zip(mixers, kinds, strict=True)]}
    window = fields.get("sliding_window", 0)
    share = 1 - 1 / (kinds.index(FULL) + 1) if window and FULL in kinds else 1.0
    plain = {"type": "latent-attention" if "kv_lora_rank" in fields else "attention"}
    places = fields.get("dense_layers", len(kinds)), fields.get("expert_period", 1)
    if all(
        mixers[at] == plain | ({"window": window} if window and slides(at, share) else {})
        and sparse[at] == has_experts(at, *places)
        for at in range(len(kinds))
    ):
        return {"sliding_share": share}
    mlps = ({"type": "experts" if each else "mlp"} for each in sparse)
    return {"pattern": [list(layer) for layer in zip(mixers, mlps, strict=True)]}


def _assumed(config: Config, fields: dict[str, Any], sparse: list[bool]) -> list[str]:
    notes, advice = [], "Compare `parameters` with the model's own"
    if unread := config.unread():
        notes.append(
            f"these keys could change its shape, and were not read: {some_of(unread, 12)}."
        )
    is_known = config.family in families.UNGATED
    if "ffn" not in fields and not (is_known or all(sparse)):
        notes.append("no key gives its MLP's width, so `ffn` is taken to be 4 × `hidden`.")
    if "vocab" not in fields:
        notes.append("no key gives its vocabulary, so `vocab` is taken to be 32,000.")
    is_told = config.get("tie_word_embeddings") is not None or fields["tied_embeddings"]
    inside = fields["layers"] * fields["hidden"] * (12 + 3 * fields.get("experts", 0))
    is_large = fields.get("vocab", 0) > _TABLE_SHARE * inside
    if config.family and is_large and not (is_told or config.family.startswith(families.UNTIED)):
        notes.append("its head is taken to have weights of its own. If not, set `tied_embeddings`.")
    if _is_gated(config) is None:
        notes.append("its MLP is taken to have no gate. If it has one, set `gated_mlp`.")
    return [*notes[:-1], f"{notes[-1]} {advice}."] if notes else []
