"""Counts of the calls, tokens, time and money that were spent on a model."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Usage:
    """What one attempt used of one model."""

    calls: int = 0
    """Every call that got a reply or failed for good, a judge's included."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    launches: int = 0
    loading_seconds: float = 0.0
    """Summed over the replicas, as is `serving_seconds`."""
    serving_seconds: float = 0.0
    gpu_loading_hours: float = 0.0
    gpu_serving_hours: float = 0.0
    gpu_idle_hours: float = 0.0
    token_cost: float = 0.0
    gpu_cost: float = 0.0
    unpriced_calls: int = 0
    failed_requests: int = 0
    """Every request that gave no answer, whether or not it was retried. Their tokens are in the counts above."""

    @property
    def gpu_hours(self) -> float:
        return self.gpu_loading_hours + self.gpu_serving_hours + self.gpu_idle_hours

    @property
    def cost(self) -> float:
        return self.token_cost + self.gpu_cost


def total(usages: Iterable[Usage]) -> Usage:
    """Add up usages, field by field."""
    every = list(usages)
    return Usage(*(sum(getattr(each, field.name) for each in every) for field in dataclasses.fields(Usage)))
