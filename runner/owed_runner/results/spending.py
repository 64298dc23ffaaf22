"""What was really used, as the summary gives it."""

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


@dataclass(frozen=True)
class Savings:
    answers: int = 0
    prompt_tokens: int = 0
    completion_tokens: int = 0
    gpu_hours: float | None = 0.0
    """This and the next are estimates, from what the same model's calls cost. None where none is on record."""
    money: float | None = 0.0


def savings_of(entry: AttemptEntry | None, attempts: Sequence[AttemptEntry], states: Sequence[CellState]) -> Savings:
    """Of the answers that the sweep still wants."""
    if entry is None:
        return Savings()
    selected, index = {(cell.key, cell.benchmark) for cell in entry.cells}, states[0].index
    found: dict[str, list[Positions]] = {}
    for each in (whole.first(entry.limit) for whole in states):
        if (model := each.cell.solver.model) and (each.cell.key.hex(), each.cell.benchmark.name) in selected:
            earlier = (each.replied | each.failed_for_good) & (index.attempt[each.answers] < entry.number)
            found.setdefault(model.server, []).append(each.answers[earlier])
    models = {model.server: model for each in states if (model := each.cell.solver.model)}
    answers, prompt, completion, hours, money = 0, 0, 0, 0.0, 0.0
    for server, parts in found.items():
        kept = np.flatnonzero(np.bincount(np.concatenate(parts)))  # Each once, though cells may share it.
        own = int(index.prompt_tokens[kept].sum()), int(index.completion_tokens[kept].sum())
        used = usage.total(each.usage[server] for each in attempts if server in each.usage)
        tokens = used.prompt_tokens + used.completion_tokens
        share = sum(own) / tokens if tokens and sum(own) else len(kept) / max(used.calls, 1)
        unknown = len(kept) and models[server].costs_money and not used.calls
        answers, prompt, completion = answers + len(kept), prompt + own[0], completion + own[1]
        hours += np.nan if unknown and models[server].gpus else share * used.gpu_hours
        money += np.nan if unknown or (len(kept) and used.unpriced_calls) else share * used.cost
    return Savings(answers, prompt, completion, *(None if np.isnan(each) else each for each in (hours, money)))
