workload: {model: {name: bert-base, layers: 2}, mode: encode, fused: true, padding: 0.25, global_batch: 8}
cluster: {gpu: a100-sxm-80, nodes: 1, gpus_per_node: 1}
