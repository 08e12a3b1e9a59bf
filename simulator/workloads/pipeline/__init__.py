"""Pipeline schedules: one file for each, giving a list of actions for each rank."""
