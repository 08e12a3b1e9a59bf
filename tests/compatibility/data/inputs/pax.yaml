workload:
  model: {layers: 2, hidden: 2048, heads: 16}
  framework: pax
  seq_len: 2048
  recompute: selective
  parallel: {fsdp: 16}
cluster: {gpu: h100-sxm, nodes: 2}
