# Written by `python -m tools.refit.hardware`.
# simulator/costs/hardware/kernels says what each constant means.
version: 1
source: kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)
sustained_clock: 0.912
stream_efficiency: 0.935
stream_floor_us: 1.8
kernels:
  bf16:
    floor_us: 2.337
    flops_efficiency: 0.7297
    memory_efficiency: 0.7769
    tile_overhead_k: 29.77
    fed_tile_side: 89.2
    wave_loss: 0.8908
    split_us: 5.52
    overlap: 2.63
  decode:
    floor_us: 10.91
    memory_efficiency: 0.9628
    flops_efficiency: 0.422
    head_us: 1.57
    keys_per_us: 2843.0
    split_us: 11.94
    overlap: 4.142
  decode-fp8:
    floor_us: 10.98
    memory_efficiency: 0.9733
    flops_efficiency: 0.3807
    head_us: 1.308
    keys_per_us: 2477.0
    split_us: 10.62
    overlap: 2.808
  fp4:
    floor_us: 2.337
    flops_efficiency: 0.6566
    memory_efficiency: 0.6185
    tile_overhead_k: 28.0
    fed_tile_side: 224.6
    wave_loss: 0.9999
    split_us: 49.24
    overlap: 1.824
  fp8:
    floor_us: 2.337
    flops_efficiency: 0.7191
    memory_efficiency: 0.7719
    tile_overhead_k: 137.0
    fed_tile_side: 127.8
    wave_loss: 0.6032
    split_us: 4.589
    overlap: 2.411
  fp8-block:
    floor_us: 2.337
    flops_efficiency: 0.7619
    memory_efficiency: 0.8106
    tile_overhead_k: 411.2
    fed_tile_side: 150.2
    wave_loss: 1.0
    split_us: 43.01
    overlap: 2.581
  prefill:
    floor_us: 2.337
    flops_efficiency: 0.5776
    memory_efficiency: 0.3534
    softmax_width: 240.7
    block_overhead_keys: 424.7
    tail_loss: 0.8421
    overlap: 1.001
  prefill-fp8:
    floor_us: 2.337
    flops_efficiency: 0.3527
    memory_efficiency: 0.24
    softmax_width: 293.8
    block_overhead_keys: 501.1
    tail_loss: 0.9994
    overlap: 1.001
  grouped-bf16:
    floor_us: 2.337
    flops_efficiency: 0.7297
    memory_efficiency: 0.8394
    tile_overhead_k: 29.77
    fed_tile_side: 58.33
    wave_loss: 0.8908
    split_us: 5.52
    overlap: 2.63
  grouped-fp4:
    floor_us: 2.337
    flops_efficiency: 0.6566
    memory_efficiency: 0.5346
    tile_overhead_k: 28.0
    fed_tile_side: 160.0
    wave_loss: 0.9999
    split_us: 49.24
    overlap: 1.824
  grouped-fp8:
    floor_us: 2.337
    flops_efficiency: 0.7191
    memory_efficiency: 0.8705
    tile_overhead_k: 137.0
    fed_tile_side: 127.7
    wave_loss: 0.6032
    split_us: 4.589
    overlap: 2.411
  grouped-fp8-block:
    floor_us: 2.337
    flops_efficiency: 0.7619
    memory_efficiency: 0.7412
    tile_overhead_k: 411.2
    fed_tile_side: 169.8
    wave_loss: 1.0
    split_us: 43.01
    overlap: 2.581
  cudnn-backward:
    floor_us: 5.0
    flops_efficiency: 0.5195
    memory_efficiency: 0.5004
    softmax_width: 26.84
    block_overhead_keys: 270.8
    tail_loss: 0.4794
    overlap: 1.101
  cudnn-backward-fp8:
    floor_us: 5.0
    flops_efficiency: 0.3867
    memory_efficiency: 0.7888
    softmax_width: 100.8
    block_overhead_keys: 438.9
    tail_loss: 0.9996
    overlap: 2.276
  cudnn-forward:
    floor_us: 5.0
    flops_efficiency: 0.6768
    memory_efficiency: 0.5661
    softmax_width: 37.96
    block_overhead_keys: 226.2
    tail_loss: 0.5211
    overlap: 1.405
  cudnn-forward-fp8:
    floor_us: 5.0
    flops_efficiency: 0.496
    memory_efficiency: 0.7195
    softmax_width: 88.02
    block_overhead_keys: 286.4
    tail_loss: 0.6836
    overlap: 2.035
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
