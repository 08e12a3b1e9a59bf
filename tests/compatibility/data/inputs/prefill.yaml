workload:
  model: {layers: 2, hidden: 2048, heads: 16}
  mode: prefill
  seq_len: 512
  parallel: {tp: 2, pp: 2}
