# Written by `python -m tools.refit.hardware`.
# simulator/costs/hardware/kernels says what each constant means.
version: 1
source: kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)
sustained_clock: 0.9
stream_efficiency: 0.865
stream_floor_us: 1.77
kernels:
  bf16:
    floor_us: 1.576
    flops_efficiency: 0.613
    memory_efficiency: 0.8064
    tile_overhead_k: 77.57
    fed_tile_side: 94.16
    wave_loss: 0.456
    split_us: 0.8984
    overlap: 3.731
  decode:
    floor_us: 7.521
    memory_efficiency: 0.8614
    flops_efficiency: 0.3207
    head_us: 1.445
    keys_per_us: 140.9
    split_us: 7.626
    overlap: 1.231
  decode-fp8:
    floor_us: 9.339
    memory_efficiency: 0.9486
    flops_efficiency: 0.3124
    head_us: 3.427
    keys_per_us: 78.69
    split_us: 3556.0
    overlap: 1.874
  fp8:
    floor_us: 1.576
    flops_efficiency: 0.516
    memory_efficiency: 0.8537
    tile_overhead_k: 31.0
    fed_tile_side: 91.06
    wave_loss: 0.4528
    split_us: 2.635
    overlap: 3.65
  fp8-block:
    floor_us: 1.576
    flops_efficiency: 0.303
    memory_efficiency: 0.7867
    tile_overhead_k: 28.82
    fed_tile_side: 63.99
    wave_loss: 0.9034
    split_us: 50.48
    overlap: 12.06
  prefill: &id001
    floor_us: 1.576
    flops_efficiency: 0.4143
    memory_efficiency: 0.9997
    softmax_width: 3.978
    block_overhead_keys: 1.711
    tail_loss: 0.1831
    overlap: 1.008
  prefill-fp8:
    floor_us: 1.576
    flops_efficiency: 0.3288
    memory_efficiency: 0.8687
    softmax_width: 125.5
    block_overhead_keys: 5.866
    tail_loss: 0.293
    overlap: 1.003
  grouped-bf16:
    floor_us: 1.576
    flops_efficiency: 0.4903
    memory_efficiency: 0.7852
    tile_overhead_k: 77.57
    fed_tile_side: 182.2
    wave_loss: 0.456
    split_us: 0.8984
    overlap: 3.731
  grouped-fp8:
    floor_us: 1.576
    flops_efficiency: 0.516
    memory_efficiency: 0.7955
    tile_overhead_k: 31.0
    fed_tile_side: 178.9
    wave_loss: 0.4528
    split_us: 2.635
    overlap: 3.65
  flash2-backward:
    floor_us: 1.576
    flops_efficiency: 0.3575
    memory_efficiency: 0.9997
    softmax_width: 3.978
    block_overhead_keys: 1.711
    tail_loss: 0.1831
    overlap: 1.008
  flash2-forward: *id001
