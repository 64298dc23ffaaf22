"""From the scores of all a benchmark's models to the sample that each of them uses."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from owed_runner.planning.stopping.decisions import FIRST_LOOK, Decision
from owed_runner.planning.stopping.rule import StopRule
from owed_runner.planning.stopping.sequential import Values
from owed_runner.records.keys import Mask, Positions


class Decisions:
    """The state of every question of one benchmark."""

    def __init__(self, rule: StopRule, values: Mapping[str, Values], reach: Mapping[str, int]) -> None:
        """`values` has each model's `task_values` in the rule's order. They may be filled in later, before `update`.

        `reach` says how many of the first tasks each retired checkpoint has answered. Such a checkpoint answers no more
        tasks.
        """
        self.rule, self.values, self.reach, self._test = rule, values, reach, rule.test
        self.questions = {
            model: other for model, other in rule.questions.items() if rule.needed_by(model) <= values.keys()
        }
        self.of: dict[str, Decision] = {}
        self._questions_needing: dict[str, list[str]] = {}
        for model in self.questions:
            for needed in rule.needed_by(model):
                self._questions_needing.setdefault(needed, []).append(model)
        self.update()

    def update(self) -> None:
        """Look again at each open question that has reached the size at which it could first stop."""
        tasks = self._test.tasks
        for model in self.questions:
            known = self.of.get(model)
            if known and (known.outcome or known.least == tasks):
                continue
            values = self.values_of(model)
            if known and len(values) < known.least:
                continue
            found = self.of[model] = self._test.decide(values)
            if (reach := min(self.reach.get(each, tasks) for each in self.rule.needed_by(model))) < found.least:
                # The question can never be decided. A current checkpoint then runs every task, so that the next
                # checkpoint can be compared with it.
                self.of[model] = Decision(reach, reach) if model in self.reach else Decision(tasks, tasks)

    def values_of(self, model: str) -> Values:
        """What this model's question is decided on: the values of the first tasks, up to the first that lacks one."""
        other = self.questions[model]
        values = self.values[model] if other is None else (1 + self.values[model] - self.values[other]) / 2
        lacking = np.logical_or.reduce([np.isnan(self.values[each]) for each in self.rule.needed_by(model)])
        return values[: int(np.argmax(np.append(lacking, True)))]

    def estimate(self, model: str) -> int:
        """At how many tasks this model's question is likely to stop."""
        found = self.of[model]
        return found.most if found.least == found.most else self._test.estimate(self.values_of(model))

    def questions_needing(self, model: str) -> list[str]:
        """The models whose questions need this model's answers."""
        return self._questions_needing.get(model, [])

    def bounds(self, model: str) -> tuple[int, int]:
        """The least and the most tasks that this model will use."""
        if model not in self.questions and model not in self.rule.references:
            return self._test.tasks, self._test.tasks
        if not (own := [self.of[each] for each in self.questions_needing(model)]):
            first = min(FIRST_LOOK, self._test.tasks)  # Any later comparison with this model needs these tasks.
            return first, first
        return max(each.least for each in own), max(each.most for each in own)


@dataclass(frozen=True, eq=False)
class Sample:
    """The first tasks in the order that one model uses, as far as the stored grades tell."""

    decisions: Decisions
    model: str
    repeats: int

    @property
    def rule(self) -> StopRule:
        return self.decisions.rule

    @cached_property
    def least(self) -> int:
        return self.decisions.bounds(self.model)[0]

    @cached_property
    def most(self) -> int:
        return self.decisions.bounds(self.model)[1]

    @property
    def estimate(self) -> int:
        return max(map(self.decisions.estimate, self.decisions.questions_needing(self.model)), default=self.most)

    @property
    def values(self) -> Values:
        """The model's own values on the tasks that it may use. Those that are still owed are NaN."""
        return self.decisions.values[self.model][: self.most]

    @cached_property
    def has_stopped_early(self) -> bool:
        decisions = self.decisions
        is_decided = all(
            decisions.of[each].outcome or each in decisions.reach for each in decisions.questions_needing(self.model)
        )
        return is_decided and self.most < len(self.rule.order) and not np.isnan(self.values).any()

    def trials(self, start: int, end: int) -> Positions:
        """The trials of the tasks at these places in the order."""
        return (self.rule.order[start:end, None] * self.repeats + np.arange(self.repeats)).ravel()

    def first(self, tasks: int) -> Mask:
        """A mask of the trials of the first tasks in the order."""
        found = np.zeros(len(self.rule.order) * self.repeats, np.bool_)
        found[self.trials(0, tasks)] = True
        return found


def task_values(rule: StopRule, scores: Values) -> Values:
    """Each task's mean score, from 0 for the worst to 1 for the best, or NaN unless all its repeats have one.

    `scores` has a row for each task, and a column for each repeat.
    """
    values: Values = (scores.mean(axis=1) - rule.scale.worst) / (rule.scale.best - rule.scale.worst)
    return values.clip(0, 1)
