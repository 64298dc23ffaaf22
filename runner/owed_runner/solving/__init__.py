"""From a task to what is asked of a model."""
