workload: {graph: fsdp_layer}
truth: xla
vary:
  truth.nic_speed_gbps: {from: 20, to: 40, points: 2}
  variants:
    overlapped: {}
    serial: {scheduler: sync}
