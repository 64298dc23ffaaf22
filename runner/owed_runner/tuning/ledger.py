"""What a tuning stores beside its checkpoint, and the count of the calls that it has paid for.

The ledger holds the names by which the proposer knows the graders, and which answers are the proposer's. The count is
what `tune.max_calls` limits.
"""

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
    """A grader's digest and name in some attempt."""

    digest: str
    name: str
    prompt_name: str = msgspec.field(name="told")
    """The name that the proposer knows the grader by."""


class Ledger(msgspec.Struct):
    """The contents of a tuning's ledger.json."""

    graders: list[Alias] = []
    proposals: set[str] = set()
    """The keys of the proposer's replies, in hex. The checkpoint does not distinguish them from a script's runs, which
    are free.
    """

    def aliases(self, checks: Sequence[Check]) -> dict[str, str]:
        """Map each grader's name to the one that prompts use, in the order of first use, and record any new grader.

        A grader keeps its first name in prompts, so that renaming it changes no prompt. It is recognised by digest and
        name, or else by digest, or else by name.
        """
        alias_of: dict[str, str] = {}
        for by_digest, by_name in ((True, True), (True, False), (False, True)):
            for check in checks:
                for each in self.graders:
                    fits = (each.digest == check.digest.hex(), each.name == check.name) == (by_digest, by_name)
                    if fits and each.prompt_name not in alias_of.values():
                        alias_of.setdefault(check.name, each.prompt_name)
        for check in checks:
            alias_of.setdefault(check.name, unique_name(None, check.name, dict.fromkeys(alias_of.values())))
            if (alias := Alias(check.digest.hex(), check.name, alias_of[check.name])) not in self.graders:
                self.graders.append(alias)
        order = [each.prompt_name for each in self.graders]
        return dict(sorted(alias_of.items(), key=lambda pair: order.index(pair[1])))

    def note(self, proposals: Keys) -> None:
        """Record that these keys are those of the proposer's replies."""
        self.proposals.update(each.tobytes().hex() for each in proposals)

    def answers_paid(self, study: Study, index: Index) -> int:
        """How many answers of the proposer and the model are paid for, whether or not the loop still uses them."""
        answers = _answers(index)
        if study.model is None:
            noted = keys.find(index.key, keys.column(map(bytes.fromhex, self.proposals))) >= 0
            answers &= noted | (index.prompt_tokens[:-1] > 0)
        return _count(index, answers)

    def paid(self, study: Study, index: Index) -> int:
        """All the calls that are paid for, as `max_calls` counts them.

        An agent's trial counts as one call. The index does not tell an agent's calls from a judge's, so with an agent
        only as many count as judges can have made.
        """
        calls = calls_paid(index)
        if any(each and each.agent for each in (study.proposer, study.model)):
            calls = min(calls, study.costs.judge * max(0, _count(index, _answers(index)) - len(self.proposals)))
        return self.answers_paid(study, index) + calls


def calls_paid(index: Index) -> int:
    """How many calls judges and agents have made."""
    return _count(index, (index.is_call & (index.status != Status.INFRA_ERROR.code))[:-1])


def most_to_pay(state: CellState, per_answer: int) -> int:
    """The most calls that finishing a cell can take, where each missing answer takes `per_answer`."""
    asks = (sum(check.asks.values()) for check in state.cell.benchmark.checks)
    judged = sum(most * (~own & ~state.failed_for_good).sum() for most, own in zip(asks, state.has_grade, strict=True))
    return int(per_answer * (~state.replied & ~state.failed_for_good).sum() + judged)


def _answers(index: Index) -> Mask:
    answers: Mask = (index.is_answer & (index.status != Status.INFRA_ERROR.code))[:-1]
    return answers


def _count(index: Index, records: Mask) -> int:
    """Count the records, each key once for each attempt.

    An interrupted merge of segments leaves a record stored twice, which was paid for once. But a timeout that a later
    attempt bought again was paid for twice.
    """
    attempts = index.attempt[:-1]
    return sum(len(np.unique(index.key[records & (attempts == each)])) for each in np.unique(attempts[records]))
