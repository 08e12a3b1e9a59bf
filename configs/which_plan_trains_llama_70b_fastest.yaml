# yaml-language-server: $schema=../docs/scenario.schema.json
version: 1
description: Which parallel plan trains Llama 3.1 70B fastest on 512 H100s?
workload:
  model: llama-3.1-70b
  framework: megatron
  tuned: true
  seq_len: 8192
  global_batch: 1024
  # The plan to beat.
  parallel: {pp: 4, dp: 16, tp: 8}
cluster: {gpu: h100-sxm, nodes: 64}
plan: {headroom: 5%}
