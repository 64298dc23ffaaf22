"""One grader's score for each of a cell's trials, from the checkpoint's index."""

import math
from typing import TYPE_CHECKING

import numpy as np

from owed_runner.grading.graders.base import TIE
from owed_runner.planning.stopping.sequential import Values

if TYPE_CHECKING:
    from owed_runner.planning.plan import CellState


def grader_scores(state: "CellState", position: int) -> Values:
    """The scores of the check at this position. A trial that failed for good has the worst.

    Under a pairwise check it has a tie, if the opponent failed it too.
    A score is NaN if the trial is still owed, or if it has no readable answer and the worst score is infinite.
    """
    no_answer = np.where(state.failed_for_good, state.cell.benchmark.checks[position].score_of_no_answer, np.nan)
    if position in state.opponents:
        no_answer[state.failed_for_good & state.opponents[position].failed_for_good] = TIE
    return np.where(state.graded, state.index.score[state.grades[position]], no_answer)


def grader_mean(state: "CellState", position: int) -> float | None:
    """The mean of `grader_scores`, or None if there is none."""
    if position in state.opponents:
        return float(grader_scores(state, position)[state.scored].mean()) if state.scored.any() else None
    graded = state.index.score[state.grades[position][state.graded]]
    graded, worst = graded[~np.isnan(graded)], state.cell.benchmark.checks[position].score_of_no_answer
    failed = 0 if math.isnan(worst) else int(state.failed_for_good.sum())
    total = float(graded.sum()) + (failed * worst if failed else 0)
    return total / (len(graded) + failed) if len(graded) or failed else None
