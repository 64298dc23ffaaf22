"""What a tuning loop decides. It is pure: all that it learns comes through an `Evaluator`."""
