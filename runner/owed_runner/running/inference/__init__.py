"""A model's replicas, and the calls that are queued for them."""
