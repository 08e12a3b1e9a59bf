"""A Megatron-LM command line or script. A flag that is absent has Megatron's own default."""

import re
from typing import Any

from simulator.studies.importing.shell import has_branches, words_of
from simulator.studies.importing.source import Source
from simulator.workloads.training.recompute import MODULES

_SIZES = {
    "layers": "num-layers",
    "hidden": "hidden-size",
    "heads": "num-attention-heads",
    "head_dim": "kv-channels",
    "ffn": "ffn-hidden-size",
    "max_seq_len": "max-position-embeddings",
    "experts": "num-experts",
    "top_k": "moe-router-topk",
    "expert_ffn": "moe-ffn-hidden-size",
    "shared_ffn": "moe-shared-expert-intermediate-size",
    "mtp_layers": "mtp-num-layers",
}
# They choose between kernels or balance the router, as lhsim's `megatron` assumes.
_ASSUMED = (
    *(
        "use-mcore-models",
        "normalization",
        "transformer-impl",
        "use-flash-attn",
        "distributed-backend",
    ),
    *(
        "moe-grouped-gemm",
        "moe-permute-fusion",
        "moe-router-load-balancing-type",
        "moe-router-dtype",
    ),
    *("overlap-param-gather", "no-masked-softmax-fusion", "fp8-amax-history-len"),
    *("fp8-amax-compute-algo", "attention-dropout", "attention-softmax-in-fp32", "standalone"),
    *("make-vocab-size-divisible-by", "cross-entropy-loss-fusion", "moe-router-score-function"),
)


def settings_of(script: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    name = ""
    for word in words_of(script):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
            found[name := name.replace("_", "-")] = value.strip("\"'") or True
        elif name == "recompute-modules" and word in MODULES:
            found[name] = word if found[name] is True else f"{found[name]}+{word}"
        elif found.get(name) is True and not word.endswith(".py"):
            found[name] = word
    return found


def read(source: Source, script: str) -> None:
    source.get(*_ASSUMED)
    if has_branches(script):
        source.notes.append("The script branches. Every branch was read, and the last one counts.")
    _cluster(source, script)
    source.put(framework="megatron")
    _model(source)
    _plan(source)
    _numbers(source)
    _experts(source)


def _cluster(source: Source, script: str) -> None:
    asked = re.search(r"(?m)^#SBATCH\b.*?\s(?:--nodes[= ]|-N ?)(\d{1,6})(?!\S)", script)
    given, per_node = source.get("nnodes"), source.count("nproc-per-node")
    nodes = int(asked[1]) if asked and not str(given).isdecimal() else source.count("nnodes")
    nodes = nodes or (1 if per_node and given is None else None)
    if per_node:
        source.keys["cluster.gpus_per_node"] = per_node
    if nodes and not source.devices:
        source.devices = nodes * (per_node or source.per_node)


def _model(source: Source) -> None:
    model: dict[str, Any] = {field: source.count(flag) for field, flag in _SIZES.items()}
    groups, is_gated = source.count("num-query-groups"), source.flag("swiglu")
    if is_gated and model["hidden"] and not model["ffn"]:
        model["ffn"] = int(4 * model["hidden"] * 2 / 3 / 64) * 64
    positions = source.get("position-embedding-type") or "learned_absolute"
    has_none = source.flag("use-rotary-position-embeddings", "no-position-embedding")
    model |= {
        "kv_heads": (groups or 1) if source.flag("group-query-attention") else None,
        "vocab": source.count("padded-vocab-size", "vocab-size"),
        "gated_mlp": is_gated,
        "tied_embeddings": not source.flag("untie-embeddings-and-output-weights"),
        "learned_positions": positions == "learned_absolute" and not has_none,
        "bias": not source.flag("disable-bias-linear"),
        "dropout": source.number("hidden-dropout") != 0,
        "qk_norm": source.flag("qk-layernorm"),
    }
    if source.flag("multi-latent-attention"):
        rotated = source.count("qk-pos-emb-head-dim") or 64
        model |= {
            "kv_lora_rank": source.count("kv-lora-rank") or 32,
            "q_lora_rank": source.count("q-lora-rank"),
            "rope_head_dim": rotated,
            "head_dim": (source.count("qk-head-dim") or 128) + rotated,
            "v_head_dim": source.count("v-head-dim") or 128,
        }
    if not model["vocab"]:
        source.notes.append("The tokenizer sets the vocabulary. Add `workload.model.vocab`.")
    source.put(**{f"model__{field}": value or None for field, value in model.items()})


def _plan(source: Source) -> None:
    pp = source.count("pipeline-model-parallel-size") or 1
    source.put_degrees(
        pp=pp,
        ep=source.count("expert-model-parallel-size"),
        cp=source.count("context-parallel-size"),
        tp=source.count("tensor-model-parallel-size"),
    )
    chunks = source.count(
        "num-virtual-stages-per-pipeline-rank", "virtual-pipeline-model-parallel-size"
    )
    if each := source.count("num-layers-per-virtual-pipeline-stage"):
        chunks = -(-(source.count("num-layers") or 0) // (pp * each)) or None
    shards = source.flag("use-megatron-fsdp", "use-custom-fsdp", "use-torch-fsdp2")
    stages = {"no_shard": 0, "optim": 1, "optim_grads": 2, "optim_grads_params": 3}
    stage = source.choice("data-parallel-sharding-strategy", stages)
    usual = max(3 * shards, int(source.flag("use-distributed-optimizer")))
    source.put(
        pipeline__layers=None if chunks else _uneven_stages(source, pp),
        seq_len=source.count("seq-length"),
        global_batch=source.count("global-batch-size"),
        micro_batch=source.count("micro-batch-size"),
        pipeline__interleave=chunks,
        sequence_parallel=source.flag("sequence-parallel"),
        zero_stage=stage if shards and stage is not None else usual,
        overlap__tp=source.flag("tp-comm-overlap"),
        overlap__dp=source.flag("overlap-grad-reduce") or shards,
        overlap__pp=False if source.flag("no-overlap-p2p-communication") else None,
        context_parallel=source.choice(
            "cp-comm-type", {"p2p": "ring", "all_gather": "all-gather", "a2a": "all-to-all"}
        ),
    )


def _uneven_stages(source: Source, pp: int) -> list[int] | None:
    ends = [source.count(f"decoder-{end}-pipeline-num-layers") for end in ("first", "last")]
    first, last = ([each] if each else [] for each in ends)
    if not (first or last) or (others := pp - len(first) - len(last)) < 0:
        return None
    left = (source.count("num-layers") or 0) - sum(first + last)
    return [*first, *[left // max(others, 1)] * others, *last]


def _numbers(source: Source) -> None:
    recipes = {"delayed": "fp8", "tensorwise": "fp8", "blockwise": "fp8-block", "mxfp8": "mxfp8"}
    recipe, is_bf16 = source.choice("fp8-recipe", recipes) or "fp8", source.flag("bf16")
    is_fp16 = source.flag("fp16")
    if not (is_bf16 or is_fp16):
        source.notes.append("It trains in FP32, which is not modelled, so it is taken as BF16.")
    is_wide = source.flag("accumulate-allreduce-grads-in-fp32") or is_bf16
    narrow = "nvfp4" if source.flag("fp4-format") else source.flag("fp8-format") and recipe
    granularity = source.choice("recompute-granularity", {"full": "full", "selective": "core_attn"})
    granularity = "full" if source.flag("checkpoint-activations") else granularity
    modules = source.get("recompute-modules")
    if granularity != "full" and (source.flag("recompute-activations") or granularity):
        granularity = modules if isinstance(modules, str) else "core_attn"
    if source.choice("recompute-method", {"uniform": True}):
        source.get("recompute-num-layers")
    elif granularity == "full" and source.get("recompute-method"):
        source.notes.append("It recomputes only some layers, and all are taken to be recomputed.")
    source.put(
        precision=narrow or ("fp16" if is_fp16 else "bf16"),
        gradients="fp32" if is_wide and not source.flag("grad-reduce-in-bf16") else "bf16",
        recompute=granularity,
        optimizer__name=source.choice(
            "optimizer", {"adam": None, "muon": "muon", "dist_muon": "muon"}
        ),
        optimizer__moments=source.choice("exp-avg-dtype", {"bf16": "bf16", "fp8": "fp8"}),
        cuda_graphs=source.choice("cuda-graph-scope", {"full_iteration": True}),
    )
    source.get("exp-avg-sq-dtype", "use-precision-aware-optimizer")


def _experts(source: Source) -> None:
    if not source.count("num-experts"):
        return
    places = str(source.get("moe-layer-freq") or 1)
    if leading := re.fullmatch(r"\(?\[0\]\*(\d+)\+\[1\]\*\d+\)?", places):
        source.put(model__dense_layers=int(leading[1]))
    elif flags := re.fullmatch(r"\[([01](?:,[01])+)\]", places):
        mixer = "latent-attention" if source.flag("multi-latent-attention") else "attention"
        kinds = ("experts" if flag == "1" else "mlp" for flag in flags[1].split(","))
        source.put(model__pattern=[[mixer, kind] for kind in kinds])
    elif places != "1":
        source.put(model__expert_period=source.count("moe-layer-freq"))
    dispatch = source.choice(
        "moe-token-dispatcher-type", {"alltoall": "all-to-all", "flex": "deepep"}
    )
    source.get("moe-enable-deepep", "moe-flex-dispatcher-backend")
    split = source.count("expert-tensor-parallel-size")
    source.put(
        moe__dispatch=dispatch or "all-to-all",
        moe__capacity_factor=source.number("moe-expert-capacity-factor"),
        moe__split_by_tp=split != 1,
        moe__overlap_shared=source.flag("moe-shared-expert-overlap") or None,
        moe__delay_weight_gradients=source.flag("delay-wgrad-compute"),
        overlap__ep=source.flag("overlap-moe-expert-parallel-comm"),
    )
