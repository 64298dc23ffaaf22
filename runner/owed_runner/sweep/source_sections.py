"""The keys that say how to read a source, and which of its rows to take. See docs/sources.md and docs/tasks.md."""

from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, JsonValue, model_validator

from owed_loaders.spec import names_several, subset_fault
from owed_runner.sweep.section import Count, Section, Text


def _checked_subset(subset: object) -> object:
    if fault := subset_fault(subset):
        raise ValueError(fault)
    return subset


class SourceOptions(Section):
    """The keys that say how to read a source. A benchmark and its `fewshot` both take them."""

    format: Text | None = None
    delimiter: Text | None = None
    encoding: Text | None = None
    header_row: Count | None = None
    subset: Annotated[str | list[str], BeforeValidator(_checked_subset)] | None = None
    split: Text | None = None
    revision: Text | None = None
    goes_by_subset: bool = Field(default=False, alias="by_subset")
    """Whether the rows name their subsets, and groups, ids and examples go by them. A list or "*" sets it.

    A bundle drops this class's keys by their field names, and needs this one. So it is written under another name.
    """

    @model_validator(mode="before")
    @classmethod
    def _marks_several_subsets(cls, table: object) -> object:
        """Set `by_subset` on a benchmark of several subsets, and on its `fewshot` if that reads the same ones."""
        if not isinstance(table, dict) or "fewshot" not in cls.model_fields or not names_several(table.get("subset")):
            return table
        if table.get("by_subset") is False:
            raise ValueError("has several subsets, so by_subset can't be false. Remove it")
        marked, fewshot = table | {"by_subset": True}, table.get("fewshot")
        if isinstance(fewshot, dict) and all(
            fewshot.get(key) in (None, table.get(key)) for key in ("source", "subset")
        ):
            marked["fewshot"] = {"by_subset": True} | fewshot
        return marked


class SampleSection(Section):
    """`sample`: a count like `100`, a fraction like `0.1`, or a table with `n` or `fraction` and a `seed`."""

    short_form = float

    n: Count | None = None
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int = 0

    @model_validator(mode="before")
    @classmethod
    def _takes_a_bare_number(cls, value: object) -> object:
        return {"fraction" if isinstance(value, float) else "n": value} if isinstance(value, int | float) else value

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        if (self.n is None) == (self.fraction is None):
            raise ValueError("needs either n or fraction, like { n = 100, seed = 1 }")
        return self


def _checked_where(where: JsonValue) -> JsonValue:
    if isinstance(where, dict):
        values = [each for value in where.values() for each in (value if isinstance(value, list) else [value])]
        if not any(isinstance(each, dict | list) for each in values):
            return where
    elif isinstance(where, str):
        return where
    raise ValueError('must be like { subject = "algebra", level = [4, 5] }, or an expression like "level | int > 3"')


Filter = Annotated[JsonValue, AfterValidator(_checked_where)]
