"""Predictions beside measurements: one file for each suite."""
