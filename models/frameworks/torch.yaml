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
reshards_in_pipeline: false
compile: false
unfused: [rotary, swiglu, loss]
loss_by_log_softmax: true
separate_matrices: true
frees_gradients: true
tuned: {compile: true}
until:
  2024:
    attention: flash2
    gradients: bf16
    gathers_fp8: false
    fine_grained_dispatch: null
    schedules: [1f1b, gpipe]
    joined_schedules: []
    unfused: [rms-norm, rotary, swiglu, loss]
  2023: {compile: null, stops_recomputing_early: false}
  2022: {attention: unfused}
