"""What every attempt writes besides its records: its bundle, its entry, config.toml and the logs."""

import copy
import dataclasses
import importlib.metadata
import logging
import shlex
import time
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from owed_loaders.errors import InputError, StoreError, count
from owed_loaders.store import Store
from owed_runner.checkpoint import compaction
from owed_runner.checkpoint.attempts import AttemptEntry, is_large
from owed_runner.checkpoint.guarded_store import LeaseLost
from owed_runner.checkpoint.retry import WRITE_RETRY_SECONDS, with_retries
from owed_runner.checkpoint.run import LARGE_RUNS, Run, check_not_nested, mark_as_run, require_format
from owed_runner.lifecycle import run_log
from owed_runner.lifecycle.bundling import pins_of, save_bundle
from owed_runner.lifecycle.seams import PlanSource
from owed_runner.planning.document import Plan
from owed_runner.running.progress import AttemptTotals, Progress

_CONFIG, SUMMARY, RESULTS = "config.toml", "summary.json", "results.jsonl"
_RETRY_SECONDS = 30.0
_SAVE_EVERY = 15.0
_MAX_UNCHANGED_CELLS_LOGGED = 50
log = logging.getLogger("owed")


def claim_folder(run: Run, also_written: Sequence[str] = ()) -> None:
    """Make the folder a run, unless that would overwrite someone's files or nest it inside another run."""
    if not run.exists and not run.attempts.entries:
        check_not_nested(run.location)
        for name in (_CONFIG, SUMMARY, RESULTS, run_log.NAME, *also_written):
            if run.store.get(name) is not None:
                raise InputError(
                    f"{run.location} is not a run, and a run would overwrite its {name}. Choose another folder."
                )
    mark_as_run(run.store, run.kind)


class Recording:
    """An attempt's entry in the run. The constructor stores the entry, which must precede any model call."""

    def __init__(self, plans: PlanSource, logs: run_log.RunLog, totals: AttemptTotals, progress: Progress) -> None:
        resolved, run = plans.resolved, plans.run
        self._run, self._servers, self._logs = run, resolved.servers, logs
        self._totals, self._progress, self._saved_at = totals, progress, time.monotonic()
        self._retry_at = 0.0
        self._warnings: set[str] = set()
        entry = AttemptEntry(
            number=0,
            started=now(),
            bundle=save_bundle(resolved, run.store),
            cells=[],
            sweep_cells=[],
            pins=pins_of(resolved),
            infrastructure=resolved.sweep.section.infrastructure,
            owed_version=own_version(),
            limit=plans.options.limit,
            retry_failed=plans.options.retry_failed,
            flags=[*plans.options.flags, *(shlex.join(["--set", each]) for each in resolved.sweep.settings)],
            currency=resolved.sweep.section.currency,
            checks_replies=True,
        )
        run.save_amendments()
        run.save_killed_usage()
        entry = replace(plans.record(entry), last_copy=run.checkpoint.last_copy)
        if is_large(entry):
            require_format(run.store, LARGE_RUNS)
        run.store.check()  # The latest entry says which sweep the run holds.
        self.entry = run.attempts.begin(entry, after=int(run.checkpoint.index.attempt.max()))
        if plans.document:
            log.debug("Attempt %d, with this plan:\n%s", self.entry.number, _plan_for_log(plans.document))
        run.store.put(_CONFIG, resolved.sweep.text.encode())
        self.save_logs()
        run.checkpoint.own_segments.read_retry_seconds = WRITE_RETRY_SECONDS

    def save_logs(self) -> None:
        self._logs.save(self._run.store, self.entry.number)

    def save_progress(self) -> None:
        """While the attempt runs, keep its entry and logs current for `owed status`, and merge small segments."""
        if time.monotonic() < self._retry_at:
            return
        due = time.monotonic() - self._saved_at > _SAVE_EVERY
        entry = self._current_entry()
        try:
            if due or (entry.launched, entry.states) != (self.entry.launched, self.entry.states):
                self._run.attempts.update(entry)
                self.entry = entry
            if due or self._logs.has_new_engine:
                self.save_logs()
            if due:
                self._saved_at = time.monotonic()
                self.compact(compaction.WHILE_RUNNING)
        except StoreError as error:
            self._retry_at = time.monotonic() + _SAVE_EVERY
            self._warn_once("Progress could not be saved, so `owed status` lags behind", error)

    def end(self, why_unfinished: str | None) -> None:
        """Mark the attempt as ended, and store its entry."""
        self.entry = replace(self._current_entry(), ended=now(), states={}, starting={}, stopped=why_unfinished)
        with_retries(lambda: self._run.attempts.update(self.entry), _RETRY_SECONDS)
        log.debug(
            "Attempt %d ended: %d inferred, %d graded.", self.entry.number, self.entry.inferred, self.entry.graded
        )

    def compact(self, at_least: int) -> None:
        """Merge small segments until fewer than `at_least` remain."""
        try:
            while compaction.compact(self._run.store, at_least, set(self._run.checkpoint.own_segments.damaged)):
                pass
        except StoreError as error:
            self._warn_once("Segments could not be merged, which loses no answer", error)

    def merge_partial_replies(self) -> None:
        """Delete the partial replies that are obsolete, and merge the rest. The index must be current."""
        try:
            self._run.checkpoint.partial_replies.merge(self._run.store, self.entry.number)
        except StoreError as error:
            self._warn_once("Partial replies could not be merged, which loses no token", error)

    def _warn_once(self, what: str, error: StoreError) -> None:
        if what not in self._warnings and not isinstance(error, LeaseLost):
            self._warnings.add(what)
            log.warning("%s: %s", what, error)

    def _current_entry(self) -> AttemptEntry:
        """The entry with the latest totals. The dicts are copied, since the attempt's thread keeps changing them."""
        totals = self._totals
        return replace(
            self.entry,
            launched=[totals.launched[name] for name in self._servers if name in totals.launched],
            usage={name: copy.copy(used) for name, used in dict(totals.usage).items()},
            observed={name: dict(seen) for name, seen in dict(totals.observed).items()},
            states=dict(self._progress.states),
            starting=dict(self._progress.starting),
            inferred=totals.inferred,
            graded=totals.graded,
            judged=totals.judged,
        )


def _plan_for_log(plan: Plan) -> str:
    """The plan as text. If many cells are unchanged and owe nothing, they are only counted, to keep the log short."""
    listed = [cell for cell in plan.cells if cell.to_grade or cell.reasons]
    if (unchanged := len(plan.cells) - len(listed)) <= _MAX_UNCHANGED_CELLS_LOGGED:
        return str(plan)
    return f"{count(unchanged, 'cell')} are unchanged and owed nothing.\n{dataclasses.replace(plan, cells=listed)}"


def put_file(store: Store, name: str, data: bytes) -> None:
    """Write one of a reporter's files, retrying if the store is briefly down."""
    with_retries(lambda: store.put(name, data), _RETRY_SECONDS)


def as_json_file(document: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document)) + b"\n"


def now() -> str:
    """The time in UTC. It has milliseconds, since a tracker tells two runs of one sweep apart by their start times."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def own_version() -> str:
    return importlib.metadata.version("owed")
