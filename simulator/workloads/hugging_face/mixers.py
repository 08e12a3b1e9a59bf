"""Each layer's attention, or what stands in its place, as an entry of a `pattern`."""

from typing import Any

from simulator.base.errors import InputError
from simulator.workloads.blocks.usual import slides
from simulator.workloads.hugging_face import families
from simulator.workloads.hugging_face.config import Config

BlockKeys = dict[str, Any]
FULL, SLIDING, RECURRENT = "full_attention", "sliding_attention", "linear_attention"
# In a model whose every layer is one block.
DENSE, SPARSE = "mlp", "moe"
_KINDS = {
    **dict.fromkeys((FULL, "attention", "global", "indexed_attention", "*"), FULL),
    **dict.fromkeys((SLIDING, "chunked_attention", "local"), SLIDING),
    **dict.fromkeys((RECURRENT, "mamba", "M"), RECURRENT),
    **dict.fromkeys(("compressed_sparse_attention", "heavily_compressed_attention"), SLIDING),
    DENSE: DENSE,
    "-": DENSE,
    SPARSE: SPARSE,
    "E": SPARSE,
}
_NOT_MODELLED = (
    "these state-space and linear-attention layers are not modelled. Give the model's fields and a "
    "`pattern` under `workload.model`."
)


def kinds_of(config: Config, layers: int, window: int) -> list[str]:
    """The first of a config's ways to say it counts."""
    listed = ("layer_types", "layers_block_type", "hybrid_override_pattern", "attention_layers")
    found = [_named(config, key, layers) for key in listed]
    for key, one, zero in (
        ("hybrid_layer_pattern", SLIDING, FULL),
        ("attn_type_list", FULL, RECURRENT),
    ):
        flags = config.by_layer(key, layers)
        found.append(flags and [one if flag else zero for flag in flags])
    places, period = config.listed("attn_layer_indices"), config.count("full_attention_interval")
    if isinstance(nested := config.get("linear_attn_config"), dict):
        places = [n - 1 for n in nested.get("full_attn_layers") or () if isinstance(n, int)]
    if period:
        places = list(range(period - 1, layers, period))
    if places is not None or config.family == "bamba":
        found.append([FULL if at in (places or ()) else RECURRENT for at in range(layers)])
    period, first = config.get("sliding_window_pattern"), config.count("max_window_layers") or 0
    if isinstance(period, str) and period and set(period) <= {*"LG"}:
        found.append([SLIDING if period[at % len(period)] == "L" else FULL for at in range(layers)])
    share = 1 - 1 / period if isinstance(period, int) and period > 0 else 1.0
    usual = [
        SLIDING if window and at >= first and slides(at, share) else FULL for at in range(layers)
    ]
    return next(filter(None, found), usual)


def _named(config: Config, key: str, layers: int) -> list[str] | None:
    names = config.by_layer(key, layers)
    for name in names or ():
        if str(name) not in _KINDS:
            raise InputError(f'layers of the kind "{name!s:.40}" are not modelled.', key=(key,))
    return names and [_KINDS[str(name)] for name in names]


def mixers_of(config: Config, fields: dict[str, Any], kinds: list[str]) -> list[BlockKeys | None]:
    whole = _attention(config, fields)
    sliding = whole | _own(config, "swa_") | {"window": fields.get("sliding_window", 0)}
    whole |= _own(config, "global_")
    if config.get("attention_k_eq_v"):
        whole["keys_are_values"] = True
    if config.family == "mimo_v2_flash" and "kv_heads" not in sliding:
        sliding["kv_heads"] = 2 * fields.get("kv_heads", fields["heads"])
    by_kind = {FULL: whole, SLIDING: sliding if sliding["window"] else whole}
    if RECURRENT in kinds:
        by_kind[RECURRENT] = _recurrent(config, fields)
    elif hybrid := [
        key
        for key in config.unread()
        if key.startswith(("mamba_", "ssm_", "linear_", "state_size"))
    ]:
        raise InputError(_NOT_MODELLED, key=(hybrid[0],))
    ratios = _compression(config, len(kinds))
    if ratios is None:
        return [by_kind.get(kind) for kind in kinds]
    compressed = sliding | {"type": "compressed-attention", "keys_are_values": True}
    index, finest = _indexer(config), min(filter(None, ratios), default=0)
    return [
        compressed | {"compression": ratio} | (index if 0 < ratio == finest < 16 else {})
        for ratio in ratios
    ]


def _attention(config: Config, fields: dict[str, Any]) -> BlockKeys:
    if fields.get("kv_lora_rank"):
        index = _indexer(config)
        return {"type": "sparse-attention" if index else "latent-attention"} | index
    is_gated = config.get("attn_output_gate")
    keys = {
        "output_gate": config.family.startswith(families.WITH_OUTPUT_GATE)
        if is_gated is None
        else bool(is_gated),
        "query_rank": fields.pop("q_lora_rank", 0),
        "output_rank": config.count("o_lora_rank"),
        "output_groups": config.count("o_groups"),
    }
    return {"type": "attention"} | _given(keys)


def _own(config: Config, prefix: str) -> BlockKeys:
    """In which the sliding or the global layers differ."""
    keys = {
        "heads": config.count(f"{prefix}num_attention_heads"),
        "kv_heads": config.count(f"{prefix}num_key_value_heads", f"num_{prefix}key_value_heads"),
        "head_dim": (width := config.count(f"{prefix}head_dim")),
        "v_head_dim": config.count(f"{prefix}v_head_dim") or config.count("v_head_dim") or width,
    }
    return _given(keys) if width or keys["heads"] or keys["kv_heads"] else {}


def _indexer(config: Config) -> BlockKeys:
    if not (chosen := config.count("index_topk")):
        return {}
    heads, width = config.needed("index_n_heads"), config.needed("index_head_dim")
    return {"index_top_k": chosen, "index_heads": heads, "index_head_dim": width}


def _compression(config: Config, layers: int) -> list[int] | None:
    ratios, by_name = config.by_layer("compress_ratios", layers), config.get("compress_rates")
    if isinstance(by_name, dict):
        ratios = [by_name.get(name, 0) for name in config.by_layer("layer_types", layers) or ()]
    if ratios and not all(type(ratio) is int and ratio >= 0 for ratio in ratios):
        raise InputError("a whole number is needed for each layer.", key=("compress_ratios",))
    return ratios or None


def _recurrent(config: Config, fields: dict[str, Any]) -> BlockKeys:
    # A convolution's few taps make no difference to its time.
    convolves = config.count("conv_kernel", "mamba_d_conv", "linear_conv_kernel_dim")
    if heads := config.count("mamba_num_heads", "mamba_n_heads"):
        config.get("expand", "mamba_expand")
        keys = {
            "mamba_heads": heads,
            "mamba_head_dim": config.needed("mamba_head_dim", "mamba_d_head"),
            "state_size": config.needed("ssm_state_size", "mamba_d_state"),
            "groups": config.count("n_groups", "mamba_n_groups"),
            "chunk": config.count("chunk_size", "mamba_chunk_size"),
        }
        return {"type": "mamba"} | _given(keys)
    nested = config.get("linear_attn_config")
    kimi = Config(nested) if isinstance(nested, dict) else config
    if heads := config.count("linear_num_value_heads"):
        keys = {
            "key_heads": config.needed("linear_num_key_heads"),
            "value_heads": heads,
            "key_dim": config.needed("linear_key_head_dim"),
            "value_dim": config.needed("linear_value_head_dim"),
        }
    elif config.family == "kimi_linear":
        heads = kimi.needed("linear_num_heads", "num_heads")
        width, convolves = kimi.needed("linear_head_dim", "head_dim"), True
        keys = _square(heads, width) | {"gate_rank": width}
    elif config.family.startswith("minimax"):
        heads = fields["heads"]
        keys = _square(heads, fields.get("head_dim", fields["hidden"] // heads))
    else:
        raise InputError(_NOT_MODELLED)
    return {"type": "linear-attention", "convolution": bool(convolves)} | keys


def _square(heads: int, width: int) -> dict[str, Any]:
    return {"key_heads": heads, "value_heads": heads, "key_dim": width, "value_dim": width}


def _given(keys: BlockKeys) -> BlockKeys:
    return {key: value for key, value in keys.items() if value}
