# Written by the refits in tools/refit; docs/ranges.md says which writes each class.
# 80% of measured ÷ predicted lies from `low` to `high`, on rows that were left out of the fit.
# Each of the `groups`, such as a cluster or a program, counts once towards those two.
version: 1
classes:
  all large collectives: {rows: 1341, groups: 21, low: 0.8943, high: 1.3075, mean: 0.1215, median: 0.0682}
  compiled steps: {rows: 42, groups: 17, low: 0.9529, high: 1.0363, mean: 0.0172, median: 0.0132}
  encoders:
    rows: 180
    groups: 180
    low: 0.8834
    high: 1.1554
    mean: 0.0682
    median: 0.0401
    gpus: [a100-sxm-80, t4]
  gains in serving: {rows: 382, groups: 29, low: 0.812, high: 1.2315, mean: 0.1371, median: 0.0686}
  gains of encoders: {rows: 180, groups: 90, low: 0.9274, high: 1.0783, mean: 0.0445, median: 0.0374}
  kernels of another GPU: {rows: 96743, groups: 15, low: 0.7076, high: 1.3212, mean: 0.2194, median: 0.1136}
  kernels of another architecture: {rows: 342832, groups: 15, low: 0.5917, high: 1.5951, mean: 0.3859,
    median: 0.2624}
  kernels of other shapes: {rows: 45656, groups: 52, low: 0.9139, high: 1.1089, mean: 0.0661, median: 0.0328}
  large collectives across nodes: {rows: 471, groups: 17, low: 0.88, high: 1.3295, mean: 0.1621, median: 0.0915}
  large collectives inside a node: {rows: 870, groups: 7, low: 0.9225, high: 1.1391, mean: 0.0996, median: 0.0544}
  opaque kernels: {rows: 77, groups: 17, low: 1.0426, high: 12.3143, mean: 0.8311, median: 0.8712}
  replayed traces: {rows: 6, groups: 4, low: 0.9673, high: 0.9993, mean: 0.0102, median: 0.0065}
  serving offline:
    rows: 55
    groups: 29
    low: 0.8828
    high: 1.1966
    mean: 0.0966
    median: 0.0708
    gpus: [b200, gb200, gh200, gh200-144, h100-nvl, h100-pcie, h100-sxm, h200, h200-nvl, l40s]
  serving within limits:
    rows: 55
    groups: 29
    low: 0.7799
    high: 1.3869
    mean: 0.1458
    median: 0.0898
    gpus: [b200, gb200, gh200, gh200-144, h100-nvl, h100-pcie, h100-sxm, h200, h200-nvl, l40s]
  small collectives across nodes: {rows: 426, groups: 13, low: 0.7623, high: 2.1905, mean: 0.3329, median: 0.265}
  small collectives inside a node: {rows: 1117, groups: 4, low: 0.8126, high: 1.2388, mean: 0.1506, median: 0.0966}
  traces on a faster network: {rows: 2, groups: 2, low: 0.0988, high: 0.7992, mean: 4.6855, median: 4.6855}
  traces on a slower network: {rows: 2, groups: 2, low: 0.989, high: 1.0324, mean: 0.0213, median: 0.0213}
