"""How a real job differs from its kernels and collectives timed alone."""
