"""The keys of the `[tune]` table. docs/tune.md says what each key means."""

import math
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import Field, model_validator

from owed_runner.sweep.section import Count, Seconds, Section, Text

Kind: TypeAlias = Literal["script", "skill", "guidance"]
"""What a tuning run writes and improves."""
_Share = Annotated[float, Field(gt=0, lt=1)]


class SplitSection(Section):
    """`split`: the shares of dev, validation and test tasks, as a table or as a list of three."""

    short_form = list[float]

    dev: _Share = 0.6
    validation: _Share = 0.2
    test: _Share = 0.2

    @model_validator(mode="before")
    @classmethod
    def _takes_a_list(cls, value: object) -> object:
        if isinstance(value, dict | cls):
            return value
        if not isinstance(value, list) or len(value) != len(cls.model_fields):
            raise ValueError("must be three shares, for dev, validation and test, like [0.6, 0.2, 0.2]")
        return dict(zip(cls.model_fields, value, strict=True))

    @model_validator(mode="after")
    def _adds_up_to_one(self) -> Self:
        if not math.isclose(self.dev + self.validation + self.test, 1, abs_tol=1e-6):
            raise ValueError("must add up to 1, like { dev = 0.6, validation = 0.2, test = 0.2 }")
        return self


class TuneSection(Section):
    """The `[tune]` table: what to tune, how each round works, and when to stop."""

    benchmark: Text
    description: Text
    kind: Kind
    proposer: Text
    model: Text | None = None

    split: SplitSection | None = None
    seed: int = 17
    executors: Count = 4
    sample: Count = 30
    abandon_after: Count = 5
    peek_every: Count = 3
    finalists: Count = 3

    max_peeks: Count = 10
    max_rounds: Count = 12
    target: Annotated[float, Field(gt=0, le=1)] | None = None
    patience: Count = 2
    max_calls: Count | None = None
    proposer_timeout: Seconds | None = None
