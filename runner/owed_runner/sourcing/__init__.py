"""Which rows are a benchmark's tasks."""
