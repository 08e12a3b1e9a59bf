"""The fastest parallel plans that fit. docs/plan.md is the manual."""
