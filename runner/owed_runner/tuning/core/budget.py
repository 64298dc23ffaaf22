"""What each step of the loop can cost at most, in calls."""

from dataclasses import dataclass

from owed_runner.sweep.tune import TuneSection
from owed_runner.tuning.core.examples import Splits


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
