"""What reports say of a cell under `stop_when`: its sample, its decision, and an interval that allows for stopping."""

import dataclasses
from dataclasses import dataclass

import numpy as np

from owed_loaders.errors import count
from owed_runner.planning.plan import CellState
from owed_runner.planning.stopping import sequential
from owed_runner.planning.stopping.decisions import Outcome
from owed_runner.results.statistics import Z95, Estimate


@dataclass(frozen=True)
class Stopping:
    """How far a cell under `stop_when` has got with its own question."""

    tasks: int
    """The size of its sample, or the most that this can be if it has not stopped."""
    outcome: Outcome | None = None
    """None until the question is decided, and for a model that has none of its own."""
    decided_at: int | None = None
    """After how many tasks. The sample is larger if another model's comparison needs more."""
    against: str | None = None
    difference: float | None = None
    """Its score minus that of the other model, on the tasks that decided the comparison."""
    ci95: tuple[float, float] | None = None


def stopping_of(state: CellState) -> Stopping | None:
    if (sample := state.sample) is None:
        return None
    decision, against = sample.decisions.of.get(sample.model), sample.decisions.questions.get(sample.model)
    if decision is None or decision.outcome is None:
        return Stopping(sample.most, against=against)
    found = Stopping(sample.most, decision.outcome, decision.most, against)
    if against is None:
        return found
    values, scale = sample.decisions.values_of(sample.model)[: decision.most], sample.rule.scale
    ends = (float(values.mean()), *sequential.confidence_sequence(values))
    difference, *ci95 = ((2 * end - 1) * (scale.best - scale.worst) for end in ends)
    return dataclasses.replace(found, difference=difference, ci95=(min(ci95), max(ci95)))


def why_stopped(state: CellState) -> str | None:
    """The reason, if the cell has stopped early."""
    if state.sample is None or not state.has_stopped_early:
        return None
    decisions, rule = state.sample.decisions, state.sample.rule
    decision, against = decisions.of.get(state.sample.model), decisions.questions.get(state.sample.model)
    margin = rule.scale.size_text(rule.section.margin or 0)
    match decision.outcome if decision else None:
        case "within_margin":
            return f"its 95% interval is within ±{margin}"
        case "better" | "worse" as outcome:
            return f"it is {outcome} than {against}"
        case "equal":
            return f"it is equal to {against} within {margin}"
    return "no comparison needs more of its tasks"


def sample_text(state: CellState) -> str | None:
    """The cell's `describe_sample`, if it has stopped early."""
    if state.sample is None or (why := why_stopped(state)) is None:
        return None
    return describe_sample(state.sample.most, len(state.sample.rule.order), why)


def describe_sample(used: int, tasks: int, why: str) -> str:
    """Such as "a sample of 175 of 1,319 tasks: it is better than base"."""
    return f"a sample of {used:,} of {count(tasks, 'task')}: {why}"


def needs_sequential_test(state: CellState) -> bool:
    """Whether a comparison with this cell needs a sequential test.

    That holds even if a `stop_when` comparison ran every task, since a fixed-sample test ignores the interim looks.
    """
    return state.is_sampled or (state.sample is not None and bool(state.sample.rule.section.differs_from))


def estimate_at_stop(state: CellState, estimate: Estimate) -> Estimate:
    """The score of a cell that has stopped early, with the interval of the method that stopped it."""
    if state.sample is None or not state.has_stopped_early:
        return estimate
    values, scale, error = state.sample.values, state.sample.rule.scale, estimate.error
    if state.sample.rule.section.differs_from:
        ends = sequential.confidence_sequence(values)
        error = (ends[1] - ends[0]) * (scale.high - scale.low) / (2 * Z95)  # A suite's interval is made from this.
    else:
        low, high = sequential.fixed_width_intervals(values, np.array([len(values)]))
        ends = float(low[0]), float(high[0])
    ci95 = [scale.worst + end * (scale.best - scale.worst) for end in ends]
    return Estimate(estimate.value, (min(ci95), max(ci95)), error)
