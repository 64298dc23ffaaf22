"""The graders of likelihoods that have no options to choose among."""

from collections.abc import Sequence

from owed_loaders.errors import InputError
from owed_loaders.rows import Json
from owed_runner.grading.graders.base import FAILED, PASSED, Case, Grader, GraderContext, NoOptions, Step
from owed_runner.models.reply import likelihoods_of
from owed_runner.plugins.isolation import Processes
from owed_runner.plugins.worker import PluginFailure


class _OfLikelihoods(Grader):
    def __init__(self, context: GraderContext) -> None:
        context.options(NoOptions)
        self._kind = context.section.kind
        if not context.benchmark.likelihood:
            raise InputError(f"{self._kind} grades log-likelihoods, and this benchmark has no likelihood.")

    @property
    def identity(self) -> dict[str, Json]:
        return {"kind": self._kind, "version": 1}


class Greedy(_OfLikelihoods):
    """Passes if greedy decoding would have written the continuation. With `choices`, that is the right option."""

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return [self._grade(case) for case in cases]

    def _grade(self, case: Case) -> Step:
        options = likelihoods_of(case.reply)
        right = [each.greedy for each in options if len(options) == 1 or each.letter in case.trial.targets]
        if not right or None in right:
            return PluginFailure(
                "the answer doesn't say which tokens were the likeliest, since its server or an earlier release "
                "left that out. Use another grader, or start a new run"
            )
        return PASSED if any(right) else FAILED


class Scored(_OfLikelihoods):
    """Passes every text that got a likelihood. It stands in for a grader where a metric is the score."""

    def grade(self, cases: Sequence[Case], processes: Processes, timeout: float) -> Sequence[Step]:
        return [PASSED] * len(cases)
