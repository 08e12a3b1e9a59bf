# Written by `python -m tools.refit.traced`; docs/training.md explains each constant.
# Measured in traces of Hugging Face models in eager PyTorch 2.11, on one H100 SXM.
version: 1
constants:
  host_attention_us: 170.0
  host_collective_us: 143.0
  host_kernel_us: 29.3
  host_matmul_us: 55.8
  host_step_us: 3610.0
  kernel_gap_us: 1.66
  strided_cycles: 0.925
