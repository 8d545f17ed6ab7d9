"""`parallel_for`, and its schedules for unequal devices."""
