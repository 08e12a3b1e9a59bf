"""`lhsim tune`: the flags, profile and order that make a JAX step fastest, with no GPU."""
