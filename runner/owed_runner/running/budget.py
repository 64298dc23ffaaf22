"""Counting what each model uses, and holding an attempt to its budget."""

import math
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from owed_runner.models.model import Model
from owed_runner.models.outcome import Outcome, Waste
from owed_runner.models.request import Call
from owed_runner.records import usage
from owed_runner.records.record import Status
from owed_runner.records.usage import Usage
from owed_runner.sweep.model_section import Prices

State: TypeAlias = Literal["loading", "serving", "idle"]
_CALLS_BEFORE_THE_PRICE_IS_KNOWN = 4


@dataclass
class Budget:
    """What the attempt has used, and whether it may buy more under `--max-cost` and `--max-gpu-hours`."""

    used: dict[str, Usage]
    """By engine or endpoint."""
    max_cost: float | None = None
    max_gpu_hours: float | None = None
    in_flight: Counter[str] = field(default_factory=Counter)
    _cost_in_flight: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The part of each model's `token_cost` that is for calls which are still in flight."""

    def count_in_flight(self, model: Model, tokens: int) -> None:
        """Add tokens that have been generated for a call that has not ended."""
        cost = _cost_of_tokens(prices, 0, tokens) if (prices := model.section.prices) else 0.0
        self.used[model.server].completion_tokens += tokens
        self.used[model.server].token_cost += cost
        self._cost_in_flight[model.server] += cost

    def count_left_flight(self, model: Model, tokens: int) -> None:
        """Note that a call for which `count_in_flight` was given this many tokens is in flight no more."""
        if prices := model.section.prices:
            self._cost_in_flight[model.server] -= _cost_of_tokens(prices, 0, tokens)

    def count(self, model: Model, call: Call, outcome: Outcome) -> None:
        """Add a call that has ended to its model's usage, without the tokens that were bought or counted earlier."""
        if outcome.status is Status.INFRA_ERROR:
            return
        used, reply, prices = self.used[model.server], outcome.payload.reply, model.section.prices
        prompt, completion = (reply.prompt_tokens, reply.completion_tokens) if reply else (0, 0)
        has_counts = prompt + completion > 0
        if kept := outcome.kept_tokens:  # Kept tokens are read as prompt, unless nothing was left to buy.
            prompt = prompt + kept if completion > kept else 0
        completion = max(0, completion - kept - outcome.reported_tokens)
        used.calls += 1
        used.prompt_tokens += prompt
        used.completion_tokens += completion
        if prices is None:
            used.unpriced_calls += model.costs_money
            return
        if reply and not has_counts:  # The server gave no counts, and the budget must still hold.
            prompt, completion = call.request.prompt_tokens(), reply.estimated_tokens()
        used.token_cost += _cost_of_tokens(prices, prompt, completion)

    def count_waste(self, model: Model, waste: Waste) -> None:
        """Add what was used by requests that gave no answer."""
        used = self.used[model.server]
        used.failed_requests += waste.failed_requests
        used.prompt_tokens += waste.prompt_tokens
        used.completion_tokens += waste.completion_tokens
        if prices := model.section.prices:
            prompt = waste.prompt_tokens + waste.estimated_prompt_tokens
            used.token_cost += _cost_of_tokens(prices, prompt, waste.completion_tokens)

    def why_exhausted(self) -> str | None:
        """Which limit has been reached, in words, or None."""
        if self.max_cost is None and self.max_gpu_hours is None:
            return None
        used = usage.total(self.used.values())
        if self.max_cost is not None and used.cost >= self.max_cost:
            return f"it has cost {used.cost:.4g}, and --max-cost is {self.max_cost:g}"
        if self.max_gpu_hours is not None and used.gpu_hours and used.gpu_hours >= self.max_gpu_hours:
            return f"it has used {used.gpu_hours:.4g} GPU-hours, and --max-gpu-hours is {self.max_gpu_hours:g}"
        return None

    def affordable(self, model: Model, wanted: int) -> int:
        """How many more calls may go out, if those in flight cost what earlier ones did."""
        prices = model.section.prices
        if self.max_cost is None or prices is None or not (prices.prompt or prices.completion):
            return wanted
        committed = sum(
            each.cost + max(0.0, self.in_flight[name] * self._cost_of_a_call(name) - self._cost_in_flight[name])
            for name, each in self.used.items()
        )
        if committed >= self.max_cost:
            return 0
        if not (cost_of_a_call := self._cost_of_a_call(model.server)):
            return min(wanted, _CALLS_BEFORE_THE_PRICE_IS_KNOWN - self.in_flight[model.server])
        return min(wanted, math.ceil((self.max_cost - committed) / cost_of_a_call))

    def _cost_of_a_call(self, server: str) -> float:
        used = self.used[server]
        return max(0.0, used.token_cost - self._cost_in_flight[server]) / used.calls if used.calls else 0.0


def _cost_of_tokens(prices: Prices, prompt: int, completion: int) -> float:
    return (prompt * prices.prompt + completion * prices.completion) / 1e6


class ReplicaClock:
    """Divides one replica's time, from when it gets its GPUs, between loading, serving and being idle."""

    def __init__(self, model: Model, used: Usage) -> None:
        self._model, self._used, self._since = model, used, time.monotonic()

    def spent_on(self, state: State) -> float:
        """Count the time since this method was last called as spent in `state`, and return it in seconds."""
        now, used, prices = time.monotonic(), self._used, self._model.section.prices
        seconds, self._since = now - self._since, now
        hours = seconds * self._model.gpus / 3600
        used.gpu_cost += hours * prices.gpu_hour if prices else 0
        if state == "loading":
            used.loading_seconds += seconds
            used.gpu_loading_hours += hours
        elif state == "serving":
            used.serving_seconds += seconds
            used.gpu_serving_hours += hours
        else:
            used.gpu_idle_hours += hours
        return seconds
