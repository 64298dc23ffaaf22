"""A GPU worker goes back to its queue only once it holds no actor, so all that needs no GPU is kept off it."""

LEAVING = "owed-elastic"
"""The Ray label of such a worker. Its value is "true"."""
STAYING = {LEAVING: "!true"}
"""Selects every other node."""
