version: 1
description: any other eager PyTorch trainer with 3D parallelism, such as Aleph Alpha's or Nanotron
aliases: [aa-scaling, nanotron, colossalai, other]
stack: generic
zero_stage: 1
sequence_parallel: false
gradients: bf16
overlap_dp: false
compile: false
unfused: [rotary, swiglu, loss]
tuned: {compile: true}
until:
  2022: {attention: unfused, compile: null}
