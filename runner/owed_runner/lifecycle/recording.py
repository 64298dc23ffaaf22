"""All that an attempt writes besides its records: bundle, entry, config.toml, summary.json and log."""

import contextlib
import copy
import dataclasses
import logging
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
import numpy as np
from msgspec.structs import replace

from owed_loaders.errors import InputError, StoreError
from owed_runner.checkpoint import compaction
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS, with_retries
from owed_runner.checkpoint.run import Run, check_not_nested, mark_as_run
from owed_runner.lifecycle import run_log
from owed_runner.lifecycle.bundling import pins_of, save_bundle
from owed_runner.lifecycle.job_terms import own_version
from owed_runner.lifecycle.sweep_plans import Planned
from owed_runner.planning.cells import ResolvedSweep
from owed_runner.planning.options import Options
from owed_runner.planning.plan import CellState, look_up
from owed_runner.plugins.isolation import Processes
from owed_runner.results.summary import CellSummary, Summary, summarise_cell, summary_of
from owed_runner.running.progress import Progress

_CONFIG, SUMMARY, RESULTS = "config.toml", "summary.json", "results.jsonl"
_PATIENCE = 30.0
TEND_EVERY = 15.0
log = logging.getLogger("owed")


def claim_folder(run: Run, also_written: Sequence[str] = ()) -> None:
    """Make the folder a run, unless that would overwrite someone's files or sit among another run's."""
    if not run.exists and not run.attempts.entries:
        check_not_nested(run.location)
        for name in (_CONFIG, SUMMARY, RESULTS, run_log.NAME, *also_written):
            if run.store.get(name) is not None:
                raise InputError(
                    f"{run.location} is not a run, and a run would overwrite its {name}. Choose another folder."
                )
    mark_as_run(run.store, run.kind)


def adopt_reused(run: Run, planned: Planned) -> int:
    """Copy in the records that the sweep takes from `reuse_from`, and count them."""
    found = [each.ravel() for state in planned.states for each in (state.answers, state.grades)]
    return run.checkpoint.copy_reused(np.concatenate(found))


class Recording:
    """Making one records the attempt, which must come before it buys anything."""

    def __init__(
        self, resolved: ResolvedSweep, run: Run, planned: Planned, options: Options, journal: run_log.RunLog
    ) -> None:
        self._resolved, self._run, self._planned, self._journal = resolved, run, planned, journal
        self._limit, self._tended = options.limit, time.monotonic()
        cells = [
            replace(work.cell.entry, to_infer=cell.to_infer, to_grade=cell.to_grade, reasons=cell.reasons)
            for work, cell in zip(planned.work.cells, planned.document.cells, strict=True)
        ]
        if copied := adopt_reused(run, planned):  # Before the entry, since its bundle names no other run.
            log.debug("Copied %d records from the runs in reuse_from.", copied)
        run.task_lists.save([work.cell.benchmark.tasks.digests for work in planned.work.cells])
        entry = AttemptEntry(
            number=0,
            started=now(),
            bundle=save_bundle(resolved, run.store),
            cells=cells,
            sweep_cells=[(cell.model.name, cell.benchmark.name) for cell in resolved.cells],
            pins=pins_of(resolved),
            infrastructure=resolved.sweep.section.infrastructure,
            owed_version=own_version(),
            limit=options.limit,
            retry_failed=options.retry_failed,
        )
        self.entry = run.attempts.begin(entry, after=int(run.checkpoint.index.attempt.max()))
        log.debug("Attempt %d, with this plan:\n%s", self.entry.number, planned.document)
        run.store.put(_CONFIG, resolved.sweep.text.encode())
        if planned.work.any:  # If this attempt is killed, the last one's summary must not stand for this sweep.
            self._write_summary(planned.states, [summarise_cell(each, run.checkpoint, None) for each in planned.states])
        self.save_log()
        run.checkpoint.own_segments.read_retry_seconds = WRITE_RETRY_SECONDS

    def save_log(self) -> None:
        self._journal.save(self._run.store, self.entry.number)

    def tend(self, progress: Progress) -> None:
        """While the attempt runs: keep its entry and logs current for `owed status`, and its segments few."""
        due = time.monotonic() - self._tended > TEND_EVERY
        entry = self._with(progress)
        with contextlib.suppress(StoreError):  # The writer reports a store that is down.
            if due or (entry.launched, entry.states) != (self.entry.launched, self.entry.states):
                self._run.attempts.update(entry)
                self.entry = entry
            if due or self._journal.has_new_engine:
                self.save_log()
            if due:
                self._tended = time.monotonic()
                self._compact(compaction.WHILE_RUNNING)

    def end(
        self, progress: Progress, stopped: str | None, processes: Processes, owns_run: bool, hurried: bool
    ) -> Summary:
        """Close the entry, store the whole sweep's summary, and give that of the selection."""
        reasons = [
            *([stopped] if stopped else []),
            *(f"{name} stopped: {why}" for name, why in progress.stopped.items()),
        ]
        self.entry = replace(
            self._with(progress),
            ended=now(),
            states={},
            stopped="\n".join(reasons) or None,
            inferred=progress.inferred,
            graded=progress.graded,
            judged=progress.judged,
        )
        with_retries(lambda: self._run.attempts.update(self.entry), _PATIENCE)
        checkpoint, states = self._run.checkpoint, self._planned.states
        if owns_run and self._planned.work.any and not hurried:
            with contextlib.suppress(StoreError):
                self._compact(compaction.AT_THE_END)
        checkpoint.refresh()
        if checkpoint.index is not states[0].index:
            states = look_up(self._resolved.cells, checkpoint.index)
        whole = {each: summarise_cell(each, checkpoint, processes) for each in states}
        checkpoint.own_segments.mark_damage()
        log.debug("Attempt %d ended: %d inferred, %d graded.", self.entry.number, progress.inferred, progress.graded)
        if owns_run:
            self._write_summary(states, list(whole.values()))
            self.save_log()
        selected = {work.cell for work in self._planned.work.cells}
        shown = [each.first(self._limit) for each in states if each.cell in selected]
        cells = [whole.get(each) or summarise_cell(each, checkpoint, processes) for each in shown]
        summary = summary_of(self._run, states, cells, self.entry)
        # A failure stands until its retry has ended, and an attempt that was asked for that is not done before.
        retried = not self.entry.retry_failed or progress.inferred >= self._planned.document.to_infer
        return summary if retried else dataclasses.replace(summary, complete=False)

    def _with(self, progress: Progress) -> AttemptEntry:
        launched = [progress.launched[name] for name in self._resolved.servers if name in progress.launched]
        usage = {name: copy.copy(used) for name, used in dict(progress.usage).items()}
        observed = {name: dict(seen) for name, seen in dict(progress.observed).items()}
        return replace(self.entry, launched=launched, usage=usage, states=dict(progress.states), observed=observed)

    def _compact(self, at_least: int) -> None:
        while compaction.compact(self._run.store, at_least, set(self._run.checkpoint.own_segments.damaged)):
            pass

    def _write_summary(self, states: Sequence[CellState], cells: Sequence[CellSummary]) -> None:
        summary = summary_of(self._run, states, cells, self.entry)
        self._put(SUMMARY, msgspec.json.format(msgspec.json.encode(summary)) + b"\n")

    def _put(self, name: str, data: bytes) -> None:
        with_retries(lambda: self._run.store.put(name, data), _PATIENCE)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
