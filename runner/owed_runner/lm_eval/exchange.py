"""What the driver and the grading actors send to the worker about a document, and what they get back."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

Values: TypeAlias = dict[str, Any]
"""One document's value of each figure, such as `acc,none`, as values.py encodes it. Grades store these."""
SAME_AGGREGATION = "same_aggregation"
"""A key of `Values` that is no figure. It maps a metric to the one whose aggregation it shares."""
POOLED = "whole_benchmark"
"""The key that the worker adds to lm-eval's results, for the figures of the whole benchmark."""


class ToGrade(NamedTuple):
    """A document and the model's responses to it."""

    subtask: str
    row: bytes
    responses: Sequence[Sequence[str | float | tuple[float, bool | None]]]
    """For each of lm-eval's requests, one for each sample: a text, or the likelihood of a text or a continuation."""
    stops: Sequence[str]

    @property
    def may_be_greedy(self) -> bool:
        """Whether the server left it open if some continuation is the likeliest."""
        return any(isinstance(own[0], tuple) and own[0][1] is None for own in self.responses)


class Scored(NamedTuple):
    """A graded document."""

    values: Values
    same_aggregation: dict[str, str]
    filtered: dict[str, str]
    """What each filter made of the first generated text, if there is one."""
