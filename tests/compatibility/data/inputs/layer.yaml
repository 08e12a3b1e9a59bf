version: 1
gpus: 16
ops:
  - {name: weights, parameter: 112 MiB}
  - {name: layers, loop: layer, trips: 4}
computations:
  layer:
    - {name: w_up, collective: all-gather, size: 112 MiB}
    - {name: up, matmul: {m: 8192, n: 14336, k: 4096}, inputs: [w_up], label: mlp/up}
    - {name: gelu, kernel: {size: 224 MiB}, inputs: [up]}
    - {name: core, attention: {heads: 32, seq_len: 4096}, inputs: [gelu]}
    - {name: opaque, time: 250 us, after: [up]}
    - {name: w_down, collective: all-gather, size: 112 MiB}
    - {name: down, matmul: {m: 8192, n: 4096, k: 14336}, inputs: [core, w_down]}
    - {name: sum, collective: all-reduce, size: 64 MiB, groups: 8, inputs: [down]}
