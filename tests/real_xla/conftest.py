"""These tests compile with the installed JAX, and fail without one. `make test-jax` runs them."""

import os

# Or JAX looks for a GPU, and may ask a cloud's metadata server for a TPU.
os.environ |= {"JAX_PLATFORMS": "cpu", "TPU_SKIP_MDS_QUERY": "1", "JAX_NUM_CPU_DEVICES": "16"}
