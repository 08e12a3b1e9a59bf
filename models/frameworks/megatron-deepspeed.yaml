version: 1
description: Megatron-DeepSpeed and GPT-NeoX, on DeepSpeed's pipeline engine
aliases: [deepspeed, gpt-neox, neox]
stack: megatron-legacy
zero_stage: 1
sequence_parallel: false
context_parallel: all-to-all
gradients: bf16
overlap_dp: false
regathers_input: true
splits_stage_output: true
dropout: true
causal_softmax: true
unfused: [rotary, swiglu, loss]
until:
  2022: {attention: unfused}
