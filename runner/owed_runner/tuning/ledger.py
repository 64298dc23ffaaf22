"""What a tuning must remember beside its checkpoint: what it has called its graders, and what it has paid for."""

from collections.abc import Sequence

import msgspec
import numpy as np

from owed_runner.checkpoint.checkpoint import Index
from owed_runner.grading.checks import Check, unique_name
from owed_runner.planning.plan import CellState
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask
from owed_runner.records.record import Status
from owed_runner.tuning.study import Study


class Alias(msgspec.Struct, frozen=True):
    digest: str
    name: str
    told: str
    """The name that the proposer knows the grader by."""


class Ledger(msgspec.Struct):
    graders: list[Alias] = []
    proposals: set[str] = set()
    """The keys of the proposer's replies, in hex. The checkpoint does not tell them from a script's runs."""

    def aliases(self, checks: Sequence[Check]) -> dict[str, str]:
        """By name, in the order first told. A grader keeps its first name, so a new one changes no prompt."""
        told: dict[str, str] = {}
        for by_digest, by_name in ((True, True), (True, False), (False, True)):
            for check in checks:
                for each in self.graders:
                    fits = (each.digest == check.digest.hex(), each.name == check.name) == (by_digest, by_name)
                    if fits and each.told not in told.values():
                        told.setdefault(check.name, each.told)
        for check in checks:
            told.setdefault(check.name, unique_name(None, check.name, dict.fromkeys(told.values())))
            if (alias := Alias(check.digest.hex(), check.name, told[check.name])) not in self.graders:
                self.graders.append(alias)
        order = [each.told for each in self.graders]
        return dict(sorted(told.items(), key=lambda pair: order.index(pair[1])))

    def note(self, proposals: Keys) -> None:
        self.proposals.update(each.tobytes().hex() for each in proposals)

    def answers_paid(self, study: Study, index: Index) -> int:
        """The proposer's and the model's, whether the loop still comes past them or not."""
        answers = _answers(index)
        if study.model is None:
            noted = keys.find(index.key, keys.column(map(bytes.fromhex, self.proposals))) >= 0
            answers &= noted | (index.prompt_tokens[:-1] > 0)
        return _count(index, answers)

    def paid(self, study: Study, index: Index) -> int:
        """As `max_calls` counts. An agent's trial is one, so beside an agent only what judges can have asked counts."""
        calls = calls_paid(index)
        if any(each and each.agent for each in (study.proposer, study.model)):
            calls = min(calls, study.costs.judge * max(0, _count(index, _answers(index)) - len(self.proposals)))
        return self.answers_paid(study, index) + calls


def calls_paid(index: Index) -> int:
    """Those of judges and agents."""
    return _count(index, (index.is_call & (index.status != Status.INFRA_ERROR.code))[:-1])


def most_to_pay(state: CellState, per_answer: int) -> int:
    asks = (sum(check.grader.asks.values()) for check in state.cell.benchmark.checks)
    judged = sum(most * (~own & ~state.failed_for_good).sum() for most, own in zip(asks, state.has_grade, strict=True))
    return int(per_answer * (~state.replied & ~state.failed_for_good).sum() + judged)


def _answers(index: Index) -> Mask:
    answers: Mask = (index.is_answer & (index.status != Status.INFRA_ERROR.code))[:-1]
    return answers


def _count(index: Index, records: Mask) -> int:
    """A merge that was cut short leaves a record twice, but a timeout that a later attempt bought again cost twice."""
    attempts = index.attempt[:-1]
    return sum(len(np.unique(index.key[records & (attempts == each)])) for each in np.unique(attempts[records]))
