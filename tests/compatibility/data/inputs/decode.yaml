workload:
  model: {layers: 2, hidden: 2048, heads: 16}
  mode: decode
  framework: vllm
  cuda_graphs: false
  global_batch: 16
  parallel: {tp: 2}
