"""XLA's HLO text. docs/hlo.md says what is read, and how.

text ─► Module ─► Blocks of Instructions ─► (estimate) ─► Lowering ─► Graph
"""
