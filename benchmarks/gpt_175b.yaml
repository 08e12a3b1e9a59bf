# GPT-3 175B on 64 A100s, as in Korthikanti et al. (arXiv 2205.05198).
workload:
  model: {name: gpt-3-175b, vocab: 51200}
  framework: megatron
  software_year: 2022
  attention: unfused
  precision: fp16
  seq_len: 2048
  global_batch: 64
  parallel: {tp: 8, pp: 8, dp: 1}
  pipeline: {interleave: 3}
  recompute: full
  sequence_parallel: false
  zero_stage: 0
  overlap: {tp: false}
cluster: {gpu: a100-sxm-80, nodes: 8, nic_bandwidth: 200 Gb/s}
