version: 1
description: Megatron-LM, NeMo and Megatron-Bridge
aliases: [megatron-lm, megatron-core, mcore, nemo, megatron-bridge]
stack: megatron
zero_stage: 1
latent_selective: mla_up_proj+moe_act+layernorm
latent_gradients: bf16
schedules: [1f1b]
joined_schedules: [1f1b]
scales_inside_experts: true
attention: cudnn
dropout: true
causal_softmax: true
overlap_pp: true
fine_grained_dispatch: deepep
hides_input_gradient: true
folds_experts: true
regathers_input: true
fuses_accumulation: true
splits_stage_output: true
gathers_fp8: true
caches_fp8_weights: true
loss_in_place: true
tuned: {gradients: bf16, overlap_tp: true}
until:
  2024:
    fine_grained_dispatch: null
    folds_experts: false
    loss_in_place: false
    latent_selective: null
    latent_gradients: null
    joined_schedules: []
    whole_rounds: true
    scales_inside_experts: false
  2023:
    attention: flash2
    gradients: fp32
    overlap_tp: false
    overlap_pp: false
    unfused: [rotary, loss]
  # Before Transformer Engine and the distributed optimizer.
  2022:
    stack: megatron-legacy
    zero_stage: 0
    attention: unfused
    overlap_dp: false
  2021:
    sequence_parallel: false
    gradients: bf16
    hides_input_gradient: false
    fuses_accumulation: false
