version: 1
description: A compiled module under XLA's costs, with a key of each section
workload: {graph: mixtral_8x7b_2x8_scan}
cluster: {gpu: h100-sxm, nodes: 2, gpus_per_node: 8, nics_per_node: 8, nic_bandwidth: 400 Gb/s}
scheduler: {name: lhs, memory_limit: 20 GiB}
estimator: {name: xla, nic_speed_gbps: 40}
truth: xla
xla_flags: --xla_gpu_experimental_parallel_collective_overlap_limit=2
