"""`owed validate`: checking tasks with no model, on the planner, actors and checkpoint of a run."""
