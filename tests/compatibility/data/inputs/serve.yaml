workload:
  model: {layers: 2, hidden: 2048, heads: 16}
  mode: serve
  seq_len: 64
  output_len: 4
  micro_batch: 4
  ttft_limit: 1 s
  tpot_limit: 50 ms
  parallel: {tp: 1}
plan: {tp: 1, pp: 1, max_step_tokens: 512}
