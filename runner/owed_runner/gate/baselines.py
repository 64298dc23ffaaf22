"""Baselines: their file, and the rules for when one may replace another.

The file is versioned JSON, sorted and with one line for each task, so that a diff shows which tasks changed. Version 2
adds scores other than the pass rate, and graders on other scales, and version 3 samples that `stop_when` chose. A file
is written in the earliest version that can hold it, so that earlier releases read it if they can.
"""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

import msgspec

from owed_loaders.errors import InputError
from owed_runner.checkpoint.attempts import AttemptEntry, Description
from owed_runner.results.compare.identity import Identity, identity_of, infrastructure_of
from owed_runner.results.compare.pairing import TaskResult, pair_tasks
from owed_runner.results.measures.base import CellData, Measure, NoScore
from owed_runner.results.measures.headline import headline_of
from owed_runner.results.output import whole_file
from owed_runner.sweep.scale import ROUNDING, SHARE, Scale

VERSION = 3
FEWEST_SAMPLES, LEAST_GAIN = 10, 0.05
"""What promoting a capability baseline takes: scored trials on the shared tasks, and a gain relative to the old score.
"""
Kind: TypeAlias = Literal["canary", "capability", "experimental"]
Action: TypeAlias = Literal["added", "replaced", "unchanged", "kept"]


class Baseline(msgspec.Struct, frozen=True):
    """One cell's saved results, task by task, with what produced them."""

    model: str
    benchmark: str
    kind: Kind
    score: float
    """This is for people who read the file. The gate computes scores from `tasks`."""
    identity: Identity
    infrastructure: Description
    tasks: Annotated[list[TaskResult], msgspec.Meta(min_length=1)]
    """The tasks that have a scored trial, sorted by id."""
    score_name: str | None = None
    """The grader or metric that `score` is of. None for the pass rate."""
    scale: Scale = SHARE
    sampled: bool = False
    """Whether `stop_when` chose its tasks, so that a test against it must be sequential."""

    @property
    def cell(self) -> tuple[str, str]:
        return self.model, self.benchmark

    @property
    def version(self) -> int:
        """The earliest version of the file that can hold it."""
        is_plain = self.score_name is None and all(scale == SHARE for scale in self.identity.grader_scales.values())
        return 3 if self.sampled else 1 if is_plain else 2

    def holds(self, measure: Measure) -> bool:
        """Whether the baseline's tasks store the values that this measure needs."""
        return measure.fits(self.identity.grader_scales) and any(map(measure.has_value, self.tasks))


class Baselines(msgspec.Struct, frozen=True):
    """The contents of a baselines file."""

    version: int
    baselines: list[Baseline]
    archive: list[Baseline] = []
    """The baselines that were replaced. Those of one cell are oldest first."""

    def by_cell(self) -> dict[tuple[str, str], Baseline]:
        return {baseline.cell: baseline for baseline in self.baselines}

    def updated_with(self, new: Sequence[Baseline]) -> "Baselines":
        """A copy that has the new baselines, with those that they replace moved to the archive."""
        current = self.by_cell()
        archive = [*self.archive, *(current[each.cell] for each in new if each.cell in current)]
        current |= {each.cell: each for each in new}
        return Baselines(
            VERSION, [current[cell] for cell in sorted(current)], sorted(archive, key=lambda old: old.cell)
        )


class _Versioned(msgspec.Struct):
    version: Annotated[int, msgspec.Meta(ge=1)]


@dataclass(frozen=True)
class BaselineChange:
    """What saving or promoting did with one cell's baseline."""

    model: str
    benchmark: str
    kind: Kind
    action: Action
    score: float
    """The run's score. `previous` is the old baseline's, if that is of the same measure."""
    previous: float | None
    tasks: int
    reason: str | None
    """Why the old baseline was kept, if it was."""
    score_name: str | None = None
    scale: Scale = SHARE


@dataclass(frozen=True)
class BaselineUpdate:
    """What `owed baseline save --json` and `owed baseline promote --json` print."""

    run: str
    baselines: str
    cells: list[BaselineChange]


@dataclass(frozen=True)
class Candidate:
    """A cell's results as a baseline, with what it takes to compare them with an older one."""

    baseline: Baseline
    measure: Measure
    tasks: list[TaskResult]


def candidate_of(data: CellData, attempts: Sequence[AttemptEntry], kind: Kind) -> Candidate:
    """Make a baseline from a cell, which must have at least one scored trial."""
    cell, measure = data.state.cell, headline_of(data)
    try:
        if (score := measure.value(data)) is None:
            raise NoScore(f"no trial has a value of {measure.name}")
    except NoScore as error:
        raise InputError(f"{cell.name} has no score, so it can't be a baseline: {error}.") from None
    tasks = sorted((task for task in measure.task_results(data) if task.scored), key=lambda task: (task.id, task.row))
    stored = [msgspec.structs.replace(task, asked=None) for task in tasks]
    names, produced_by = (
        (cell.model_name, cell.benchmark.name),
        (identity_of(cell), infrastructure_of(data.state, attempts)),
    )
    baseline = Baseline(*names, kind, score, *produced_by, stored, measure.name, measure.scale, data.state.is_sampled)
    return Candidate(baseline, measure, tasks)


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
        _check_consistent(baselines)
    except (msgspec.DecodeError, ValueError, TypeError, RecursionError) as error:
        why = "it holds a merge conflict" if b"\n<<<<<<< " in b"\n" + data else error
        raise InputError(
            f"{path} is corrupt, or is not a baselines file ({why}). Restore it from git, or remove it and save anew."
        ) from None
    return baselines


def _check_consistent(baselines: Baselines) -> None:
    """Raise `ValueError` for contents that have the right types but are impossible, as after a bad merge."""
    for (model, benchmark), times in Counter(each.cell for each in baselines.baselines).items():
        if times > 1:
            raise ValueError(f"it has {times} baselines for {model} × {benchmark}")
    for each in (*baselines.baselines, *baselines.archive):
        if not all(scale.low < scale.high for scale in each.identity.grader_scales.values()):
            raise ValueError(f"a grader of {each.model} × {each.benchmark} has an impossible range")
    for each in baselines.baselines:
        for task in each.tasks:
            counted = task.scored > 0 and 0 <= task.passed <= task.scored
            if not (counted and task.graders and task.graders.keys() == each.identity.checks.keys()):
                raise ValueError(f"task {task.id} of {each.model} × {each.benchmark} has impossible results")


def write_baselines(baselines: Baselines, path: Path) -> None:
    version = max((each.version for each in (*baselines.baselines, *baselines.archive)), default=1)
    sections = [f'  "version": {version}']
    for name, entries in (("baselines", baselines.baselines), ("archive", baselines.archive)):
        body = ",\n".join(map(_entry_json, entries))
        sections.append(f'  "{name}": [\n{body}\n  ]' if entries else f'  "{name}": []')
    with whole_file(path) as file:
        file.write(("{\n" + ",\n".join(sections) + "\n}\n").encode())


def _entry_json(baseline: Baseline) -> str:
    """A baseline as indented JSON, except that each task takes a single line."""
    left_out = ["tasks", *["score_name", "scale"] * (not baseline.score_name), *["sampled"] * (not baseline.sampled)]
    head = {name: getattr(baseline, name) for name in Baseline.__struct_fields__ if name not in left_out}
    plain = {name: msgspec.to_builtins(value, order="deterministic") for name, value in head.items()}
    tasks = (json.dumps(msgspec.to_builtins(task, order="deterministic")) for task in baseline.tasks)
    text = (
        json.dumps(plain, indent=2).removesuffix("\n}") + ',\n  "tasks": [\n    ' + ",\n    ".join(tasks) + "\n  ]\n}"
    )
    return "    " + text.replace("\n", "\n    ")


def decide_save(new: Candidate, old: Baseline | None, force: bool) -> BaselineChange:
    """`owed baseline save` replaces an experimental baseline, and any other only with `force`."""
    protected = old and old.kind != "experimental" and not force
    return _change(new, old, f"it is a {old.kind} baseline" if old and protected else None)


def decide_promotion(new: Candidate, old: Baseline | None, force: bool) -> BaselineChange:
    """`owed baseline promote` never replaces a canary, and a capability baseline only for a gain or with `force`."""
    if old and old.kind == "canary":
        return _change(new, old, "a canary is never promoted: only `owed baseline save --force` replaces it")
    return _change(new, old, _promotion_objection(new, old) if old and old.kind == "capability" and not force else None)


def _promotion_objection(new: Candidate, old: Baseline) -> str | None:
    """Why `new` is not enough of a gain, if it isn't. Only shared tasks count, so that adding easy tasks is no gain."""
    pairing, scale = pair_tasks(old.tasks, new.tasks), new.measure.scale
    if (samples := sum(task.scored for task in pairing.b)) < FEWEST_SAMPLES:
        return f"it needs {FEWEST_SAMPLES} samples on the baseline's tasks, and has {samples}; --force overrides that"
    try:
        paired = new.measure.compare(pairing) if old.holds(new.measure) else None
    except NoScore as error:
        return f"{error}; --force overrides that"
    if paired is None:
        return f"it was saved without {new.measure.name} as it is now; --force overrides that"
    change = paired.difference
    if change.gain <= 0 or change.gain < LEAST_GAIN * abs(change.a) - ROUNDING * scale.unit(change.a):
        return (
            f"{scale.text(change.a)} → {scale.text(change.b)} is not a gain of {LEAST_GAIN:.0%}; --force overrides that"
        )
    return None


def _change(candidate: Candidate, old: Baseline | None, objection: str | None) -> BaselineChange:
    new = candidate.baseline
    action: Action = "added" if old is None else "unchanged" if new == old else "kept" if objection else "replaced"
    reason, measure = objection if action == "kept" else None, (new.score_name, new.scale)
    previous = old.score if old and (old.score_name, old.scale) == measure else None
    return BaselineChange(*new.cell, new.kind, action, new.score, previous, len(new.tasks), reason, *measure)
