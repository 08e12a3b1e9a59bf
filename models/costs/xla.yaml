version: 1
description: XLA's estimator, with tables inside a node and the S-curve across nodes
# Unless its options say otherwise, XLA takes a node to be 8 GPUs, whatever the cluster.
rules:
  # One unsupported op disables the SoL estimator, and `approximate` prices the whole module.
  - use:
      name: xla-gate
      unsupported: [ragged-all-to-all, collective-broadcast, collective-reduce]
      gpus_per_node: 8
  - use: latency-metadata
  - when: {op: [send, recv, host-copy, async-compute, collective-group]}
    use: xla-constants
  # Matmuls, and collectives inside a node.
  - use: {name: perf-table, gpus_per_node: 8}
  - use: {name: s-curve, gpus_per_node: 8, inside_node: false, add_device_time: true}
  - use: xla-roofline
  - use: xla-constants
