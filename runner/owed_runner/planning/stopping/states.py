"""Narrows the states of a benchmark's cells to the samples that its `stop_when` uses."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from owed_runner.planning.stopping.rule import StopRule
from owed_runner.planning.stopping.samples import Decisions, Sample, task_values
from owed_runner.planning.stopping.sequential import Values
from owed_runner.planning.trial_scores import grader_scores

if TYPE_CHECKING:
    from owed_runner.planning.plan import CellState


def up_to_stopping_points(states: Sequence["CellState"]) -> list["CellState"]:
    """Hide the records of the trials that lie past each cell's stopping point. They stay in its `whole` state."""
    by_rule: dict[StopRule, list[CellState]] = {}
    for state in states:
        if rule := state.cell.benchmark.stop_rule:
            by_rule.setdefault(rule, []).append(state)
    decided = {rule: _decisions(rule, own) for rule, own in by_rule.items()}
    return [_narrowed(state, decided[rule]) if (rule := state.cell.benchmark.stop_rule) else state for state in states]


def trial_scores(state: "CellState", rule: StopRule) -> Values:
    """Each trial's part in the benchmark's score, or NaN if it has none yet."""
    return np.where(state.scored, state.passed, np.nan) if rule.check is None else grader_scores(state, rule.check)


def _decisions(rule: StopRule, states: Sequence["CellState"]) -> Decisions:
    values, reach = {}, {}
    for state in states:
        name = state.cell.model_name
        values[name] = task_values(rule, rule.by_task(trial_scores(state, rule)))
        if state.cell.is_retired:
            reach[name] = int(np.argmin(np.append(rule.by_task(state.settled).all(axis=1), False)))
    return Decisions(rule, values, reach)


def _narrowed(state: "CellState", decisions: Decisions) -> "CellState":
    sample = Sample(decisions, state.cell.model_name, state.cell.repeats)
    used = sample.first(sample.most)
    answers, grades, set_aside = (np.where(used, each, -1) for each in (state.answers, state.grades, state.set_aside))
    return dataclasses.replace(
        state, answers=answers, grades=grades, set_aside=set_aside, sample=sample, before_sampling=state
    )
