version: 1
description: XLA's estimator before it knew all-to-all, when one turned it off for the whole module
rules:
  - use:
      name: xla
      unsupported: [all-to-all, ragged-all-to-all, collective-broadcast, collective-reduce]
      # This matters only with `always_open: true`, as at optimisation level O1.
      all_to_all_formula: false
