"""What was really used, as the summary gives it."""

from collections.abc import Iterable
from dataclasses import dataclass

from owed_runner.records import usage
from owed_runner.records.usage import Usage


@dataclass(frozen=True)
class GpuShare:
    loading: float
    serving: float
    idle: float


@dataclass(frozen=True)
class Spending:
    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    gpu_hours: float = 0.0
    gpu_share: GpuShare | None = None
    money: float | None = 0.0
    """None if a model that costs money had no prices."""


def spending_of(usages: Iterable[Usage]) -> Spending:
    used = usage.total(usages)
    hours = (used.gpu_loading_hours, used.gpu_serving_hours, used.gpu_idle_hours)
    share = GpuShare(*(each / used.gpu_hours for each in hours)) if used.gpu_hours else None
    money = None if used.unpriced_calls else float(used.cost)
    return Spending(used.calls, used.prompt_tokens, used.completion_tokens, float(used.gpu_hours), share, money)
