"""`owed validate`: one attempt at a validation."""

import contextlib
import dataclasses
import time
from collections.abc import Collection, Iterator, Sequence

import msgspec

from owed_loaders.errors import InputError, StoreError
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.checkpoint import Checkpoint
from owed_runner.checkpoint.run import VALIDATION
from owed_runner.lifecycle.attempt import OpenExecutor, Watch, run_attempt
from owed_runner.lifecycle.errors import Interrupted
from owed_runner.lifecycle.opening import Target, open_sweep
from owed_runner.lifecycle.recording import RESULTS, SUMMARY, as_json_file, put_file
from owed_runner.lifecycle.seams import Reporter
from owed_runner.lifecycle.sweep_plans import SweepPlans
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, look_up
from owed_runner.plugins.isolation import Processes
from owed_runner.running.stop import Stop
from owed_runner.validation.cells import EMPTY, GOLD, SETUP, load_validation
from owed_runner.validation.report import Validation, validation_of
from owed_runner.validation.verdicts import TaskResult


class ValidationInterrupted(Interrupted):
    """Ctrl-C or SIGTERM. `validation` holds the verdicts so far."""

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
    """Run the checks that are owed: both SETUP and GOLD, or `only` one of them."""
    if concurrency < 1:
        raise InputError("--concurrency must be 1 or more.")
    stop = Stop()
    options = dataclasses.replace(options, reinfer=True)  # Checks cost nothing, so no changed recipe is refused.
    return run_attempt(_opened(target, only, options, concurrency, stop), open_executor, stop, watch)


@contextlib.contextmanager
def _opened(
    target: Target, only: str | None, options: Options, concurrency: int, stop: Stop
) -> Iterator[tuple[SweepPlans, "ValidationReporter"]]:
    with open_sweep(target, VALIDATION) as (sweep, run), Processes(lambda: bool(stop.signal)) as processes:
        checks: Collection[str] = [only] if only else [SETUP, GOLD]
        if target.resume and not only:  # A resumed validation runs the same checks as its last attempt.
            checks = {GOLD if name == EMPTY else name for name, _ in run.attempts.entries[0].sweep_cells}
        plans = SweepPlans(load_validation(sweep, checks, concurrency), run, lambda: options, processes)
        yield plans, ValidationReporter(plans, with_gold=GOLD in checks)


class ValidationReporter(Reporter[Validation]):
    """Writes results.jsonl and summary.json, also while the attempt goes on."""

    def __init__(self, plans: SweepPlans, with_gold: bool) -> None:
        self._plans, self._run, self._with_gold = plans, plans.run, with_gold
        self._next_save = time.monotonic() + 1.0
        self._own_checkpoint = Checkpoint(plans.run.store)
        """For saving progress, since the attempt is using the run's checkpoint in another thread."""

    def before_plan(self, entry: AttemptEntry) -> None:
        self._save(self._plans.planned.states, self._run.checkpoint, entry)

    def save_progress(self, entry: AttemptEntry) -> None:
        """Save the verdicts so far. That reads every record, so it may take at most a tenth of the running time."""
        if (started := time.monotonic()) > self._next_save:
            with contextlib.suppress(StoreError):
                if (checkpoint := self._own_checkpoint).refresh():
                    self._save(look_up(self._plans.resolved.cells, checkpoint.index), checkpoint, entry)
            self._next_save = time.monotonic() + max(1.0, 10 * (time.monotonic() - started))

    def sum_up(self, entry: AttemptEntry, owns_run: bool) -> Validation:
        checkpoint = self._run.checkpoint
        states = look_up(self._plans.resolved.cells, checkpoint.index)
        if owns_run:
            self._save(states, checkpoint, entry)
        selected = {work.cell for work in self._plans.planned.work.cells}
        return self._read([each.limited(entry.limit) for each in states if each.cell in selected], checkpoint, entry)[0]

    def interruption(self, signal: int, result: Validation | None) -> Interrupted:
        return ValidationInterrupted(signal, result) if result else Interrupted(signal, None)

    def _save(self, states: Sequence[CellState], checkpoint: Checkpoint, entry: AttemptEntry) -> None:
        validation, results = self._read(states, checkpoint, entry)
        put_file(self._run.store, RESULTS, msgspec.json.Encoder().encode_lines(results))
        put_file(self._run.store, SUMMARY, as_json_file(validation))

    def _read(
        self, states: Sequence[CellState], checkpoint: Checkpoint, entry: AttemptEntry
    ) -> tuple[Validation, list[TaskResult]]:
        names = dict.fromkeys(each.cell.benchmark.name for each in states)
        benchmarks = [self._plans.resolved.benchmarks[name] for name in names]
        return validation_of(states, benchmarks, checkpoint, entry.number, self._with_gold)
