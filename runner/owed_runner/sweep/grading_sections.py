"""The keys of a benchmark's extractors, graders and metrics. docs/grading.md says what each key means."""

import math
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from owed_runner.sweep.scale import Scale
from owed_runner.sweep.section import FunctionSection, Seconds, Section, Text


def _table_with(key: str) -> BeforeValidator:
    """Lets a bare string stand for a table that holds it under `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class ExtractSection(Section):
    """An extractor: `"name"`, `{ regex = "…" }` or `{ python = "file.py:function" }`."""

    short_form = str

    kind: Text | None = None
    regex: Text | None = None
    match: Literal["first", "last"] | None = None
    python: Text | None = None
    depends_on: list[Text] = []

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.kind, self.regex, self.python].count(None) != 2:
            raise ValueError('must be a name, { regex = "…" } or { python = "file.py:function" }')
        if self.match and not self.regex:
            raise ValueError('has match, which only a pattern can use, like { regex = "…", match = "first" }')
        if self.depends_on and not self.python:
            raise ValueError("has depends_on, which only a Python extractor can use")
        return self


Extract = Annotated[ExtractSection, _table_with("kind")]


def _checked_range(ends: object) -> object:
    if not isinstance(ends, list) or len(ends) != 2 or not all(type(end) in (int, float) for end in ends):
        raise ValueError("must be two numbers, the lowest score and the highest, like [1, 10] or [0, inf]")
    if not ends[0] < ends[1]:
        raise ValueError(
            "must go from a lower number to a higher one. If lower is better, set higher_is_better = false"
        )
    if any(1e100 < abs(end) < math.inf for end in ends):
        raise ValueError("has an end beyond 1e100. For no limit, write inf")
    return ends


ScoreRange = Annotated[list[Annotated[float, Field(allow_inf_nan=True)]] | None, BeforeValidator(_checked_range)]


class ScaleKeys(Section):
    """The keys with which a grader or a metric states its scale."""

    range: ScoreRange = None
    higher_is_better: bool = True

    def scale(self, default: Scale) -> Scale:
        low, high = (end if end is not None and math.isfinite(end) else None for end in self.range or default.range)
        return Scale((low, high), self.higher_is_better)


class GraderTraits(NamedTuple):
    """What the code that loads tasks and models must know of a kind of grader, which it does not import."""

    list_is_one_target: bool = False
    """A target that is a list is one value, and never several acceptable targets."""
    takes_numbers: bool = False
    """A list of numbers is several acceptable targets, as a list of texts is."""
    reads_intervals: bool = False
    """A target such as [0, 1] may be an interval, so it gets no warning that it looks like a list."""
    grades_tool_calls: bool = False
    """A null target means that no tool should be called."""
    calls_model: bool = False
    """It calls the model that its `model` key names, always with a timeout."""


_TRAITS = {
    "json": GraderTraits(list_is_one_target=True),
    "tool_call": GraderTraits(list_is_one_target=True, grades_tool_calls=True),
    "numeric": GraderTraits(takes_numbers=True),
    "math": GraderTraits(reads_intervals=True),
    "judge": GraderTraits(calls_model=True),
}
"""The kinds that differ from the defaults. Targets are hashed, so a change to how a kind reads them moves its keys."""


class GraderSection(ScaleKeys):
    """The keys that every grader takes. The others belong to its kind, which checks them."""

    model_config = ConfigDict(extra="allow")
    short_form = str

    kind: Text
    name: Text | None = None
    extract: Extract | None = None
    threshold: float | None = None
    timeout: Seconds = 60
    required: bool = True
    """If false, its score is reported but does not affect whether a trial passes."""

    @property
    def traits(self) -> GraderTraits:
        return _TRAITS.get(self.kind, GraderTraits())


NamedGrader = Annotated[GraderSection, _table_with("kind")]


class MetricSection(FunctionSection, ScaleKeys):
    """One entry of `metrics`. Its `function` may also be the name of a built-in metric."""

    name: Text | None = None
    timeout: Seconds = 600
    resamples: Annotated[int, Field(ge=50, le=100_000)] | None = None

    @property
    def bootstrap_samples(self) -> int:
        """The default allows a tenth of a second for each. It follows from the sweep alone, and so is reproducible."""
        return self.resamples or int(min(400, max(50, 10 * self.timeout)))
