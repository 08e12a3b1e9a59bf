# Written by `python -m tools.refit.training`; docs/training.md explains each constant.
# A name with a dot is one software stack's or GPU generation's factor on the name before it.
# Fitted to published training steps, whose sources it lists too.
version: 1
constants:
  attention: 0.9605
  attention.cudnn.blackwell: 1.099
  attention.cudnn.hopper: 0.9301
  attention.flash1.ampere: 0.9401
  attention.flash1.hopper: 0.8233
  attention.flash2.ampere: 0.9633
  attention.flash2.hopper: 1.06
  cast_traffic: 1.044
  cast_traffic.megatron: 1.248
  cast_traffic.pax: 0.9394
  cast_traffic.torch: 1.182
  cast_traffic.torch-eager: 0.9845
  expert_matmul: 1.046
  fp8_matmul: 1.031
  fp8_matmul.blackwell: 0.9788
  fp8_matmul.blackwell-1000w: 0.982
  fp8_matmul.blackwell-1200w: 0.9976
  fp8_matmul.hopper: 1.016
  fp8_matmul.hopper-700w: 1.016
  host_expert_us: 19.66
  host_inner_us: 30.91
  host_op_us: 127.2
  host_op_us.megatron: 1.119
  host_routing_us: 914.2
  host_step_us: 31550.0
  host_step_us.megatron: 0.7597
  host_step_us.torch: 1.207
  matmul: 1.057
  matmul.ampere: 0.9709
  matmul.ampere-400w: 0.9709
  matmul.blackwell: 1.05
  matmul.blackwell-1000w: 1.103
  matmul.blackwell-1200w: 0.9938
  matmul.generic: 0.9952
  matmul.hopper: 1.01
  matmul.hopper-700w: 1.01
  matmul.megatron: 1.002
  matmul.megatron-legacy: 1.005
  matmul.pax: 1.026
  matmul.torch: 0.9727
  matmul.torch-eager: 0.9989
  matmul.xla: 1.019
  network: 1.205
  network.megatron: 0.8988
  network.megatron-legacy: 1.068
  network.pax: 0.9972
  network.torch: 0.9813
  network.torch-eager: 1.041
  network.xla: 1.003
  nvlink: 1.205
  nvlink.generic: 1.221
  nvlink.megatron: 1.012
  nvlink.megatron-legacy: 0.8765
  nvlink.pax: 1.01
  nvlink.torch: 0.9684
  nvlink.torch-eager: 1.043
  optimizer_traffic: 1.278
  optimizer_traffic.megatron: 0.9418
  optimizer_traffic.megatron-legacy: 0.8749
  pace_spread: 0.0122
  pointwise_traffic: 2.02
  pointwise_traffic.generic: 2.088
  pointwise_traffic.megatron: 0.9181
  pointwise_traffic.megatron-legacy: 0.5588
  pointwise_traffic.pax: 1.89
  pointwise_traffic.torch: 1.453
  pointwise_traffic.torch-eager: 0.8818
  pointwise_traffic.xla: 0.7215
  routing_traffic: 1.39
  score_traffic: 1.388
  tp_exposed_share: 0.1865
validated:
  classes:
    dense, 16-bit:
      rows: 149
      measured_over_predicted:
      - 0.938
      - 1.149
    dense, FP8:
      rows: 43
      measured_over_predicted:
      - 0.871
      - 1.092
    mixture of experts:
      rows: 23
      measured_over_predicted:
      - 0.816
      - 1.11
  ranges:
    GPUs:
    - 8
    - 16384
    sequence length:
    - 2048
    - 131072
    hidden size:
    - 2048
    - 25600
    tokens in a micro-batch:
    - 2048
    - 65536
    tp:
    - 1
    - 8
    pp:
    - 1
    - 64
    cp:
    - 1
    - 8
    ep:
    - 1
    - 64
  gpus:
  - a100-sxm-40
  - a100-sxm-80
  - b200
  - gb200
  - h100-sxm
  - h200
  kinds:
  - dense generic
  - dense megatron
  - dense megatron-deepspeed
  - dense pax
  - dense torch
  - dense xla
  - mixture-of-experts megatron
  - mixture-of-experts torch
