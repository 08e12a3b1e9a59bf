# Written by `python -m tools.refit.training`: the errors with each source left out of the fit,
# and the range of the runs that they were found on.
version: 1
classes:
  dense, 16-bit:
    rows: 355
    measured_over_predicted:
    - 0.93
    - 1.082
  dense, FP8:
    rows: 71
    measured_over_predicted:
    - 0.911
    - 1.213
  dense, short:
    rows: 486
    measured_over_predicted:
    - 0.827
    - 1.086
  mixture of experts:
    rows: 105
    measured_over_predicted:
    - 0.804
    - 1.516
ratio_of_plans: 1.099
widening_outside: 1.72
ranges:
  GPUs:
  - 1
  - 16384
  sequence length:
  - 1024
  - 262144
  hidden size:
  - 1024
  - 25600
  tokens in a micro-batch:
  - 1024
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
- dense hugging-face
- dense megatron
- dense megatron-deepspeed
- dense pax
- dense torch
- dense xla
- mixture-of-experts megatron
- mixture-of-experts torch
- mixture-of-experts xla
techniques:
- Muon
- bf16
- fp16
- fp8
- fp8-block
- mxfp8
