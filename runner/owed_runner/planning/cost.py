"""What a plan will cost, from what the run's earlier attempts used. With no such history it is unknown: None.

Only the tokens of log-likelihoods need no history, since nothing is generated for them.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.models.model import Model
from owed_runner.planning.plan import CellWork, Work
from owed_runner.records import usage
from owed_runner.records.usage import Usage
from owed_runner.sweep.schema import DOLLARS

_CURRENCY_SIGNS = {DOLLARS: "$", "EUR": "€", "GBP": "£"}


@dataclass(frozen=True)
class ModelCost:
    """What the calls to one engine or endpoint will cost."""

    requests: int | None
    """None if the number of calls depends on the replies, as with an agent."""
    prompt_tokens: int | None
    completion_tokens: int | None
    gpu_hours: float | None
    seconds: float | None
    money: float | None


@dataclass(frozen=True)
class Cost(ModelCost):
    """The whole plan's cost. `seconds` is that of the slowest model, so it holds if all get their GPUs at once."""

    models: dict[str, ModelCost]
    currency: str = DOLLARS

    def __str__(self) -> str:
        tokens = _sum([self.prompt_tokens, self.completion_tokens])
        parts = [
            "requests unknown" if self.requests is None else f"{self.requests:,} request{'s' * (self.requests != 1)}"
        ]
        parts.append("tokens unknown" if tokens is None else f"about {tokens:,.0f} tokens")
        if self.gpu_hours != 0:
            parts.append("GPU-hours unknown" if self.gpu_hours is None else f"{self.gpu_hours:.3g} GPU-hours")
        parts.append("time unknown" if self.seconds is None else duration(self.seconds))
        return ", ".join([*parts, money(self.money, self.currency)] if self.money else parts)


def money(value: float, currency: str) -> str:
    """A sum with its unit, as in $7.50, $0.105 or 1,200 CHF."""
    decimals = 0 if value >= 100 else 2 if value >= 1 or value <= 0 else 2 - math.floor(math.log10(value))
    number = re.sub(r"(\.\d\d+?)0+$", r"\1", f"{value:,.{decimals}f}")
    return f"{sign}{number}" if (sign := _CURRENCY_SIGNS.get(currency)) else f"{number} {currency}"


def duration(seconds: float) -> str:
    return (
        f"{seconds:.0f} s"
        if seconds < 120
        else f"{seconds / 60:.0f} min"
        if seconds < 7200
        else f"{seconds / 3600:.1f} h"
    )


def estimate(work: Work, servers: Mapping[str, Model], attempts: Sequence[AttemptEntry], currency: str) -> Cost:
    """The cost of the work, at the rates that the run's attempts have recorded."""
    cells: dict[str, list[CellWork]] = {name: [] for name in work.calls}
    for each in work.cells if cells else ():
        for name in cells.keys() & each.cell.solver.calls:
            cells[name].append(each)
    used = [(name, each) for attempt in attempts for name, each in attempt.usage.items() if each.calls]
    models = {name: _of_model(servers[name], calls, cells[name], used) for name, calls in work.calls.items()}
    requests, prompt, completion, gpu_hours, price = (
        _sum(getattr(cost, field) for cost in models.values())
        for field in ("requests", "prompt_tokens", "completion_tokens", "gpu_hours", "money")
    )
    times = [cost.seconds for cost in models.values()]
    seconds = None if None in times else max(filter(None, times), default=0.0)
    return Cost(_whole(requests), _whole(prompt), _whole(completion), gpu_hours, seconds, price, models, currency)


def _of_model(model: Model, calls: int, cells: Sequence[CellWork], earlier: Sequence[tuple[str, Usage]]) -> ModelCost:
    is_unknown, replicas = any(each.calls is None for each in cells), model.replicas_for(calls)
    calls += sum(each.calls - each.to_infer for each in cells if each.calls is not None)
    used = Usage() if is_unknown else _history(model, earlier)
    from_text = {each: tokens for each in cells if (tokens := _tokens_by_text(each)) is not None}
    other_calls, others = calls - sum(each.to_infer for each in from_text), [c for c in cells if c not in from_text]
    prompt, completion = (_tokens(field, other_calls, others, used) for field in ("prompt_tokens", "completion_tokens"))
    prompt = _sum([prompt, *from_text.values()])
    seconds = None
    if used.calls:
        loading = used.loading_seconds / used.launches if used.launches else 0.0
        share = calls / used.calls
        if completion and used.completion_tokens and any(map(_follows_earlier_replies, cells)):
            share = completion / used.completion_tokens  # Such calls are nothing like the earlier ones.
        seconds = loading + used.serving_seconds * share / replicas
    gpu_hours = 0.0 if not model.gpus else None if seconds is None else seconds * replicas * model.gpus / 3600
    spent = None if model.costs_money else 0.0
    if prices := model.section.prices:
        amounts = ((prices.prompt / 1e6, prompt), (prices.completion / 1e6, completion), (prices.gpu_hour, gpu_hours))
        spent = _sum(None if amount is None else price * amount for price, amount in amounts if price)
    return ModelCost(None if is_unknown else calls, _whole(prompt), _whole(completion), gpu_hours, seconds, spent)


def _tokens_by_text(work: CellWork) -> int | None:
    cell = work.cell
    return cell.solver.prompt_tokens(cell.benchmark.tasks, _owed_tasks(work))


def _owed_tasks(work: CellWork) -> Iterator[int]:
    """The task of each trial to buy. It is a generator, so that a solver which ignores it costs a plan nothing."""
    yield from (np.flatnonzero(work.buy) // work.cell.repeats).tolist()


def _history(model: Model, used: Sequence[tuple[str, Usage]]) -> Usage:
    """What the model has used so far. For a new checkpoint of a family, what the other members have."""
    own = [each for name, each in used if name == model.server]
    return usage.total(own or (each for name, each in used if name.startswith(f"{model.origin}/")))


def _tokens(field: str, calls: int, cells: Sequence[CellWork], used: Usage) -> float | None:
    """Benchmarks differ, so a cell's own stored answers are the best guide. The rest go by the model's average."""
    tokens = 0.0
    for work in cells:
        state = work.state
        if not work.to_infer:
            continue
        stored, left = getattr(state.index, field)[state.answers[state.replied]], work.to_infer
        if field == "prompt_tokens":
            tokens += work.kept_tokens  # A reply that is continued has its start read as part of its prompt.
        if field == "completion_tokens" and _follows_earlier_replies(work):
            new = _new_tokens(work, float(stored.mean()) if len(stored) else 0.0)
            tokens, calls, left = tokens + float(new.sum()), calls - len(new), left - len(new)
        elif not stored.any():
            stored = getattr(state.index, field)[state.sources[state.sources >= 0]]
        if stored.any():
            tokens += float(stored.mean()) * left
            calls -= left + (work.calls or work.to_infer) - work.to_infer
        elif field == "completion_tokens" and used.completion_tokens and work.calls == work.to_infer:
            within_limits = np.minimum(used.completion_tokens / used.calls, _limits(work)[work.buy])
            tokens, calls = tokens + float(within_limits.mean()) * left, calls - left
    if calls <= 0:
        return tokens
    return tokens + getattr(used, field) / used.calls * calls if getattr(used, field) else None


def _follows_earlier_replies(work: CellWork) -> bool:
    """Whether the cell may buy replies that were begun before, or that were bought under another limit."""
    return bool(work.kept_tokens) or any(each.drawn_tokens.any() for each in work.state.selections.values())


def _new_tokens(work: CellWork, usual: float) -> NDArray[np.float64]:
    """Estimate the new tokens of each reply that is continued, or that is bought again because its limit changed.

    A reply that had ended is assumed to have the same length again. Any other reaches the `usual` length of whole
    replies, or twice its earlier length if that is more. No estimate exceeds the token limit.
    """
    state, kept = work.state, work.starts.lengths
    earlier, has_ended = np.zeros(len(state)), np.zeros(len(state), np.bool_)
    for group, selection in state.selections.items():
        trials = group.trials[selected := group.trials < len(state)]
        earlier[trials], has_ended[trials] = selection.drawn_tokens[selected], ~selection.was_cut_off[selected]
    earlier, has_ended = np.where(kept > 0, kept, earlier), has_ended & (kept == 0)
    lengths = np.minimum(np.where(has_ended, earlier, np.maximum(usual, 2 * earlier)), _limits(work))
    new: NDArray[np.float64] = (lengths - kept)[work.buy & (earlier > 0)].astype(np.float64)
    return new


def _limits(work: CellWork) -> NDArray[np.float64]:
    """Each trial's token limit, which is infinite where none is known."""
    limits = np.full(len(work.state), np.inf)
    for group in work.cell.reply_groups:
        limits[group.trials[group.trials < len(limits)]] = group.limit
    return limits


def _sum(values: Iterable[float | None]) -> float | None:
    every = list(values)
    return None if None in every else float(sum(filter(None, every)))


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)
