"""`lhsim import`: a trainer's own settings as a scenario."""
