"""A MaxText config, or a command line of its key=value pairs."""

import re
from math import prod

from simulator.base.bundled import bundled_files
from simulator.studies.importing.source import Source
from simulator.workloads.training.recompute import POLICIES

_SIZES = {
    "layers": "base_num_decoder_layers",
    "hidden": "base_emb_dim",
    "heads": "base_num_query_heads",
    "kv_heads": "base_num_kv_heads",
    "head_dim": "head_dim",
    "ffn": "base_mlp_dim",
    "vocab": "vocab_size",
    "experts": "num_experts",
    "top_k": "num_experts_per_tok",
    "expert_ffn": "base_moe_mlp_dim",
    "shared_experts": "shared_experts",
    "dense_layers": "first_num_dense_layers",
}
# Those of its base.yml.
_USUAL_SIZES = {"layers": 16, "hidden": 2048, "heads": 16, "kv_heads": 16, "head_dim": 128}
_USUAL_SIZES |= {"ffn": 7168, "vocab": 32000}
_USUALLY_OPEN = {"ici": "fsdp", "dcn": "dp"}
_AXES = {
    "dp": "data",
    "fsdp": "fsdp",
    "ep": "expert",
    "pp": "pipeline",
    "cp": "context",
    "tp": "tensor",
}
_ATTENTION = {"cudnn_flash_te": "cudnn", "cudnn_flash_jax": "cudnn", "dot_product": "unfused"}


def read(source: Source, text: str) -> None:
    if base := source.get("base_config"):
        source.notes.append(f"{base!s:.60} was not read, so MaxText's usual defaults stand for it.")
    _model(source)
    is_narrow = source.choice("weight_dtype", {"float32": False, "bfloat16": True})
    capacity = source.number("capacity_factor") or -1
    is_sorted = source.get("sparse_matmul") is None or source.flag("sparse_matmul")
    source.get("scan_layers", "megablox")
    source.choice("dtype", {"bfloat16": True})
    source.put(
        framework="xla",
        seq_len=source.count("max_target_length") or 2048,
        precision=source.choice("quantization", {"": None, "fp8": "fp8"}),
        recompute=source.choice("remat_policy", {name: name for name in POLICIES}) or "full",
        attention=source.choice("attention", _ATTENTION),
        optimizer__name=source.choice("opt_type", {"adamw": None, "muon": "muon"}),
        optimizer__master_weights=False if is_narrow else None,
        optimizer__moments="bf16" if is_narrow else None,
        moe__dispatch="sorted" if is_sorted else "einsum",
        moe__capacity_factor=capacity if capacity > 0 and not is_sorted else None,
    )
    _plan(source)


def _model(source: Source) -> None:
    def plain(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    bundled = {plain(name): name for name in bundled_files("models/architectures")}
    bundled["deepseek3671b"] = "deepseek-v3"
    given = str(source.get("model_name") or "default")
    sizes = {field: source.count(key) for field, key in _SIZES.items()}
    if sizes["experts"] == 1:
        sizes |= dict.fromkeys(("experts", "top_k", "expert_ffn", "shared_experts"))
    if given != "default":
        # A model's own file overrides these sizes.
        if name := bundled.get(plain(given)):
            source.put(model__name=name)
        else:
            source.notes.append(f"The model {given:.40} is not bundled.")
        if not source.flag("override_model_config"):
            return
    else:
        if not any(sizes.values()):
            source.notes.append("It names no model, so this is MaxText's small default one.")
        sizes = {field: size or _USUAL_SIZES.get(field) for field, size in sizes.items()}
        activations = source.get("mlp_activations")
        source.put(model__gated_mlp=activations is None or "linear" in str(activations))
        source.put(model__tied_embeddings=source.flag("logits_via_embedding") or None)
    source.choice("global_parameter_scale", {"1": True})
    source.put(**{f"model__{field}": size for field, size in sizes.items()})


def _plan(source: Source) -> None:
    """On GPUs a slice is a node: `ici` degrees fill one, and `dcn` degrees count them."""
    inside = _degrees(source, "ici", min(source.per_node, source.devices or source.per_node))
    per_slice = prod(inside.values())
    across = _degrees(source, "dcn", source.devices and max(source.devices // per_slice, 1))
    degrees = {axis: inside[axis] * across[axis] for axis in _AXES}
    if source.count("dcn_data_parallelism") and all(
        (source.number(f"dcn_{name}_parallelism") or 1) > 0 for name in _AXES.values()
    ):
        source.devices = source.devices or prod(degrees.values())
    elif not source.devices:
        source.notes.append("A degree follows from its nodes. Import it with `cluster.nodes`.")
    source.put_degrees(**degrees)
    each = (source.number("per_device_batch_size") or 12) * prod(
        degrees[a] for a in ("tp", "cp", "pp")
    )
    microbatches = source.count("num_pipeline_microbatches") or degrees["pp"]
    passes = source.count("gradient_accumulation_steps") or 1
    data_ranks = prod(degrees[axis] for axis in ("dp", "fsdp", "ep"))
    source.put(
        micro_batch=max(round(each / microbatches), 1),
        global_batch=max(round(each * data_ranks), 1) * passes if source.devices else None,
    )
    if passes > 1 and not source.devices:
        source.notes.append("Its batch follows from its GPUs. Give `cluster.nodes`.")


def _degrees(source: Source, network: str, size: int | None) -> dict[str, int]:
    """The one that is -1 takes what the others leave of `size`."""
    given = {axis: source.number(f"{network}_{name}_parallelism") for axis, name in _AXES.items()}
    degrees = {axis: max(int(each or 1), 1) for axis, each in given.items()}
    usual = _USUALLY_OPEN[network]
    open_axes = [axis for axis, each in given.items() if (each or 0) < 0]
    for axis in (open_axes or [usual] * (given[usual] is None))[:1]:
        degrees[axis] = max((size or 1) // prod(degrees.values()), 1)
    return degrees
