"""The loop: strategy, candidates, dev, and now and then a look at validation. It is never given the test split."""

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
from owed_runner.tuning.core.examples import DevExample, Splits, ValidationExample, drawn
from owed_runner.tuning.core.history import Candidate, History, Look, Round, Trigger, Why, duel, score_of
from owed_runner.tuning.core.replies import Directive, Malformed, Strategy, read_candidate, read_strategy


@dataclass(frozen=True)
class Costs:
    """Of one candidate on one example."""

    model: int
    judge: int

    def of(self, examples: int) -> int:
        return examples * (self.model + self.judge)


@dataclass(frozen=True)
class MostCalls:
    proposer: int
    model: int
    judge: int
    total: int


def ending_calls(splits: Splits, costs: Costs) -> int:
    """One candidate's look and its test, for which a budget always keeps room."""
    return costs.of(len(splits.validation) + len(splits.test))


def fewest_calls(splits: Splits, costs: Costs) -> int:
    """A strategy, one candidate, and the ending."""
    return 2 + costs.of(len(splits.dev)) + ending_calls(splits, costs)


def most_calls(tune: TuneSection, splits: Splits, costs: Costs) -> MostCalls:
    candidates = tune.max_rounds * tune.executors
    looked_at = min(candidates, min(tune.max_peeks, tune.max_rounds) * tune.finalists)
    trials = candidates * len(splits.dev) + looked_at * len(splits.validation) + len(splits.test)
    parts = (2 * (tune.max_rounds + candidates), trials * costs.model, trials * costs.judge)
    return MostCalls(*(min(each, tune.max_calls or each) for each in (*parts, sum(parts))))


T = TypeVar("T")
U = TypeVar("U")
_DEFAULT = Directive("Write the best candidate that you can. If you are given one, mend its weaknesses.", refine=True)
_GROWTH = 4


@dataclass
class Loop:
    """It plans by the calls of its own path. The lab holds it to all that was paid, which after an edit is more."""

    tune: TuneSection
    brief: prompts.Brief
    dev: Sequence[DevExample]
    validation: Sequence[ValidationExample]
    costs: Costs
    kept_back: int
    """Calls for one last look and the test."""
    lab: Evaluator
    history: History = field(default_factory=History)
    takes_prose: bool = False
    """As guidance, with no request to reformat."""

    def __post_init__(self) -> None:
        self._trials: dict[str, list[DevTrial]] = {}
        self._marks: dict[str, Sequence[ExampleResult]] = {}
        self._spent = 0

    def run(self) -> None:
        history, number, why = self.history, 0, None
        while why is None:
            why = self._round(number := number + 1)
        since = history.looks[-1].round if history.looks else 0
        if any(each.round > since for each in self._ranked()):
            self._look(history.rounds[-1].number, "end")
        history.stopped_by = why

    def _round(self, number: int) -> Why | None:
        each = 1 + self.costs.of(len(self.dev))
        if self._spare < 1 + each:
            return "max_calls"
        best = self._best()
        if (strategy := self._strategy(number, each)) is None:
            return "max_calls"
        if strategy.stop:
            return "strategy"
        directives = strategy.directives[: int(min(self.tune.executors, self._spare / each))]
        self._score(self._write(number, directives, best))
        own = [each for each in self._ranked() if each.round == number]
        self.history.rounds[-1].best_dev = own[0].dev.score if own and own[0].dev else None
        gained = bool(own and best and duel(self._dev_marks(own[0]), self._dev_marks(best)).is_won)
        due = number % self.tune.peek_every == 0
        trigger: Trigger = "schedule" if due else "request" if strategy.look else "dev_gain"
        if (due or strategy.look or gained) and self._may_look() and not self._look(number, trigger):
            return "max_calls"
        return self._why_stop()

    def _why_stop(self) -> Why | None:
        tune, history, champion = self.tune, self.history, self.history.champion
        if tune.target and champion and champion.validation and champion.validation.ci95[0] >= tune.target:
            return "target"
        if sum(not look.gain for look in history.looks[-tune.patience :]) == tune.patience:
            return "patience"
        if [each.fallback for each in history.rounds[-2:]] == [True, True]:
            return "fallbacks"
        return "max_rounds" if len(history.rounds) >= tune.max_rounds else None

    def _strategy(self, number: int, promised: int) -> Strategy | None:
        best, history = self._best(), self.history
        failures = [each for each in self._trials[best.name] if not each.result.passed] if best else []
        board = [_entry(each) for each in sorted(history.candidates, key=_rank)]
        notes = [(each.number, each.notes) for each in history.rounds if each.notes]
        shown = _artifact(best) if best else None
        prompt = prompts.strategy_prompt(self.brief, number, self.tune.executors, board, notes, shown, failures)
        if not (replies := self._ask([prompt], read_strategy, promised)):
            return None
        ((_, read),) = replies
        history.calls.strategy += 1
        strategy = read if isinstance(read, Strategy) else Strategy((_DEFAULT,))
        history.rounds.append(Round(number, isinstance(read, Malformed), strategy.notes))
        return strategy

    def _write(self, number: int, directives: Sequence[Directive], best: Candidate | None) -> list[Candidate]:
        """Gives the new candidates that are worth scoring."""
        sample, shown = drawn(self.dev, self.tune.sample, self.tune.seed, number), _artifact(best) if best else None
        asked = [
            prompts.executor_prompt(self.brief, number, slot, directive, sample, shown)
            for slot, directive in enumerate(directives, 1)
        ]
        promised = self.costs.of(len(self.dev))
        replies = self._ask(asked, lambda said: read_candidate(said, self.brief.kind, self.takes_prose), promised)
        self.history.calls.executor += len(replies)
        known = self.history.candidates
        for slot, (directive, (said, read)) in enumerate(zip(directives, replies, strict=False), 1):
            read = read.bare or read if isinstance(read, Malformed) else read
            candidate = Candidate(
                f"r{number:02}-{slot}", number, directive, read if isinstance(read, str) else said.text
            )
            if isinstance(read, Malformed):
                candidate.status, candidate.reason = "malformed", read.why
            elif twin := next((each for each in known if each.text == read and each.status != "malformed"), None):
                candidate.status, candidate.reason = "duplicate", f"the same as {twin.name}"
            known.append(candidate)
        return [each for each in known if each.status == "owed"]

    def _ask(
        self, asked: Sequence[Prompt], read: Callable[[ProposerReply], T | Malformed], promised: int
    ) -> list[tuple[ProposerReply, T | Malformed]]:
        """A malformed reply gets one request to reformat, if the budget has room beside each prompt's `promised`."""
        answered = _most(asked, lambda some: self.lab.propose(some, self.kept_back + len(some) * promised))
        replies, to_come = [(said, read(said)) for said in answered], len(answered) * promised
        self._spent += len(replies)
        again: dict[int, Prompt] = {}
        for place, (said, result) in enumerate(replies):
            if isinstance(result, Malformed) and not said.failure and self._spare - len(again) > to_come:
                again[place] = prompts.reformat_prompt(asked[place], said, result)
        answered = _most(list(again.values()), lambda some: self.lab.propose(some, self.kept_back + to_come))
        for place, said in zip(again, answered, strict=False):
            (first, before), after = replies[place], read(said)
            if not (isinstance(before, Malformed) and before.bare and isinstance(after, Malformed) and not after.bare):
                replies[place] = (first if said.failure else said), after
        self._spent += len(answered)
        self.history.calls.reformat += len(answered)
        return replies

    def _score(self, going: Sequence[Candidate]) -> None:
        """In growing stages, so that little is spent on one that can't run. "In a row" is in dev's own order."""
        start, end = 0, self.tune.abandon_after
        while going and (stage := self.dev[start:end]):
            results = self._try_out(going, stage, len(self.dev[end:]))
            self._count(len(results) * len(stage))
            for candidate in going[len(results) :]:
                candidate.status, candidate.reason = "abandoned", "the call budget had no room to score it"
            for candidate, trials in zip(going, results, strict=False):
                self._trials.setdefault(candidate.name, []).extend(trials)
                if reason := _why_abandoned(self._trials[candidate.name], self.tune.abandon_after, len(self.dev)):
                    candidate.status, candidate.reason = "abandoned", reason
            going, start, end = [each for each in going if each.status == "owed"], end, end * _GROWTH
        for candidate in going:
            candidate.status, candidate.dev = "scored", score_of(self._dev_marks(candidate))

    def _try_out(
        self, going: Sequence[Candidate], stage: Sequence[DevExample], left: int
    ) -> Sequence[Sequence[DevTrial]]:
        artifacts, rest = list(map(_artifact, going)), self.costs.of(left)
        return _most(artifacts, lambda some: self.lab.score_dev(some, stage, self.kept_back + len(some) * rest))

    def _may_look(self) -> bool:
        """The last look is kept for the end, since no candidate that came after it could win."""
        affordable = self._spare >= self.costs.of(len(self.validation))
        return bool(self._ranked()) and affordable and len(self.history.looks) < self.tune.max_peeks - 1

    def _look(self, number: int, trigger: Trigger) -> bool:
        """Says whether the budget allowed it."""
        finalists, champion = self._finalists(trigger == "end"), self.history.champion
        reserved = self.kept_back - self.costs.of(len(self.validation)) * (trigger == "end")
        results = _most(
            list(map(_artifact, finalists)), lambda some: self.lab.score_held_out(some, self.validation, reserved)
        )
        if finalists and not results:
            return False
        finalists = finalists[: len(results)]
        self._count(len(finalists) * len(self.validation))
        for candidate, marks in zip(finalists, results, strict=True):
            self._marks[candidate.name], candidate.validation = marks, score_of(marks)
        challenger = min(finalists, key=lambda each: (-_validated(each), _rank(each)), default=None)
        fought = duel(self._marks[challenger.name], self._marks[champion.name]) if challenger and champion else None
        winner = challenger if champion is None or (fought and fought.is_won) else champion
        assert winner is not None
        names, challenged = [each.name for each in finalists], challenger.name if challenger else None
        self.history.looks.append(Look(number, trigger, names, challenged, fought, winner is not champion, winner.name))
        return True

    def _finalists(self, at_the_end: bool) -> list[Candidate]:
        """Each round's best comes before any round's second, so that one overfitted idea can't fill a look."""
        fresh = [each for each in self._ranked() if each.validation is None]
        place = {each.name: sum(other.round == each.round for other in fresh[:at]) for at, each in enumerate(fresh)}
        cost = self.costs.of(len(self.validation))
        most = min(self.tune.finalists, self._spare / cost + at_the_end) if cost else self.tune.finalists
        return sorted(fresh, key=lambda each: place[each.name])[: int(most)]

    def _ranked(self) -> list[Candidate]:
        return sorted((each for each in self.history.candidates if each.status == "scored"), key=_rank)

    def _best(self) -> Candidate | None:
        """On dev, leaving out those that validation has put below the champion."""
        bar = _validated(self.history.champion) if self.history.champion else 0
        return next((each for each in self._ranked() if each.validation is None or _validated(each) >= bar), None)

    def _dev_marks(self, candidate: Candidate) -> list[ExampleResult]:
        return [each.result for each in self._trials[candidate.name]]

    def _count(self, trials: int) -> None:
        self.history.calls.model += trials * self.costs.model
        self._spent += self.costs.of(trials)

    @property
    def _spare(self) -> float:
        return (self.tune.max_calls or float("inf")) - self._spent - self.kept_back


def _most(wanted: Sequence[T], step: Callable[[Sequence[T]], Sequence[U]]) -> Sequence[U]:
    """Takes the step for as many of the first as the budget allows."""
    for count in range(len(wanted), 0, -1):
        with contextlib.suppress(OverBudget):
            return step(wanted[:count])
    return ()


def _why_abandoned(trials: Sequence[DevTrial], limit: int, examples: int) -> str | None:
    """Also where dev is shorter than the limit, and it ran on none of it."""
    for ran, streak in itertools.groupby(trials, lambda each: each.result.ran):
        if not ran and len(failed := list(streak)) >= (enough := min(limit, examples)):
            return f"it failed to run {enough} times in a row: {failed[enough - 1].feedback}"
    return None


def _rank(candidate: Candidate) -> tuple[int, int]:
    """Of two that pass as many, the shorter has less room to have memorised them."""
    return -candidate.dev.passed if candidate.dev else 1, len(candidate.text)


def _validated(candidate: Candidate) -> int:
    return candidate.validation.passed if candidate.validation else 0


def _artifact(candidate: Candidate) -> Artifact:
    return Artifact(candidate.name, candidate.text)


def _entry(candidate: Candidate) -> prompts.Entry:
    dev, validation = (each.score if each else None for each in (candidate.dev, candidate.validation))
    trouble = candidate.reason and f"{candidate.status}: {candidate.reason}"
    return prompts.Entry(candidate.name, candidate.directive.instruction, dev, validation, trouble)
