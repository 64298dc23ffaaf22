"""`owed baseline save` and `owed baseline promote`: store a run's results in a baselines file."""

import contextlib
import fcntl
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from owed_loaders.errors import InputError, listing, suggest
from owed_runner.commands.reading import open_results
from owed_runner.gate.baselines import (
    VERSION,
    BaselineChange,
    Baselines,
    BaselineUpdate,
    Kind,
    candidate_of,
    decide_promotion,
    decide_save,
    read_baselines,
    write_baselines,
)
from owed_runner.gate.cells import too_much_owed
from owed_runner.gate.result import Rules
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState
from owed_runner.plugins.isolation import Processes
from owed_runner.results.measures.base import CellData
from owed_runner.results.output import writing
from owed_runner.results.summarising import bias_warning

log = logging.getLogger("owed")


@dataclass(frozen=True)
class Update:
    """A request to save or promote baselines. It is checked when it is made."""

    path: Path
    promote: bool
    force: bool
    max_owed: float
    kind: Kind | None = None
    """By default a cell keeps the kind of its old baseline, and a new one is `capability`."""

    def __post_init__(self) -> None:
        if self.kind is not None and self.kind not in get_args(Kind):
            raise InputError(f"--kind {self.kind} is not a kind of baseline. {suggest(self.kind, get_args(Kind))}")
        Rules(max_owed=self.max_owed)  # This raises if the value is out of range.


def update_baselines(target: Target, options: Options, update: Update) -> BaselineUpdate:
    """Save or promote the selected cells.

    Nothing is written if one is unfinished, or if a save would replace a protected one.
    """
    path, decide = update.path, decide_promotion if update.promote else decide_save
    with open_results(target) as results, Processes() as processes:
        states = results.current(options)
        if update.promote or path.exists():  # A bad file is reported ahead of an unfinished run.
            read_baselines(path)
        _check_finished(states, update.max_owed, path)
        for state in states:
            if bias := bias_warning(state):
                log.warning("%s: %s", state.cell.name, bias)
        with _locked(path):
            stored = read_baselines(path) if path.exists() else Baselines(VERSION, [])
            known, to_store, changes = stored.by_cell(), [], []
            for state in states:
                old = known.get((state.cell.model_name, state.cell.benchmark.name))
                kind = update.kind or (old.kind if old else "capability")
                new = candidate_of(
                    CellData(state, results.run.checkpoint, processes), results.run.attempts.entries, kind
                )
                changes.append(decide(new, old, update.force))
                to_store += [new.baseline] * (changes[-1].action in ("added", "replaced"))
            if not update.promote:
                _check_none_is_protected(changes, path)
            if to_store:
                write_baselines(stored.updated_with(to_store), path)
        return BaselineUpdate(results.run.location, str(path), changes)


def _check_finished(states: Sequence[CellState], max_owed: float, path: Path) -> None:
    whys = {each.cell.name: too_much_owed(int(each.scored.sum()), int(each.used.sum()), max_owed) for each in states}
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
def _locked(path: Path) -> Iterator[None]:
    """Lock the file's folder, so that commands that save different cells at once don't lose each other's changes."""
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
