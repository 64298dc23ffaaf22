"""The keys of a `[suites.…]` table. docs/scores.md says what each key means."""

from collections import Counter
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from owed_loaders.errors import count, suggest
from owed_runner.sweep.section import Section, Text


def _checked_weights(weights: object) -> object:
    numbers = list(weights.values()) if isinstance(weights, dict) else weights
    if not isinstance(numbers, list) or not all(type(each) in (int, float) and 0 < each < 1e300 for each in numbers):
        raise ValueError("must be numbers above 0: a list like [2, 1], or a table by benchmark like { sums = 2 }")
    return weights


class SuiteSection(Section):
    """Benchmarks whose scores are averaged."""

    benchmarks: Annotated[list[Text], Field(min_length=1)]
    weights: Annotated[list[float] | dict[str, float] | None, BeforeValidator(_checked_weights)] = None
    rescale: bool = False
    """Whether each score is first mapped from its range to 0 (the worst end) to 1 (the best)."""
    min_score: float | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        name, times = Counter(self.benchmarks).most_common(1)[0]
        if times > 1:
            raise ValueError(f'lists "{name}" more than once. To make it count for more, use weights')
        if isinstance(self.weights, list) and len(self.weights) != len(self.benchmarks):
            sizes = f"{count(len(self.benchmarks), 'benchmark')} and {count(len(self.weights), 'weight')}"
            raise ValueError(f"has {sizes}. Give weights one number for each")
        for name in self.weights if isinstance(self.weights, dict) else ():
            if name not in self.benchmarks:
                advice = suggest(name, self.benchmarks).removesuffix(".")
                raise ValueError(f'has "{name}" in weights, and not in benchmarks. {advice}')
        return self

    @property
    def shares(self) -> dict[str, float]:
        """Each benchmark's share of the average. One that `weights` doesn't name has the weight 1."""
        given = self.weights or {}
        by_name = given if isinstance(given, dict) else dict(zip(self.benchmarks, given, strict=True))
        weights = {name: by_name.get(name, 1.0) for name in self.benchmarks}
        total = sum(weights.values())
        return {name: weight / total for name, weight in weights.items()}
