"""A run's folder in the store."""
