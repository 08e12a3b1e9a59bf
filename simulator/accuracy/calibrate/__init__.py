"""`lhsim calibrate`: users' own measurements in, a cost model file out."""
