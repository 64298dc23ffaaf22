"""The tuning loop, and the most that its steps can cost in calls.

Each round asks for a strategy, has candidates written to it, and scores them on dev. Some rounds end with a look at
validation. The loop is never given the test split.
"""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from owed_runner.sweep.tune import TuneSection
from owed_runner.tuning.core import prompts
from owed_runner.tuning.core.evaluator import (
    Artifact,
    DevTrial,
    Evaluator,
    ExampleResult,
    OverBudget,
    Prompt,
    ProposerReply,
)
from owed_runner.tuning.core.examples import DevExample, Splits, ValidationExample, round_sample
from owed_runner.tuning.core.history import Candidate, History, Look, Round, StopReason, Trigger, duel, score_of
from owed_runner.tuning.core.replies import Directive, Malformed, Strategy, read_candidate, read_strategy

T = TypeVar("T")
U = TypeVar("U")
_DEFAULT_DIRECTIVE = Directive(
    "Write the best candidate that you can. If you are given one, mend its weaknesses.", refine=True
)
_STAGE_GROWTH = 4


@dataclass(frozen=True)
class Costs:
    """The most calls that scoring one candidate on one example takes, to the model and to judges."""

    model: int
    judge: int

    def of(self, examples: int) -> int:
        return examples * (self.model + self.judge)


@dataclass(frozen=True)
class MostCalls:
    """Upper bounds on the calls of a whole tuning."""

    proposer: int
    model: int
    judge: int
    total: int


def ending_calls(splits: Splits, costs: Costs) -> int:
    """The calls to score one candidate on validation and on test. A budget always reserves these."""
    return costs.of(len(splits.validation) + len(splits.test))


def fewest_calls(splits: Splits, costs: Costs) -> int:
    """The smallest usable budget: a strategy, one candidate, its scoring on dev, and the ending."""
    return 2 + costs.of(len(splits.dev)) + ending_calls(splits, costs)


def most_calls(tune: TuneSection, splits: Splits, costs: Costs) -> MostCalls:
    """Bound a tuning's calls, as if it used all its rounds and looks and every proposal had to be reformatted."""
    candidates = tune.max_rounds * tune.executors
    looked_at = min(candidates, min(tune.max_peeks, tune.max_rounds) * tune.finalists)
    trials = candidates * len(splits.dev) + looked_at * len(splits.validation) + len(splits.test)
    parts = (2 * (tune.max_rounds + candidates), trials * costs.model, trials * costs.judge)
    return MostCalls(*(min(each, tune.max_calls or each) for each in (*parts, sum(parts))))


@dataclass
class Loop:
    """Runs rounds until a stopping rule holds, and records them in `history`.

    It plans by the calls of the steps that it takes. The evaluator enforces the budget on all that was ever paid for,
    which after an edit to the sweep can be more.
    """

    tune: TuneSection
    brief: prompts.Brief
    dev: Sequence[DevExample]
    validation: Sequence[ValidationExample]
    costs: Costs
    reserved_calls: int
    """The calls that are reserved for one last look and the test."""
    evaluator: Evaluator
    history: History = field(default_factory=History)
    takes_prose: bool = False
    """Whether unfenced prose is accepted as guidance at once, with no request to reformat it."""

    def __post_init__(self) -> None:
        self._dev_trials: dict[str, list[DevTrial]] = {}
        self._validation_results: dict[str, Sequence[ExampleResult]] = {}
        self._spent = 0

    def run(self) -> None:
        history, number, why = self.history, 0, None
        while why is None:
            why = self._round(number := number + 1)
        since = history.looks[-1].round if history.looks else 0
        if any(each.round > since for each in self._ranked()):
            self._look(history.rounds[-1].number, "end")
        history.stopped_by = why

    def _round(self, number: int) -> StopReason | None:
        """Run one round, and return the reason to stop after it, if there is one."""
        per_candidate = 1 + self.costs.of(len(self.dev))
        if self._spare_calls < 1 + per_candidate:
            return "max_calls"
        best = self._best()
        if (strategy := self._strategy(number, per_candidate)) is None:
            return "max_calls"
        if strategy.stop:
            return "strategy"
        directives = strategy.directives[: int(min(self.tune.executors, self._spare_calls / per_candidate))]
        self._score_on_dev(self._write_candidates(number, directives, best))
        own = [each for each in self._ranked() if each.round == number]
        self.history.rounds[-1].best_dev = own[0].dev.score if own and own[0].dev else None
        gained = bool(own and best and duel(self._dev_results(own[0]), self._dev_results(best)).is_won)
        due = number % self.tune.peek_every == 0
        trigger: Trigger = "schedule" if due else "request" if strategy.look else "dev_gain"
        if (due or strategy.look or gained) and self._may_look() and not self._look(number, trigger):
            return "max_calls"
        return self._stop_reason()

    def _stop_reason(self) -> StopReason | None:
        tune, history, champion = self.tune, self.history, self.history.champion
        if tune.target and champion and champion.validation and champion.validation.ci95[0] >= tune.target:
            return "target"
        if sum(not look.gain for look in history.looks[-tune.patience :]) == tune.patience:
            return "patience"
        if [each.fallback for each in history.rounds[-2:]] == [True, True]:
            return "fallbacks"
        return "max_rounds" if len(history.rounds) >= tune.max_rounds else None

    def _strategy(self, number: int, calls_after_each: int) -> Strategy | None:
        """Start a round by asking for its strategy. This returns None if the budget has no room for that."""
        best, history = self._best(), self.history
        failures = [each for each in self._dev_trials[best.name] if not each.result.passed] if best else []
        board = [_leaderboard_entry(each) for each in sorted(history.candidates, key=_rank)]
        notes = [(each.number, each.notes) for each in history.rounds if each.notes]
        shown = _artifact(best) if best else None
        prompt = prompts.strategy_prompt(self.brief, number, self.tune.executors, board, notes, shown, failures)
        if not (replies := self._ask([prompt], read_strategy, calls_after_each)):
            return None
        ((_, read),) = replies
        history.calls.strategy += 1
        strategy = read if isinstance(read, Strategy) else Strategy((_DEFAULT_DIRECTIVE,))
        history.rounds.append(Round(number, isinstance(read, Malformed), strategy.notes))
        return strategy

    def _write_candidates(
        self, number: int, directives: Sequence[Directive], best: Candidate | None
    ) -> list[Candidate]:
        """Ask for a candidate for each directive, and return those that are neither malformed nor duplicates."""
        sample = round_sample(self.dev, self.tune.sample, self.tune.seed, number)
        shown = _artifact(best) if best else None
        asked = [
            prompts.executor_prompt(self.brief, number, slot, directive, sample, shown)
            for slot, directive in enumerate(directives, 1)
        ]
        calls_after_each = self.costs.of(len(self.dev))
        replies = self._ask(
            asked, lambda reply: read_candidate(reply, self.brief.kind, self.takes_prose), calls_after_each
        )
        self.history.calls.executor += len(replies)
        known = self.history.candidates
        for slot, (directive, (reply, read)) in enumerate(zip(directives, replies, strict=False), 1):
            read = read.unfenced or read if isinstance(read, Malformed) else read
            candidate = Candidate(
                f"r{number:02}-{slot}", number, directive, read if isinstance(read, str) else reply.text
            )
            if isinstance(read, Malformed):
                candidate.status, candidate.reason = "malformed", read.why
            elif original := next((each for each in known if each.text == read and each.status != "malformed"), None):
                candidate.status, candidate.reason = "duplicate", f"the same as {original.name}"
            known.append(candidate)
        return [each for each in known if each.status == "owed"]

    def _ask(
        self, asked: Sequence[Prompt], read: Callable[[ProposerReply], T | Malformed], calls_after_each: int
    ) -> list[tuple[ProposerReply, T | Malformed]]:
        """Send as many of the prompts as the budget allows, and parse each reply with `read`.

        `calls_after_each` is what each reply will go on to cost. A malformed reply gets one request to reformat, if the
        budget has room for that as well.
        """
        answered = _within_budget(
            asked, lambda some: self.evaluator.propose(some, self.reserved_calls + len(some) * calls_after_each)
        )
        replies, calls_after = [(reply, read(reply)) for reply in answered], len(answered) * calls_after_each
        self._spent += len(replies)
        reformats: dict[int, Prompt] = {}
        for position, (reply, result) in enumerate(replies):
            if isinstance(result, Malformed) and not reply.failure and self._spare_calls - len(reformats) > calls_after:
                reformats[position] = prompts.reformat_prompt(asked[position], reply, result)
        answered = _within_budget(
            list(reformats.values()), lambda some: self.evaluator.propose(some, self.reserved_calls + calls_after)
        )
        for position, reply in zip(reformats, answered, strict=False):
            (first, before), after = replies[position], read(reply)
            # Unfenced guidance is kept if the second reply is of no use at all.
            was_usable = isinstance(before, Malformed) and before.unfenced
            if not (was_usable and isinstance(after, Malformed) and not after.unfenced):
                replies[position] = (first if reply.failure else reply), after
        self._spent += len(answered)
        self.history.calls.reformat += len(answered)
        return replies

    def _score_on_dev(self, active: Sequence[Candidate]) -> None:
        """Score candidates on dev in growing stages, so that little is spent on one that can't run.

        A candidate is abandoned when it fails to run `abandon_after` times in a row, counted in the order of the dev
        split.
        """
        start, end = 0, self.tune.abandon_after
        while active and (stage := self.dev[start:end]):
            results = self._score_stage(active, stage, len(self.dev[end:]))
            self._count_trials(len(results) * len(stage))
            for candidate in active[len(results) :]:
                candidate.status, candidate.reason = "abandoned", "the call budget had no room to score it"
            for candidate, trials in zip(active, results, strict=False):
                self._dev_trials.setdefault(candidate.name, []).extend(trials)
                if reason := _why_abandoned(self._dev_trials[candidate.name], self.tune.abandon_after, len(self.dev)):
                    candidate.status, candidate.reason = "abandoned", reason
            active, start, end = [each for each in active if each.status == "owed"], end, end * _STAGE_GROWTH
        for candidate in active:
            candidate.status, candidate.dev = "scored", score_of(self._dev_results(candidate))

    def _score_stage(
        self, active: Sequence[Candidate], stage: Sequence[DevExample], left: int
    ) -> Sequence[Sequence[DevTrial]]:
        artifacts, rest = list(map(_artifact, active)), self.costs.of(left)
        return _within_budget(
            artifacts, lambda some: self.evaluator.score_dev(some, stage, self.reserved_calls + len(some) * rest)
        )

    def _may_look(self) -> bool:
        """Whether a look is allowed before the end.

        The last look is saved for the end, since no candidate written after it could win.
        """
        affordable = self._spare_calls >= self.costs.of(len(self.validation))
        return bool(self._ranked()) and affordable and len(self.history.looks) < self.tune.max_peeks - 1

    def _look(self, number: int, trigger: Trigger) -> bool:
        """Score the finalists on validation, and let the best challenge the champion.

        Return whether the budget allowed it.
        """
        finalists, champion = self._finalists(trigger == "end"), self.history.champion
        reserved = self.reserved_calls - self.costs.of(len(self.validation)) * (trigger == "end")
        results = _within_budget(
            list(map(_artifact, finalists)), lambda some: self.evaluator.score_held_out(some, self.validation, reserved)
        )
        if finalists and not results:
            return False
        finalists = finalists[: len(results)]
        self._count_trials(len(finalists) * len(self.validation))
        for candidate, own in zip(finalists, results, strict=True):
            self._validation_results[candidate.name], candidate.validation = own, score_of(own)
        challenger = min(finalists, key=lambda each: (-_validation_passes(each), _rank(each)), default=None)
        comparison = None
        if challenger and champion:
            comparison = duel(self._validation_results[challenger.name], self._validation_results[champion.name])
        winner = challenger if champion is None or (comparison and comparison.is_won) else champion
        assert winner is not None
        names, challenged = [each.name for each in finalists], challenger.name if challenger else None
        self.history.looks.append(
            Look(number, trigger, names, challenged, comparison, winner is not champion, winner.name)
        )
        return True

    def _finalists(self, at_the_end: bool) -> list[Candidate]:
        """The candidates for a look.

        Each round's best comes before any round's second, so that one overfitted idea can't fill it.
        """
        unvalidated = [each for each in self._ranked() if each.validation is None]
        rank_in_round = {
            each.name: sum(other.round == each.round for other in unvalidated[:at])
            for at, each in enumerate(unvalidated)
        }
        cost = self.costs.of(len(self.validation))
        most = min(self.tune.finalists, self._spare_calls / cost + at_the_end) if cost else self.tune.finalists
        return sorted(unvalidated, key=lambda each: rank_in_round[each.name])[: int(most)]

    def _ranked(self) -> list[Candidate]:
        return sorted((each for each in self.history.candidates if each.status == "scored"), key=_rank)

    def _best(self) -> Candidate | None:
        """The best candidate on dev, leaving out those that scored below the champion on validation."""
        to_match = _validation_passes(self.history.champion) if self.history.champion else 0
        return next(
            (each for each in self._ranked() if each.validation is None or _validation_passes(each) >= to_match), None
        )

    def _dev_results(self, candidate: Candidate) -> list[ExampleResult]:
        return [each.result for each in self._dev_trials[candidate.name]]

    def _count_trials(self, trials: int) -> None:
        self.history.calls.model += trials * self.costs.model
        self._spent += self.costs.of(trials)

    @property
    def _spare_calls(self) -> float:
        return (self.tune.max_calls or float("inf")) - self._spent - self.reserved_calls


def _within_budget(wanted: Sequence[T], step: Callable[[Sequence[T]], Sequence[U]]) -> Sequence[U]:
    """Call `step` on the longest prefix of `wanted` that the budget allows."""
    for count in range(len(wanted), 0, -1):
        with contextlib.suppress(OverBudget):
            return step(wanted[:count])
    return ()


def _why_abandoned(trials: Sequence[DevTrial], limit: int, examples: int) -> str | None:
    """Why to give up on a candidate: it failed to run `limit` times in a row, or on all of a smaller dev split."""
    for ran, streak in itertools.groupby(trials, lambda each: each.result.ran):
        if not ran and len(failed := list(streak)) >= (enough := min(limit, examples)):
            return f"it failed to run {enough} times in a row: {failed[enough - 1].feedback}"
    return None


def _rank(candidate: Candidate) -> tuple[int, int]:
    """The sort key that puts the best on dev first.

    In a tie the shorter text wins, as it has less room to memorise examples.
    """
    return -candidate.dev.passed if candidate.dev else 1, len(candidate.text)


def _validation_passes(candidate: Candidate) -> int:
    return candidate.validation.passed if candidate.validation else 0


def _artifact(candidate: Candidate) -> Artifact:
    return Artifact(candidate.name, candidate.text)


def _leaderboard_entry(candidate: Candidate) -> prompts.LeaderboardEntry:
    dev, validation = (each.score if each else None for each in (candidate.dev, candidate.validation))
    trouble = candidate.reason and f"{candidate.status}: {candidate.reason}"
    return prompts.LeaderboardEntry(candidate.name, candidate.directive.instruction, dev, validation, trouble)
