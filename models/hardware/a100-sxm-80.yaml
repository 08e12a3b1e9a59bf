# Written by `python -m tools.refit.hardware`.
# simulator/costs/hardware/kernels says what each constant means.
version: 1
source: kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)
sustained_clock: 1.0
stream_efficiency: 0.817
stream_floor_us: 2.63
kernels:
  bf16:
    floor_us: 3.457
    flops_efficiency: 0.8947
    memory_efficiency: 0.8394
    tile_overhead_k: 151.2
    fed_tile_side: 95.81
    wave_loss: 0.5403
    split_us: 2.124
    overlap: 1.78
  decode:
    floor_us: 13.02
    memory_efficiency: 0.7468
    flops_efficiency: 0.4823
    head_us: 4.356
    keys_per_us: 50.77
    split_us: 12.89
    overlap: 5.128
  prefill: &id001
    floor_us: 3.457
    flops_efficiency: 0.6024
    memory_efficiency: 0.7717
    softmax_width: 40.0
    block_overhead_keys: 59.97
    tail_loss: 0.4681
    overlap: 5.435
  flash2-backward:
    floor_us: 3.457
    flops_efficiency: 0.5199
    memory_efficiency: 0.7717
    softmax_width: 40.0
    block_overhead_keys: 59.97
    tail_loss: 0.4681
    overlap: 5.435
  flash2-forward: *id001
