# Written by `python -m tools.refit.inference`; docs/inference.md explains each constant.
# `assumed` is kept as it is. `without` holds the fits that `lhsim validate` predicts with.
version: 1
assumed: {step_us: 300.0, kernel_slowdown: 1.05}
serving:
  sequence_us: {'4.1': 38.5, '5.0': 30.5}
  without:
    b200:
      sequence_us: {'4.1': 39.8, '5.0': 32.1}
    gb200:
      sequence_us: {'4.1': 38.5, '5.0': 30.5}
    gh200:
      sequence_us: {'4.1': 37.9, '5.0': 32.2}
    gh200-144:
      sequence_us: {'4.1': 41.1, '5.0': 30.9}
    h100-nvl:
      sequence_us: {'4.1': 36.9, '5.0': 29.2}
    h100-pcie:
      sequence_us: {'4.1': 37.9, '5.0': 29.4}
    h100-sxm:
      sequence_us: {'4.1': 39.5, '5.0': 30.5}
    h200:
      sequence_us: {'4.1': 36.4, '5.0': 30.9}
    h200-nvl:
      sequence_us: {'4.1': 38.5, '5.0': 28.9}
    l40s:
      sequence_us: {'4.1': 38.8, '5.0': 30.8}
pytorch:
  eager_op_us: 51.2
  fused_op_us: 40.4
  without:
    16: {eager_op_us: 51.2, fused_op_us: 40.3}
    64: {eager_op_us: 50.6, fused_op_us: 39.9}
    8: {eager_op_us: 52.0, fused_op_us: 42.1}
