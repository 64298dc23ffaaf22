"""The keys of a benchmark's `stop_when`. docs/stopping.md says what each key means."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from owed_runner.sweep.section import Section, Text

PREVIOUS = "previous"
"""As `differs_from`, it stands for each checkpoint's predecessor in its family."""


class StopSection(Section):
    """The question that a benchmark must answer. It is in no key."""

    margin: Annotated[float, Field(gt=0)] | None = None
    differs_from: Text | None = None
    seed: int = 0

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if self.margin is None and self.differs_from is None:
            raise ValueError('needs a margin or differs_from, like { margin = 0.02 } or { differs_from = "base" }')
        return self
