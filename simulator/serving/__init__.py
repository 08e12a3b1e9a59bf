"""Continuous batching over step times: a server's throughput and latency."""
