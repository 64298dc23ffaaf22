"""The baselines file: versioned JSON, sorted, with one line a task, so that git shows which tasks moved."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import msgspec

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry, Description
from owed_runner.planning.plan import CellState
from owed_runner.results.compare.difference import ROUNDING
from owed_runner.results.compare.identity import Identity, identity_of, infrastructure_of
from owed_runner.results.compare.pairing import TaskResult, pair_tasks, task_results, values_of
from owed_runner.results.output import whole_file

VERSION = 1
Kind: TypeAlias = Literal["canary", "capability", "experimental"]


class Baseline(msgspec.Struct, frozen=True):
    model: str
    benchmark: str
    kind: Kind
    score: float
    """For the reader. The gate counts from `tasks`."""
    identity: Identity
    infrastructure: Description
    tasks: Annotated[list[TaskResult], msgspec.Meta(min_length=1)]
    """Those with a scored trial, by id."""

    @property
    def cell(self) -> tuple[str, str]:
        return self.model, self.benchmark


class Baselines(msgspec.Struct, frozen=True):
    version: int
    baselines: list[Baseline]
    archive: list[Baseline] = []
    """Those that were replaced. A cell's are oldest first."""

    def by_cell(self) -> dict[tuple[str, str], Baseline]:
        return {baseline.cell: baseline for baseline in self.baselines}

    def with_these(self, new: Sequence[Baseline]) -> "Baselines":
        current = self.by_cell()
        archive = [*self.archive, *(current[each.cell] for each in new if each.cell in current)]
        current |= {each.cell: each for each in new}
        return Baselines(
            VERSION, [current[cell] for cell in sorted(current)], sorted(archive, key=lambda old: old.cell)
        )


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


def baseline_of(state: CellState, attempts: Sequence[AttemptEntry], kind: Kind) -> Baseline:
    """Of a cell that has something scored."""
    cell, score = state.cell, int(state.passed.sum()) / int(state.scored.sum())
    tasks = sorted((task for task in task_results(state) if task.scored), key=lambda task: (task.id, task.row))
    produced_by = identity_of(cell), infrastructure_of(state, attempts)
    return Baseline(cell.model_name, cell.benchmark.name, kind, score, *produced_by, tasks)


def read_baselines(path: Path) -> Baselines:
    try:
        data = path.read_bytes().removeprefix(b"\xef\xbb\xbf")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. `owed baseline save RUN --baselines {path}` makes it.") from None
    except OSError as error:
        raise InputError(f"{path} can't be read ({error.strerror}). Check its path.") from None
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) > VERSION:
            raise InputError(
                f"{path} has version {version}, and this owed reads up to version {VERSION}. Upgrade owed."
            )
        baselines = msgspec.json.decode(data, type=Baselines)
        _check(baselines)
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        why = "it holds a merge conflict" if b"\n<<<<<<< " in b"\n" + data else error
        raise InputError(
            f"{path} is corrupt, or is not a baselines file ({why}). Restore it from git, or remove it and save anew."
        ) from None
    return baselines


def _check(baselines: Baselines) -> None:
    for (model, benchmark), times in Counter(each.cell for each in baselines.baselines).items():
        if times > 1:
            raise ValueError(f"it has {times} baselines for {model} × {benchmark}")
    for each in baselines.baselines:
        for task in each.tasks:
            counted = task.scored > 0 and 0 <= task.passed <= task.scored
            if not (counted and task.graders and task.graders.keys() == each.identity.checks.keys()):
                raise ValueError(f"task {task.id} of {each.model} × {each.benchmark} has impossible results")


def write_baselines(baselines: Baselines, path: Path) -> None:
    sections = [f'  "version": {VERSION}']
    for name, entries in (("baselines", baselines.baselines), ("archive", baselines.archive)):
        body = ",\n".join(map(_entry, entries))
        sections.append(f'  "{name}": [\n{body}\n  ]' if entries else f'  "{name}": []')
    with whole_file(path) as file:
        file.write(("{\n" + ",\n".join(sections) + "\n}\n").encode())


def _entry(baseline: Baseline) -> str:
    head = {name: getattr(baseline, name) for name in Baseline.__struct_fields__ if name != "tasks"}
    plain = {name: msgspec.to_builtins(value, order="deterministic") for name, value in head.items()}
    tasks = (json.dumps(msgspec.to_builtins(task, order="deterministic")) for task in baseline.tasks)
    text = (
        json.dumps(plain, indent=2).removesuffix("\n}") + ',\n  "tasks": [\n    ' + ",\n    ".join(tasks) + "\n  ]\n}"
    )
    return "    " + text.replace("\n", "\n    ")


FEWEST_SAMPLES, LEAST_GAIN = 10, 0.05
Action: TypeAlias = Literal["added", "replaced", "unchanged", "kept"]


@dataclass(frozen=True)
class BaselineChange:
    model: str
    benchmark: str
    kind: Kind
    action: Action
    score: float
    """The run's."""
    previous: float | None
    tasks: int
    reason: str | None
    """Why the old one was kept."""


@dataclass(frozen=True)
class BaselineUpdate:
    """What `owed baseline save --json` and `owed baseline promote --json` print."""

    run: str
    baselines: str
    cells: list[BaselineChange]


def saving(new: Baseline, old: Baseline | None, force: bool) -> BaselineChange:
    protected = old and old.kind != "experimental" and not force
    return _change(new, old, f"it is a {old.kind} baseline" if old and protected else None)


def promoting(new: Baseline, old: Baseline | None, force: bool) -> BaselineChange:
    if old and old.kind == "canary":
        return _change(new, old, "a canary is never promoted: only `owed baseline save --force` replaces it")
    return _change(new, old, _unearned(new, old) if old and old.kind == "capability" and not force else None)


def _unearned(new: Baseline, old: Baseline) -> str | None:
    """Over the tasks that both have, so that adding easy tasks is no gain."""
    pairing = pair_tasks(old.tasks, new.tasks)
    if (samples := sum(task.scored for task in pairing.b)) < FEWEST_SAMPLES:
        return f"it needs {FEWEST_SAMPLES} samples on the baseline's tasks, and has {samples}; --force overrides that"
    before, after = float(values_of(pairing.a).mean()), float(values_of(pairing.b).mean())
    if after <= before or after < before * (1 + LEAST_GAIN) - ROUNDING:
        return f"{before:.1%} → {after:.1%} is not a gain of {LEAST_GAIN:.0%}; --force overrides that"
    return None


def _change(new: Baseline, old: Baseline | None, objection: str | None) -> BaselineChange:
    action: Action = "added" if old is None else "unchanged" if new == old else "kept" if objection else "replaced"
    reason, previous = objection if action == "kept" else None, old.score if old else None
    return BaselineChange(new.model, new.benchmark, new.kind, action, new.score, previous, len(new.tasks), reason)
