"""A DeepSpeed JSON config. It says nothing of the model."""

from simulator.studies.importing.source import Source


def read(source: Source, text: str) -> None:
    stage = source.count("zero_optimization.stage") or 0
    micro, batch = source.count("train_micro_batch_size_per_gpu"), source.count("train_batch_size")
    passes = source.count("gradient_accumulation_steps")
    if batch and micro and passes and not source.devices:
        source.devices = max(batch // (micro * passes), 1)
    if source.devices and not batch:
        batch = (micro or 1) * (passes or 1) * source.devices
    elif source.devices and batch and passes and not micro:
        micro = max(batch // (passes * source.devices), 1)
    elif passes and passes > 1 and not batch:
        source.notes.append("Its batch follows from its GPUs. Give `cluster.nodes`.")
    source.get("bf16.enabled", "zero_optimization.contiguous_gradients")
    source.get("zero_optimization.reduce_scatter", "zero_optimization.allgather_partitions")
    source.choice("optimizer.type", {"adam": True, "adamw": True, "fusedadam": True})
    source.choice("zero_optimization.offload_optimizer.device", {"none": True})
    source.choice("zero_optimization.offload_param.device", {"none": True})
    overlaps = source.get("zero_optimization.overlap_comm")
    source.put(
        framework="generic",
        zero_stage=stage,
        global_batch=batch,
        micro_batch=micro,
        precision="fp16" if source.flag("fp16.enabled") else "bf16",
        gradients=source.choice("data_types.grad_accum_dtype", {"fp32": "fp32", "bf16": "bf16"})
        or "bf16",
        overlap__dp=stage == 3 if overlaps is None else bool(overlaps),
    )
    source.notes.append("A DeepSpeed config holds no `seq_len` and no `recompute`. Add yours.")
