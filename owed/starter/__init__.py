"""`owed init`: a sweep that runs at once, with a workflow that gates it."""
