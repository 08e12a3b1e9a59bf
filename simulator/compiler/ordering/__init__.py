"""lhsim's order inside real XLA: choosing it, keeping it in a file, and putting it in."""
