# yaml-language-server: $schema=../docs/scenario.schema.json
version: 1
description: At a fixed batch, how far does FSDP scale Llama 3.1 8B before the network shows?
workload:
  model: llama-3.1-8b
  framework: torch
  compile: true
  seq_len: 2048
  global_batch: 512
cluster: {gpu: h100-sxm, nics_per_node: 2}
vary:
  # The largest micro-batch that the batch allows, up to 4.
  zip:
    cluster.nodes: [1, 4, 16, 32, 64]
    workload.micro_batch: [4, 4, 4, 2, 1]
