"""Every point of a scenario's `vary`. docs/sweeps.md is the manual."""
