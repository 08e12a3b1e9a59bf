version: 1
description: JAX compiled by XLA, as in Pax
aliases: [paxml, praxis]
stack: pax
compiled: true
data_axis: fsdp
selective: save_dot_only
attention: cudnn
context_parallel: all-gather
# Inferred from its published steps, which fit twice the 16-bit traffic.
gradients: fp32
gathers_masters: true
overlap_pp: true
dispatch: einsum
regathers_input: true
stops_recomputing_early: true
keeps_working_copy: false
prefetches_experts: false
