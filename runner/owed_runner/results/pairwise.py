"""A cell's wins, ties and losses under each pairwise judge, and what a reader must know about them."""

from collections.abc import Iterator
from dataclasses import dataclass

from owed_loaders.errors import count
from owed_runner.grading.graders.base import LOSS, TIE, WIN
from owed_runner.planning.plan import CellState
from owed_runner.planning.trial_scores import grader_scores


@dataclass(frozen=True)
class PairwiseSummary:
    """How a cell's scored trials fared against an opponent. The win rate is `(wins + ties / 2) / scored`."""

    against: str
    """The model's name, or the template that gives the other answers."""
    wins: int
    ties: int
    losses: int
    is_opponent: bool = False
    """Whether this cell is the opponent's own. No judge is asked about it, and every trial counts as a tie."""

    def __str__(self) -> str:
        if self.is_opponent:
            return "the opponent of the others, so 50% by definition"
        losses = f"{self.losses:,} {'loss' if self.losses == 1 else 'losses'}"
        return f"{count(self.wins, 'win')}, {count(self.ties, 'tie')} and {losses} against {self.against}"


def pairwise_summaries(state: CellState) -> dict[str, PairwiseSummary]:
    """By the name of each pairwise check."""
    found = {}
    for row, check in enumerate(state.cell.benchmark.checks):
        if opponent := check.grader.opponent:
            scores = grader_scores(state, row)
            wins, ties, losses = (int((scores == outcome).sum()) for outcome in (WIN, TIE, LOSS))
            found[check.name] = PairwiseSummary(opponent.name, wins, ties, losses, state.is_own_opponent(row))
    return found


def pairwise_warnings(state: CellState) -> Iterator[str]:
    """Warn of the trials that the judge has not seen, because the opponent has no answer to them."""
    others = {each.cell.model_name: each for row, each in state.opponents.items() if not state.is_own_opponent(row)}
    for name, opponent in others.items():
        if waiting := int((state.replied & ~opponent.settled).sum()):
            yield f"the grades of {count(waiting, 'trial')} wait for the answers of {name}. Run that model too."
        if by_default := int((state.graded & opponent.failed_for_good).sum()):
            yield f"{name} failed {count(by_default, 'trial')} for good, and any answer wins those."
