"""A TorchTitan job's TOML file."""

import re
from math import prod

from simulator.studies.importing.source import Source

_MODELS = {
    ("llama2", "7b"): "llama-2-7b",
    ("llama2", "13b"): "llama-2-13b",
    ("llama2", "70b"): "llama-2-70b",
    ("llama3", "8b"): "llama-3.1-8b",
    ("llama3", "70b"): "llama-3.1-70b",
    ("llama3", "405b"): "llama-3.1-405b",
    ("deepseekv3", "671b"): "deepseek-v3",
    ("qwen3", "32b"): "qwen3-32b",
    ("qwen3", "30ba3b"): "qwen3-30b-a3b",
    ("qwen3", "235ba22b"): "qwen3-235b-a22b",
}
_SCHEDULES = {
    "1f1b": "1f1b",
    "gpipe": "gpipe",
    "interleaved1f1b": "interleaved",
    "zbvzerobubble": "zb-v",
    "dualpipev": "dualpipe-v",
}


def read(source: Source, text: str) -> None:
    family, flavor = (str(source.get(f"model.{key}")) for key in ("name", "flavor"))
    plain = (re.sub(r"[\W_]", "", each.lower()) for each in (family, flavor))
    if not (model := _MODELS.get((next(plain), next(plain)))):
        source.notes.append(f"The model {family:.40} {flavor:.40} is not bundled.")
    converters = str(source.get("model.converters"))
    is_fp8 = "float8" in converters or source.flag("float8.enable_float8_linear")
    mode = source.choice(
        "activation_checkpoint.mode", {m: m for m in ("none", "selective", "full")}
    )
    source.choice("activation_checkpoint.selective_ac_option", {"op": True})
    reshards = {"always": True, "never": False, "default": None}
    source.choice("optimizer.name", {"adam": True, "adamw": True})
    source.get("compile.components", "float8.enable_fsdp_float8_all_gather")
    source.put(
        model=model,
        framework="torch",
        compile=source.flag("compile.enable", "training.compile"),
        reshard_after_forward=source.choice("parallelism.fsdp_reshard_after_forward", reshards),
        seq_len=source.count("training.seq_len") or 2048,
        precision="mxfp8" if "mx" in converters else "fp8" if is_fp8 else None,
        recompute=mode or "selective",
        overlap__tp=source.flag(*_spellings("enable_async_tensor_parallel")) or None,
    )
    _plan(source)


def _spellings(key: str) -> list[str]:
    """Older releases kept these in other sections."""
    return [f"{section}.{key}" for section in ("parallelism", "training", "experimental")]


def _plan(source: Source) -> None:
    def degree(name: str) -> int | None:
        return source.count(*_spellings(f"{name}_degree"))

    tp, cp, pp, ep = (
        degree(f"{n}_parallel") or 1 for n in ("tensor", "context", "pipeline", "expert")
    )
    copies, shards = degree("data_parallel_replicate") or 1, degree("data_parallel_shard")
    if source.devices and not shards:
        shards = max(source.devices // prod((tp, cp, pp, copies)), 1)
    source.put_degrees(pp=pp, ep=ep, cp=cp, tp=tp)
    local = source.count("training.local_batch_size", "training.batch_size") or 8
    batch = source.count("training.global_batch_size")
    if shards:
        # Its expert groups are taken from among the ranks that shard.
        source.put(parallel__dp=copies, parallel__fsdp=max(shards // ep, 1))
        source.devices = source.devices or prod((tp, cp, pp, copies, shards))
        batch = batch or local * copies * shards
    elif copies > 1 or (pp > 1 and not batch):
        source.notes.append("Its replicas and batch follow from its GPUs. Give `cluster.nodes`.")
    each = source.count(*_spellings("pipeline_parallel_microbatch_size")) or 1
    named = [source.choice(key, _SCHEDULES) for key in _spellings("pipeline_parallel_schedule")]
    source.put(
        global_batch=batch,
        micro_batch=each if pp > 1 else local,
        pipeline__schedule=next(filter(None, named), None) if pp > 1 else None,
    )
