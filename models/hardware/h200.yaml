# Written by `python -m tools.refit.hardware`.
# simulator/costs/hardware/kernels says what each constant means.
version: 1
source: kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)
sustained_clock: 0.911
stream_efficiency: 0.885
stream_floor_us: 2.67
kernels:
  bf16:
    floor_us: 2.984
    flops_efficiency: 0.8228
    memory_efficiency: 0.8145
    tile_overhead_k: 102.8
    fed_tile_side: 85.67
    wave_loss: 0.2192
    split_us: 2.842
    overlap: 3.122
  decode:
    floor_us: 8.346
    memory_efficiency: 0.9531
    flops_efficiency: 0.3587
    head_us: 3.312
    keys_per_us: 59.26
    split_us: 14.01
    overlap: 1.25
  decode-fp8:
    floor_us: 7.666
    memory_efficiency: 0.9968
    flops_efficiency: 0.3146
    head_us: 1.2
    keys_per_us: 143.1
    split_us: 8.656
    overlap: 1.192
  fp8:
    floor_us: 2.984
    flops_efficiency: 0.7935
    memory_efficiency: 0.8123
    tile_overhead_k: 264.0
    fed_tile_side: 83.96
    wave_loss: 0.1805
    split_us: 3.158
    overlap: 3.334
  fp8-block:
    floor_us: 2.984
    flops_efficiency: 0.6863
    memory_efficiency: 0.984
    tile_overhead_k: 486.6
    fed_tile_side: 129.0
    wave_loss: 1.0
    split_us: 62.11
    overlap: 1.63
  prefill:
    floor_us: 2.984
    flops_efficiency: 0.5768
    memory_efficiency: 0.4554
    softmax_width: 54.37
    block_overhead_keys: 161.8
    tail_loss: 0.4743
    overlap: 1.001
  prefill-fp8:
    floor_us: 2.984
    flops_efficiency: 0.3988
    memory_efficiency: 0.3546
    softmax_width: 129.1
    block_overhead_keys: 381.9
    tail_loss: 0.515
    overlap: 1.0
  grouped-bf16:
    floor_us: 2.984
    flops_efficiency: 0.8228
    memory_efficiency: 0.8831
    tile_overhead_k: 102.8
    fed_tile_side: 142.1
    wave_loss: 0.2192
    split_us: 2.842
    overlap: 3.122
  grouped-fp8:
    floor_us: 2.984
    flops_efficiency: 0.7935
    memory_efficiency: 0.8749
    tile_overhead_k: 264.0
    fed_tile_side: 169.1
    wave_loss: 0.1805
    split_us: 3.158
    overlap: 3.334
  grouped-fp8-block:
    floor_us: 2.984
    flops_efficiency: 0.6733
    memory_efficiency: 1.0
    tile_overhead_k: 486.6
    fed_tile_side: 122.7
    wave_loss: 1.0
    split_us: 62.11
    overlap: 1.63
  cudnn-backward:
    floor_us: 5.0
    flops_efficiency: 0.6175
    memory_efficiency: 0.7134
    softmax_width: 40.0
    block_overhead_keys: 289.4
    tail_loss: 0.6252
    overlap: 1.762
  cudnn-backward-fp8:
    floor_us: 5.0
    flops_efficiency: 0.3165
    memory_efficiency: 0.7462
    softmax_width: 40.0
    block_overhead_keys: 300.3
    tail_loss: 0.6278
    overlap: 1.964
  cudnn-forward:
    floor_us: 5.0
    flops_efficiency: 0.7207
    memory_efficiency: 0.7433
    softmax_width: 40.0
    block_overhead_keys: 184.2
    tail_loss: 0.472
    overlap: 1.996
  cudnn-forward-fp8:
    floor_us: 5.0
    flops_efficiency: 0.5407
    memory_efficiency: 0.7442
    softmax_width: 40.0
    block_overhead_keys: 224.6
    tail_loss: 0.539
    overlap: 1.953
  flash2-backward:
    floor_us: 5.0
    flops_efficiency: 0.5931
    memory_efficiency: 0.7475
    softmax_width: 40.0
    block_overhead_keys: 303.1
    tail_loss: 0.5701
    overlap: 1.975
  flash2-forward:
    floor_us: 5.0
    flops_efficiency: 0.7462
    memory_efficiency: 0.7528
    softmax_width: 40.0
    block_overhead_keys: 184.9
    tail_loss: 0.4833
    overlap: 2.022
