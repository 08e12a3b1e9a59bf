"""Sizes past which input is refused.

Each lies well above real use, and within 8 GB of memory. docs/limits.md lists them.
"""

MAX_FILE_BYTES = 1 << 30
MAX_DECOMPRESSED_BYTES = 1 << 30
MAX_DOCUMENT_BYTES = 256 << 20
# YAML takes over a second for each MiB to read, ten times as long as JSON.
MAX_YAML_BYTES = 64 << 20
MAX_TABLE_ROWS = 2_000_000
MAX_TABLE_CELLS = 50_000_000
MAX_DOCUMENT_DEPTH = 64
MAX_ALIASED_VALUES = 1_000_000
MAX_TRACE_EVENTS = 8_000_000
MAX_OPS = 5_000_000
# An op of a graph file takes twice the memory of a module's to read.
MAX_FILE_OPS = 2_000_000
MAX_NESTING = 64
MAX_TRIPS = 1_000_000_000
# Of one computation, over all the loops around it.
MAX_RUNS = 10**20
MAX_RANKS = 1 << 20
MAX_SIMULATED_OPS = 20_000_000
