"""`lhsim explain`: where a step's time goes, and what differs between two steps."""
