"""Two sets of results, compared task by task."""
