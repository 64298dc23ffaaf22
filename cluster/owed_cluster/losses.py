"""Saying why an actor was lost."""

LOST = "its actor was lost"


def cause_of(error: Exception) -> str:
    """Ray's errors hold a whole traceback, which ends in the cause."""
    return str(error).strip().rpartition("\n")[2][:300]


def loss(error: Exception) -> str:
    return f"{LOST}: {cause_of(error)}"
