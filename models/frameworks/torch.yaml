version: 1
description: PyTorch's own DDP, FSDP and pipelining, as in torchtitan and LLM Foundry
aliases: [pytorch, fsdp, fsdp2, ddp, torchtitan, composer, llm-foundry]
stack: torch
data_axis: fsdp
selective: per_op
schedules: [1f1b, gpipe, zb-1p, zb-v, dualpipe-v]
joined_schedules: [dualpipe-v]
attention: cudnn
context_parallel: all-gather
overlap_pp: true
fine_grained_dispatch: deepep
hides_input_gradient: true
folds_experts: true
stops_recomputing_early: true
copies_buckets: true
keeps_working_copy: false
gathers_fp8: true
until:
  2024:
    attention: flash2
    gradients: bf16
    gathers_fp8: false
    fine_grained_dispatch: null
    schedules: [1f1b, gpipe]
    joined_schedules: []
  # Before torch.compile.
  2023: {stack: torch-eager, stops_recomputing_early: false, unfused: [rotary, swiglu, rms-norm]}
  2022: {attention: unfused}
