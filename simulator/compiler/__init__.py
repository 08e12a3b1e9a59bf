"""Real XLA, through JAX, on a machine with no GPU."""
