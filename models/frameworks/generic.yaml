version: 1
description: any other eager PyTorch trainer with 3D parallelism, such as Aleph Alpha's or Nanotron
aliases: [aa-scaling, nanotron, colossalai, other]
stack: generic
schedules: [1f1b, gpipe, zb-1p, zb-2p, zb-v, dualpipe, dualpipe-v]
joined_schedules: [1f1b, dualpipe, dualpipe-v]
zero_stage: 1
sequence_parallel: false
gradients: bf16
overlap_dp: false
unfused: [rotary, swiglu]
until:
  2022: {attention: unfused}
