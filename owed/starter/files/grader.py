"""Says whether an answer is right. After an edit here, `owed run` regrades and buys no answer again."""

import owed


def grade(trial: owed.Trial) -> owed.Grade:
    if float(trial.extracted or "nan") == float(trial.target or "nan"):
        return owed.Grade(passed=True)
    return owed.Grade(passed=False, reason=f"expected {trial.target}, got {trial.extracted}")
