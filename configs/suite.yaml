# yaml-language-server: $schema=../docs/scenario.schema.json
version: 1
description: What does each estimator win or lose, over a suite of modules?
workload: {graph: mixtral_8x7b_ep_in_node_2x8}
cluster: {gpu: h100-sxm, nodes: 2}
vary:
  workload.graph:
    - mixtral_8x7b_ep_in_node_2x8
    - mixtral_8x7b_2x8
    - moe_scan_ep_in_node_2x8
    - mixtral_8x7b_2x8_scan
    - llama_fsdp_scan_2x8
  estimator: [xla-before-a2a, xla, ring, s-curve, hardware]
