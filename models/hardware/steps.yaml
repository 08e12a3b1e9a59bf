# Written by `python -m tools.refit.steps`.
# simulator/costs/hardware/step_constants.py says what each constant means.
# gain_error holds 80% of the orders' measured gains less their held-out predictions.
version: 1
source: this project's programs, timed on one H100 SXM with JAX 0.11.2
fusions:
  floor_us: 1.654
  cached_share: 0.04871
  thread_cycles: 0.2288
  flop_cycles: 0.03803
  slow_cycles: 0.01938
  strided_cycles: 2.257
  atomic_cycles: 2.118
  overlap: 6.94
power:
  idle_share: 0.1542
  active_share: 0.1218
  memory_share: 0.2745
  matmul_load: 1.078
  attention_load: 0.7942
  cycle_efficiency: 0.8699
  matmul_clocked: 0.7862
  energy_floor: 0.7954
  energy_exponent: 4.192
  wait_credit: 0.7883
runtime:
  dispatch_us: 882.4
  buffer_us: 2.587
  launch_gap_us: 2.102
  convolution: 1.33
  race_odds: 0.4672
gain_error:
  low: -0.0197
  high: 0.0048
