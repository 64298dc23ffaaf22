"""What a run's attempts used in calls, tokens, GPU time and money, and what resuming saved."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.planning.plan import CellState
from owed_runner.records import usage
from owed_runner.records.keys import Positions
from owed_runner.records.usage import Usage


@dataclass(frozen=True)
class GpuShare:
    """How the GPU time divides. The three shares add up to 1."""

    loading: float
    serving: float
    idle: float


@dataclass(frozen=True)
class Spending:
    """What one attempt, or several together, used."""

    calls: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    gpu_hours: float = 0.0
    gpu_share: GpuShare | None = None
    money: float | None = 0.0
    """None if a model that costs money had no prices."""
    failed_requests: int = 0
    """The requests that gave no answer, whether or not they were retried. Their tokens are counted above."""


def spending_of(usages: Iterable[Usage]) -> Spending:
    used = usage.total(usages)
    hours = (used.gpu_loading_hours, used.gpu_serving_hours, used.gpu_idle_hours)
    share = GpuShare(*(each / used.gpu_hours for each in hours)) if used.gpu_hours else None
    money = None if used.unpriced_calls else float(used.cost)
    tokens = used.prompt_tokens, used.completion_tokens
    return Spending(used.calls, *tokens, float(used.gpu_hours), share, money, used.failed_requests)


@dataclass(frozen=True)
class Savings:
    """What an attempt did not have to buy, because earlier attempts had stored it."""

    answers: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    gpu_hours: float | None = 0.0
    """This and `money` are estimated from what the same model's calls cost. They are None if no such cost is on record.
    """
    money: float | None = 0.0


def savings_of(entry: AttemptEntry | None, attempts: Sequence[AttemptEntry], states: Sequence[CellState]) -> Savings:
    """What the attempt `entry` saved by resuming. Only answers that the sweep still uses are counted."""
    if entry is None:
        return Savings()
    selected, index = {(cell.key, cell.benchmark) for cell in entry.cells}, states[0].index
    found: dict[str, list[Positions]] = {}
    continued: dict[str, list[Positions]] = {}
    for each in (state.limited(entry.limit) for state in states):
        if (model := each.cell.solver.model) and (each.cell.key.hex(), each.cell.benchmark.name) in selected:
            earlier = (each.replied | each.failed_for_good) & (index.attempt[each.answers] < entry.number)
            # A reply that was cut from another was never bought, and the other may be counted here already.
            earlier &= ~index.was_shortened(each.answers)
            found.setdefault(model.server, []).append(each.answers[earlier])
            own = each.answers[(index.attempt[each.answers] == entry.number) & ~index.was_shortened(each.answers)]
            continued.setdefault(model.server, []).append(own[index.kept_tokens[own] > 0])
    models = {model.server: model for each in states if (model := each.cell.solver.model)}
    answers, prompt, completion, hours, money = 0, 0, 0, 0.0, 0.0
    for server, parts in found.items():
        reused = np.flatnonzero(np.bincount(np.concatenate(parts)))  # Each once, though cells may share it.
        starts = int(index.kept_tokens[np.unique(np.concatenate(continued[server]))].sum())
        reused_tokens = int(index.prompt_tokens[reused].sum()), int(index.completion_tokens[reused].sum()) + starts
        used = usage.total(each.usage[server] for each in attempts if server in each.usage)
        tokens = used.prompt_tokens + used.completion_tokens
        share = sum(reused_tokens) / tokens if tokens and sum(reused_tokens) else len(reused) / max(used.calls, 1)
        unknown = len(reused) and models[server].costs_money and not used.calls
        answers, prompt, completion = answers + len(reused), prompt + reused_tokens[0], completion + reused_tokens[1]
        hours += np.nan if unknown and models[server].gpus else share * used.gpu_hours
        money += np.nan if unknown or (len(reused) and used.unpriced_calls) else share * used.cost
    return Savings(answers, prompt, completion, *(None if np.isnan(each) else each for each in (hours, money)))
