"""A scenario's keys, and the chain from a scenario to its result."""
