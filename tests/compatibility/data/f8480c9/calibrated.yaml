# Written by `lhsim calibrate`. Name this file as a scenario's truth or estimator.
version: 1
description: '`hardware`, calibrated on 16 times of h100-sxm'
rules:
- use:
    name: hardware
    calibration:
      gpu: h100-sxm
      nic_bandwidth_per_gpu: 14.15 GB/s
      transport: infiniband
      network: {hop_us: 7.025, ll128_hop_ratio: 1.762, simple_hop_ratio: 6.143, nic_efficiency: 0.946,
        net_ll_share: 0.02111, link_overlap: 7.966, tree_ramp_ratio: 0.5017, nvls_tree_ramp_ratio: 2.134,
        nvls_hop_ratio: 0.8965, nvls_tree_rank_us: 3.112}
      curves:
      - collective: all-reduce
        gpu: h100-sxm
        ranks: 16
        link: nvlink
        link_bandwidth: 450 GB/s
        domains: 2
        transport: infiniband
        nic_bandwidth_per_gpu: 14.15 GB/s
        size_bytes: [65536, 262144, 1048576, 4194304, 16777216, 67108864, 268435456, 1073741824]
        time_us: [60.7, 62.9, 106.6, 106.6, 246.4, 805.7, 3042.6, 11990.5]
      matmuls:
        bf16: {floor_us: 3.376, flops_efficiency: 0.5057, memory_efficiency: 0.7978, tile_overhead_k: 121.0,
          fed_tile_side: 111.5, wave_loss: 0.193, split_us: 3.231, overlap: 3.763}
