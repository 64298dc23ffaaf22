"""The keys of a benchmark's extractors, graders and metrics. docs/grading.md says what each key means."""

from typing import Annotated, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from owed_runner.sweep.section import FunctionSection, Seconds, Section, Text


def _table_with(key: str) -> BeforeValidator:
    """Lets a bare string stand for a table that holds it under `key`."""
    return BeforeValidator(lambda value: {key: value} if isinstance(value, str) else value)


class ExtractSection(Section):
    """An extractor: `"name"`, `{ regex = "…" }` or `{ python = "file.py:function" }`."""

    kind: Text | None = None
    regex: Text | None = None
    python: Text | None = None
    depends_on: list[Text] = []

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if [self.kind, self.regex, self.python].count(None) != 2:
            raise ValueError('must be a name, { regex = "…" } or { python = "file.py:function" }')
        if self.depends_on and not self.python:
            raise ValueError("has depends_on, which only a Python extractor can use")
        return self


Extract = Annotated[ExtractSection, _table_with("kind")]


class GraderSection(Section):
    """The keys that every grader takes. The others belong to its kind, which checks them."""

    model_config = ConfigDict(extra="allow")

    kind: Text
    name: Text | None = None
    extract: Extract | None = None
    threshold: Annotated[float, Field(gt=0, le=1)] = 1.0
    timeout: Seconds = 60
    required: bool = True
    """If false, its score is reported but does not affect whether a trial passes."""


NamedGrader = Annotated[GraderSection, _table_with("kind")]


class MetricSection(FunctionSection):
    """One entry of `metrics`."""

    name: Text | None = None
    timeout: Seconds = 600
