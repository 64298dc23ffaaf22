"""One attempt at a tuning: replay the loop, carry out what it is owed, and again, until it ends or can't go on."""

import contextlib
import copy
import dataclasses
import logging
import time

from msgspec.structs import replace

from owed_loaders.errors import InputError, StoreError
from owed_runner.checkpoint import compaction
from owed_runner.checkpoint.attempts import AttemptEntry
from owed_runner.checkpoint.lease import Lease
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS
from owed_runner.checkpoint.run import Run
from owed_runner.lifecycle.attempt import OpenExecutor, work_in_a_thread
from owed_runner.lifecycle.bundling import pins_of, save_bundle
from owed_runner.lifecycle.errors import Unfinished
from owed_runner.lifecycle.job_terms import own_version
from owed_runner.lifecycle.recording import TEND_EVERY, now
from owed_runner.lifecycle.run_log import RunLog
from owed_runner.planning.options import Options
from owed_runner.planning.plan import Work
from owed_runner.running.progress import Progress
from owed_runner.running.stop import Stop
from owed_runner.tuning.cells import Cells
from owed_runner.tuning.folder import Choice, Terms, TuningFolder, rules_of
from owed_runner.tuning.replay import Owed, Replay
from owed_runner.tuning.report import Tuning, tuning_of, why_no_winner
from owed_runner.tuning.study import Study

log = logging.getLogger("owed")


class Driver:
    """It is made under the lease. To the attempt it is the Sequel."""

    def __init__(self, study: Study, cells: Cells, terms: Terms, run: Run, journal: RunLog, stop: Stop) -> None:
        self._study, self._terms, self._run, self._journal, self._stop = study, terms, run, journal, stop
        self._folder, self._progress = TuningFolder(run.store), Progress()
        self._choice, self._ledger = self._folder.choice(), self._folder.ledger()
        self._replay = Replay(
            study, cells, run.checkpoint, self._choice.history if self._choice else None, self._ledger
        )
        self._entry: AttemptEntry | None = None
        self._owed: Owed | None = None

    @property
    def held(self) -> set[str]:
        return self._study.scorers if self._replay.history.stopped_by else self._study.servers

    def drive(self, open_executor: OpenExecutor, lease: Lease) -> Tuning:
        try:
            self._owed = self._replay.advance()
            if self._owed:
                self._carry_out(open_executor, self._owed)
            else:
                self._begin()
            return self._end(lease.held)
        except StoreError as error:
            if self._entry is None:
                raise
            raise Unfinished(f"{error} Then run the same command again.") from error

    def following(self) -> Work | None:
        """What is owed next. What is still owed after it was tried is left for another attempt."""
        self._run.checkpoint.refresh()
        last, self._owed = self._owed, self._replay.advance()
        if self._owed is None or (last and last.question == self._owed.question):
            return None
        self._save_step(self._owed)
        return self._owed.work

    def _carry_out(self, open_executor: OpenExecutor, owed: Owed) -> None:
        tended = time.monotonic()

        def tend_if_due() -> None:
            nonlocal tended
            if self._entry and time.monotonic() - tended > TEND_EVERY:
                tended = time.monotonic()
                self._tend(compaction.WHILE_RUNNING)

        work_in_a_thread(lambda: self._work(open_executor, owed), tend_if_due, self._stop)

    def _work(self, open_executor: OpenExecutor, owed: Owed) -> None:
        import uvloop

        from owed_runner.running.attempt import Attempt

        resolved = self._study.resolved
        log.info("Starting Ray…", extra={"for_a_terminal": True})
        with open_executor() as executor:
            for model in map(resolved.servers.__getitem__, self.held):
                if not model.section.gpu_timeout and (why := executor.misfit(model.serving())):
                    raise InputError(f"{resolved.sweep.label}: {model.field('gpus')}: {why}")
            number = self._begin().number
            self._save_step(owed)
            if not self._stop.event.is_set():
                parts = (self._run.checkpoint, executor, resolved.servers, Options(), self._progress, self._stop)
                uvloop.run(Attempt(number, *parts, self._journal.open_engine_log).carry_out(owed.work, self))

    def _begin(self) -> AttemptEntry:
        resolved, run = self._study.resolved, self._run
        self._folder.begin(self._terms, resolved.sweep.text)
        bundle, version = save_bundle(resolved, run.store), own_version()
        entry = AttemptEntry(
            0, now(), bundle, [], [], pins_of(resolved), resolved.sweep.section.infrastructure, version
        )
        self._entry = run.attempts.begin(entry, after=int(run.checkpoint.index.attempt.max()))
        run.checkpoint.own_segments.read_retry_seconds = WRITE_RETRY_SECONDS
        return self._entry

    def _save_step(self, owed: Owed) -> None:
        log.info("%s…", owed.doing[0].upper() + owed.doing[1:])
        self._save(f"it is not finished. Its next step is {owed.doing}.", pages=False)

    def _save(self, reason: str | None, pages: bool) -> Tuning:
        tuning, history = self._report(reason), self._replay.history
        self._folder.save_ledger(self._ledger)
        # A winner that the budget can't test is not chosen yet, since a higher one may find a better.
        chooses = history.stopped_by and history.champion and not self._replay.no_room
        if self._choice is None and (chooses or pages):
            self._folder.drop_other_texts(tuning, self._replay.exchanges)
        # The prompts and replies go first: once there is a choice, no replay comes past them again.
        if self._choice is None and chooses:
            self._folder.save_texts(tuning, self._replay.exchanges)
            self._choice = Choice(history, rules_of(self._study))
            self._folder.choose(self._choice)
        self._folder.save(tuning, self._replay.exchanges, pages)
        return tuning

    def _report(self, reason: str | None) -> Tuning:
        replay, subject = self._replay, self._study.subject(self._run.location)
        if self._choice and self._choice.under != rules_of(self._study):
            subject.warnings.append("the winner was chosen, and dev and validation scored, under earlier settings.")
        tuning = tuning_of(subject, replay.history, replay.test, replay.calls, reason)
        return dataclasses.replace(tuning, under=rules_of(self._study))

    def _tend(self, segments: int | None) -> None:
        assert self._entry is not None
        progress, run = self._progress, self._run
        usage = {name: copy.copy(used) for name, used in dict(progress.usage).items()}
        counts = {"inferred": progress.inferred, "graded": progress.graded, "judged": progress.judged}
        self._entry = replace(self._entry, launched=list(progress.launched.values()), usage=usage, **counts)
        with contextlib.suppress(StoreError):  # The writer reports a store that is down.
            run.attempts.update(self._entry)
            self._journal.save(run.store, self._entry.number)
            while segments and compaction.compact(run.store, segments, set(run.checkpoint.own_segments.damaged)):
                pass

    def _end(self, owns_run: bool) -> Tuning:
        assert self._entry is not None
        self._run.checkpoint.refresh()
        reason = self._why_unfinished(self._replay.advance())
        if not owns_run:
            return self._report(reason)
        self._run.checkpoint.own_segments.mark_damage()
        tuning = self._save(reason, pages=True)
        self._entry = replace(self._entry, ended=now(), stopped=reason)
        self._tend(None if self._stop.event.is_set() else compaction.AT_THE_END)
        return tuning

    def _why_unfinished(self, owed: Owed | None) -> str | None:
        if owed is None:
            return None if self._replay.test else self._replay.no_room or why_no_winner(self._replay.history)
        stopped = [f"{name} stopped: {why}" for name, why in self._progress.stopped.items()]
        why = self._stop.why or next(iter(stopped), owed.trouble)
        return f"work is still owed for {owed.doing}{f': {why}' if why else '.'}"
