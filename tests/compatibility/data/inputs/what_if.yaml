workload: {graph: layer.yaml}
truth:
  name: xla
  rules:
    - {when: {op: all-reduce, where: inside-node, min_size: 1 MiB}, time: 1.2 ms}
execution: {comm_streams: 2, stragglers: {3: 1.2}}
what_if: {split: 64 MiB}
