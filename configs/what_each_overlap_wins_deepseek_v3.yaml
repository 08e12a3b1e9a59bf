# yaml-language-server: $schema=../docs/scenario.schema.json
version: 1
description: What does each overlap win on DeepSeek-V3's own run?
workload:
  model: deepseek-v3
  framework: megatron
  tuned: true
  seq_len: 4096
  global_batch: 15360
  precision: fp8
  recompute: selective
  parallel: {pp: 16, ep: 64, dp: 2}
  tokens: 14.8 T
cluster: {gpu: h800, nodes: 256}
vary:
  variants:
    1F1B, 16-bit dispatch: {workload.moe.fp8_dispatch: false}
    FP8 dispatch: {}
    and the shared expert beside it: {workload.moe.overlap_shared: true}
    and delayed weight gradients: {workload.moe: {overlap_shared: true, delay_weight_gradients: true}}
    DualPipe, with no joint passes: {workload.pipeline: dualpipe, workload.overlap.ep: false}
    DualPipe: {workload.pipeline: dualpipe}
