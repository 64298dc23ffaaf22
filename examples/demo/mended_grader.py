import re

import owed


def grade(trial: owed.Trial) -> bool:
    """The reply holds the target as a word."""
    return (trial.target or "").lower() in re.findall(r"\w+", trial.output.lower())
