"""XLA's HLO text. docs/hlo.md says what is read, and how.

text ─► Module ─► Blocks of Instructions ─► (estimate) ─► Lowering ─► Graph
"""

from simulator.formats.hlo.reader import parse_hlo, read_hlo
from simulator.formats.hlo.writer import write_hlo

__all__ = ["parse_hlo", "read_hlo", "write_hlo"]
