"""One attempt at a validation."""

import contextlib
import dataclasses
import os
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from owed_loaders.errors import InputError, StoreError
from owed_loaders.store import is_url, open_store
from owed_runner.checkpoint import bundle
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import VALIDATION, Run
from owed_runner.lifecycle.attempt import OpenExecutor, Watch, attempt_on
from owed_runner.lifecycle.errors import Interrupted
from owed_runner.lifecycle.opening import Target
from owed_runner.lifecycle.recording import RESULTS, SUMMARY, Recording
from owed_runner.lifecycle.run_log import RunLog
from owed_runner.lifecycle.sweep_plans import Planned
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, look_up
from owed_runner.results.summary import CellSummary
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop
from owed_runner.sweep.file import Sweep, read_sweep
from owed_runner.validation.cells import EMPTY, GOLD, SETUP, load_validation
from owed_runner.validation.report import Validation, validation_of
from owed_runner.validation.verdicts import TaskResult

CONCURRENCY = 16


class ValidationInterrupted(Interrupted):
    def __init__(self, signal: int, validation: Validation) -> None:
        super().__init__(signal, None)
        self.validation = validation


def validate(
    target: Target,
    only: str | None,
    options: Options,
    concurrency: int,
    open_executor: OpenExecutor,
    watch: Watch | None,
) -> Validation:
    """`only` is SETUP or GOLD. Checks cost nothing, so no changed recipe is refused."""
    if concurrency < 1:
        raise InputError("--concurrency must be 1 or more.")
    recordings: list[_Recording] = []

    def record(resolved: ResolvedSweep, run: Run, planned: Planned, options: Options, journal: RunLog) -> Recording:
        recordings.append(_Recording(resolved, run, planned, options, journal))
        return recordings[-1]

    opening, options = _opened(target, only, concurrency), dataclasses.replace(options, reinfer=True)
    try:
        attempt_on(opening, options, open_executor, watch, Stop(), record)
    except Interrupted as interrupt:
        if not recordings:
            raise
        raise ValidationInterrupted(interrupt.signal, recordings[0].selected()) from None
    return recordings[0].selected()


@contextlib.contextmanager
def _opened(target: Target, only: str | None, concurrency: int) -> Iterator[tuple[ResolvedSweep, Run]]:
    checks: Collection[str] = [only] if only else [SETUP, GOLD]
    if not target.resume:
        if is_url(target.name):
            raise InputError(f"{target.name} is not a sweep file. To go on with a validation, use --resume.")
        sweep = read_sweep(Path(target.name), target.settings)
        run = _run_of(sweep, target)
        yield load_validation(sweep, checks, concurrency), run
        return
    if os.path.isfile(target.name) or target.output_dir:
        raise InputError("--resume takes a validation's folder or URL, and no --output-dir. For a sweep file, drop it.")
    run = Run(open_store(target.name), VALIDATION)
    if not run.attempts.entries:
        raise InputError(f"{run.location} is no validation run. `owed validate SWEEP` makes one.")
    last = run.attempts.entries[0]
    checks = checks if only else {GOLD if name == EMPTY else name for name, _ in last.sweep_cells}
    with tempfile.TemporaryDirectory(prefix="owed-bundle-") as scratch:
        path = bundle.unpack(run.store, last.bundle, Path(scratch))
        yield (
            load_validation(read_sweep(path, target.settings, f"the bundle of {run.location}"), checks, concurrency),
            run,
        )


def _run_of(sweep: Sweep, target: Target) -> Run:
    try:
        return Run(open_store(target.output_dir or sweep.run_location(f"{sweep.name}-validate")), VALIDATION)
    except StoreError as error:
        raise InputError(f"{'--output-dir' if target.output_dir else f'{sweep.label}: store'}: {error}") from error


class _Recording(Recording):
    """It writes results.jsonl and its own summary, also while the attempt goes on."""

    _due = 0.0
    _watched: Checkpoint | None = None

    def tend(self, progress: Progress) -> None:
        super().tend(progress)
        if (started := time.monotonic()) > self._due and progress.graded:
            # The attempt is using the run's own checkpoint, in another thread.
            self._watched = self._watched or Checkpoint(self._run.store)
            with contextlib.suppress(StoreError):
                if self._watched.refresh():
                    self._save(look_up(self._resolved.cells, self._watched.index), self._watched)
            self._due = time.monotonic() + max(1.0, 10 * (time.monotonic() - started))

    def selected(self) -> Validation:
        cells = [work.cell for work in self._planned.work.cells]
        states = [each.first(self._limit) for each in look_up(cells, self._run.checkpoint.index)]
        return self._document(states, self._run.checkpoint)[0]

    def _write_summary(self, states: Sequence[CellState], cells: Sequence[CellSummary]) -> None:
        self._save(states, self._run.checkpoint)

    def _save(self, states: Sequence[CellState], checkpoint: Checkpoint) -> None:
        document, results = self._document(states, checkpoint)
        self._put(RESULTS, msgspec.json.Encoder().encode_lines(results))
        self._put(SUMMARY, msgspec.json.format(msgspec.json.encode(document)) + b"\n")

    def _document(self, states: Sequence[CellState], checkpoint: Checkpoint) -> tuple[Validation, list[TaskResult]]:
        names = dict.fromkeys(each.cell.benchmark.name for each in states)
        benchmarks = [self._resolved.benchmarks[name] for name in names]
        return validation_of(states, benchmarks, checkpoint, self.entry.number, GOLD in self._resolved.models)
