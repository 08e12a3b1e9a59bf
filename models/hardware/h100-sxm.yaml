# Written by `python -m tools.refit.hardware`.
# simulator/costs/hardware/kernels says what each constant means.
version: 1
source: kernel times from ai-dynamo/aiconfigurator (Apache-2.0) and NVIDIA/cudnn-frontend (MIT)
sustained_clock: 0.911
stream_efficiency: 0.9
stream_floor_us: 2.74
kernels:
  bf16:
    floor_us: 2.775
    flops_efficiency: 0.8246
    memory_efficiency: 0.8175
    tile_overhead_k: 119.2
    fed_tile_side: 111.5
    wave_loss: 0.1924
    split_us: 3.231
    overlap: 3.921
  decode:
    floor_us: 8.44
    memory_efficiency: 0.927
    flops_efficiency: 0.3099
    head_us: 3.226
    keys_per_us: 58.23
    split_us: 10.84
    overlap: 1.438
  decode-fp8:
    floor_us: 7.803
    memory_efficiency: 0.9316
    flops_efficiency: 0.2653
    head_us: 1.234
    keys_per_us: 140.6
    split_us: 6.955
    overlap: 1.693
  fp8:
    floor_us: 2.775
    flops_efficiency: 0.775
    memory_efficiency: 0.812
    tile_overhead_k: 240.4
    fed_tile_side: 85.57
    wave_loss: 0.2191
    split_us: 3.326
    overlap: 4.437
  fp8-block:
    floor_us: 2.775
    flops_efficiency: 0.6799
    memory_efficiency: 0.9522
    tile_overhead_k: 421.2
    fed_tile_side: 129.9
    wave_loss: 0.9837
    split_us: 57.39
    overlap: 1.668
  prefill:
    floor_us: 2.775
    flops_efficiency: 0.5751
    memory_efficiency: 0.5358
    softmax_width: 49.8
    block_overhead_keys: 160.0
    tail_loss: 0.4949
    overlap: 1.09
  prefill-fp8:
    floor_us: 2.775
    flops_efficiency: 0.3999
    memory_efficiency: 0.5978
    softmax_width: 130.3
    block_overhead_keys: 372.1
    tail_loss: 0.5247
    overlap: 1.002
  grouped-bf16:
    floor_us: 2.775
    flops_efficiency: 0.8246
    memory_efficiency: 0.8677
    tile_overhead_k: 119.2
    fed_tile_side: 169.4
    wave_loss: 0.1924
    split_us: 3.231
    overlap: 3.921
  grouped-fp8:
    floor_us: 2.775
    flops_efficiency: 0.775
    memory_efficiency: 0.8712
    tile_overhead_k: 240.4
    fed_tile_side: 168.7
    wave_loss: 0.2191
    split_us: 3.326
    overlap: 4.437
  grouped-fp8-block:
    floor_us: 2.775
    flops_efficiency: 0.5628
    memory_efficiency: 0.9982
    tile_overhead_k: 421.2
    fed_tile_side: 127.0
    wave_loss: 0.9837
    split_us: 57.39
    overlap: 1.668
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
