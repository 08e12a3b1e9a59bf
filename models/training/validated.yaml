# Written by `python -m tools.refit.training`: the errors with each source left out of the fit,
# and the range of the runs that they were found on.
version: 1
classes:
  dense, short: {rows: 1, measured_over_predicted: [0.85, 1.15]}
  dense, 16-bit:
    rows: 168
    measured_over_predicted:
    - 0.941
    - 1.144
  dense, FP8:
    rows: 71
    measured_over_predicted:
    - 0.878
    - 1.105
  mixture of experts:
    rows: 105
    measured_over_predicted:
    - 0.812
    - 1.64
ranges:
  GPUs:
  - 4
  - 16384
  sequence length:
  - 1024
  - 262144
  hidden size:
  - 2048
  - 25600
  tokens in a micro-batch:
  - 2048
  - 131072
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
- gb300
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
- mixture-of-experts xla
techniques: [bf16, fp16, fp8]
widening_outside: 1.5
ratio_of_plans: 1.07
