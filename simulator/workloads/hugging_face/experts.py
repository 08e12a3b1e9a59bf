"""A config's experts, and the layers that have them."""

from typing import Any

from simulator.base.errors import InputError
from simulator.workloads.blocks.usual import has_experts
from simulator.workloads.hugging_face.config import Config

_COUNT = ("num_local_experts", "n_routed_experts", "num_experts", "moe_num_experts")
_TOP_K = (
    *("num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts"),
    *("n_activated_experts", "moe_top_k", "moe_topk", "moe_k"),
)
_WIDTH = (
    *("moe_intermediate_size", "moe_inter_dim", "expert_ffn_hidden_size"),
    *("intermediate_size", "ffn_hidden_size", "hidden_dim"),
)
_SHARED = ("n_shared_experts", "num_shared_experts", "moe_num_shared_experts")
_SHARED_WIDTH = (
    *("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size"),
    *("shared_intermediate_size", "shared_experts_intermediate_size"),
)
_DENSE = ("first_k_dense_replace", "moe_layer_start_index", "num_dense_layers", "n_dense_layers")
_PERIOD = ("decoder_sparse_step", "interleave_moe_layer_step", "moe_layer_interval")


def experts_of(config: Config, layers: int, ffn: int | None) -> tuple[dict[str, Any], list[bool]]:
    """The model's fields, and whether each layer has experts."""
    count, top_k, width = config.count(*_COUNT), config.count(*_TOP_K), config.count(*_WIDTH)
    shared, shared_width = config.count(*_SHARED) or 0, config.count(*_SHARED_WIDTH) or 0
    is_beside = config.get("enable_moe_block")
    places, sparse = _places(config, layers)
    if not count or count < 2 or is_beside is False:
        return {}, [False] * layers
    if not top_k:
        problem = f"it has {count} experts, but does not say how many a token takes. Add this key."
        raise InputError(problem, key=(_TOP_K[0],))
    if not (width := width or ffn):
        problem = f"it has {count} experts, but does not say how wide each is. Add this key."
        raise InputError(problem, key=(_WIDTH[0],))
    if beside := shared_width or (ffn if is_beside else 0):
        shared, shared_width = (0, beside) if beside % width else (beside // width, 0)
    fields = {"experts": count, "top_k": top_k, "expert_ffn": width}
    return fields | {"shared_experts": shared, "shared_ffn": shared_width} | places, sparse


def _places(config: Config, layers: int) -> tuple[dict[str, int], list[bool]]:
    dense, period = config.count(*_DENSE) or 0, config.count(*_PERIOD) or 1
    every, last = config.get("moe_layer_freq"), config.get("moe_layer_end_index")
    left_out, chosen = config.listed("mlp_only_layers") or (), config.listed("moe_layers")
    kinds = config.by_layer("mlp_layer_types", layers)
    if kinds:
        sparse = [kind != "dense" for kind in kinds]
    elif isinstance(every, list):
        sparse = list(map(bool, config.by_layer("moe_layer_freq", layers) or [1] * layers))
    elif chosen is not None:
        sparse = [at in chosen for at in range(layers)]
    else:
        step, end = config.count("moe_layer_freq") or 1, last if isinstance(last, int) else -1
        sparse = [
            has_experts(at, 0, period) and at % step == 0 and at not in left_out
            and dense <= at <= end % layers + (end >= layers) * layers
            for at in range(layers)
        ]  # fmt: skip
    if period == 1 and True in sparse:
        dense = sparse.index(True)
    return {"dense_layers": dense, "expert_period": period}, sparse
