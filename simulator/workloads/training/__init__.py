"""A training step from a model and a parallel plan. docs/training.md describes it.

workload (the user's keys) → job (every default taken) → lowering (a block's ops as parts) →
units (a layer) → passes (a stage, forward or backward) → step (one program for each pipeline rank)
"""
