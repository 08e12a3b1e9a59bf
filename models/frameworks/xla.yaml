version: 1
description: JAX compiled by XLA, as in MaxText
aliases: [jax, maxtext, t5x, axlearn, levanter]
stack: xla
compiled: true
data_axis: fsdp
selective: minimal
attention: cudnn
context_parallel: all-gather
gradients: bf16
overlap_pp: true
dispatch: einsum
regathers_input: true
stops_recomputing_early: true
keeps_working_copy: false
gathers_fp8: true
loss_in_place: true
prefetches_experts: false
