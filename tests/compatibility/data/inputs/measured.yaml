workload:
  model: {layers: 2, hidden: 2048, heads: 16}
  framework: torch
  seq_len: 2048
  global_batch: 16
  parallel: {fsdp: 8}
cluster: {gpu: h100-sxm, nodes: 1}
measured: {step_time: 100 ms}
plan: {top: 2, tp: [1, 2], pp: 1, micro_batch: 2, recompute: none}
