"""The system under test. Put your own in its place."""

import re

import owed

SMALL_UNITS_IN_A_LARGE_ONE = {"kilometres": 1000, "hours": 60, "dozen": 12}


def solve(job: owed.Job) -> str:
    """It gets the prompt, and never the target. Give it a model in eval.toml, and `job.model.chat` asks that."""
    match = re.search(r"(\d+) (\w+)\?", job.prompt)
    if match is None or match[2] not in SMALL_UNITS_IN_A_LARGE_ONE:
        return "I don't know."
    return f"That makes {int(match[1]) * SMALL_UNITS_IN_A_LARGE_ONE[match[2]]}."
