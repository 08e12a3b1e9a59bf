workload:
  model: {layers: 4, hidden: 2048, heads: 16}
  framework: megatron
  seq_len: 2048
  global_batch: 8
  parallel: {tp: 2, pp: 2, dp: 2}
  pipeline: {schedule: 1f1b, interleave: 2}
cluster: {gpu: h100-sxm, nodes: 1}
