"""Predictions beside measurements: `validate` and `calibrate`."""
