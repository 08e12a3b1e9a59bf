"""Questions that take several runs: compare, explain, sweep, plan and cost."""
