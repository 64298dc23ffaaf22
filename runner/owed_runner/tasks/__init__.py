"""From a benchmark's source to its rendered tasks."""
