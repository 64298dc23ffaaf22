"""Submitting a run to a cluster as a job, and following that job."""
