"""`owed baseline save` and `owed baseline promote`."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.commands.reading import reading
from owed_runner.gate import baselines
from owed_runner.gate.baselines import (
    VERSION,
    BaselineChange,
    Baselines,
    BaselineUpdate,
    Kind,
    baseline_of,
    read_baselines,
    write_baselines,
)
from owed_runner.gate.decision import too_much_owed
from owed_runner.gate.result import Rules
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState
from owed_runner.results.output import writing


@dataclass(frozen=True)
class Update:
    path: Path
    promote: bool
    force: bool
    max_owed: float
    kind: Kind | None = None
    """By default that of the baseline which is there, and capability for a new one."""

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in get_args(Kind):
            raise InputError(f"--kind {self.kind} is not a kind of baseline. {suggest(self.kind, get_args(Kind))}")
        Rules(max_owed=self.max_owed)


def update_baselines(target: Target, options: Options, update: Update) -> BaselineUpdate:
    path, decide = update.path, baselines.promoting if update.promote else baselines.saving
    with reading(target) as found:
        states = found.selected(options)
        if update.promote or path.exists():  # A bad file is reported ahead of an unfinished run.
            read_baselines(path)
        _check_finished(states, update.max_owed, path)
        with _alone(path):
            stored = read_baselines(path) if path.exists() else Baselines(VERSION, [])
            known, taken, changes = stored.by_cell(), [], []
            for state in states:
                old = known.get((state.cell.model_name, state.cell.benchmark.name))
                kind = update.kind or (old.kind if old else "capability")
                new = baseline_of(state, found.run.attempts.entries, kind)
                changes.append(decide(new, old, update.force))
                taken += [new] * (changes[-1].action in ("added", "replaced"))
            if not update.promote:
                _check_none_is_protected(changes, path)
            if taken:
                write_baselines(stored.with_these(taken), path)
        return BaselineUpdate(found.run.location, str(path), changes)


def _check_finished(states: Sequence[CellState], max_owed: float, path: Path) -> None:
    whys = {each.cell.name: too_much_owed(int(each.scored.sum()), len(each), max_owed) for each in states}
    if unfinished := [f"{name} ({why})" for name, why in whys.items() if why]:
        raise Unfinished(
            f"{path} was not written, since these can't be baselines yet: {listing(unfinished, 5)}. "
            "Run the sweep, or choose other cells with --model and --benchmark."
        )


def _check_none_is_protected(changes: Sequence[BaselineChange], path: Path) -> None:
    if kept := [f"{each.model} × {each.benchmark} ({each.reason})" for each in changes if each.action == "kept"]:
        raise InputError(
            f"{path} was not written, since that would replace {listing(kept, 5)}. `owed baseline promote` takes a "
            "gain, --force replaces whatever is there, and --model and --benchmark choose other cells."
        )


@contextlib.contextmanager
def _alone(path: Path) -> Iterator[None]:
    """Two commands that save different cells at once must both be heard. The lock is on the file's folder."""
    with writing(path):
        folder = Path(os.path.realpath(path)).parent
        folder.mkdir(parents=True, exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # Some network file systems have no such locks.
            fcntl.flock(handle, fcntl.LOCK_EX)
        yield
    finally:
        os.close(handle)
