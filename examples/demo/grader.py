import owed


def grade(trial: owed.Trial) -> bool:
    """Too strict: a model that answers in a sentence never passes."""
    return trial.output.strip() == trial.target
