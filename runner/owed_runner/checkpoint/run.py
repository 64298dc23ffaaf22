"""Opens a run, and reads and writes run.json, which marks a folder as a run and gives its format and kind."""

import contextlib
import logging
import os
from collections.abc import Sequence
from datetime import datetime

import msgspec
import numpy as np

from owed_loaders.errors import InputError, StoreError, count
from owed_loaders.store import Store, is_url, open_store
from owed_runner.checkpoint import amendments, committed_usage, discards, token_limits
from owed_runner.checkpoint.amendments import Amendment, Amendments
from owed_runner.checkpoint.attempts import AttemptEntry, Attempts
from owed_runner.checkpoint.checkpoint import Checkpoint, Cutoff
from owed_runner.checkpoint.discards import Discard, Discards
from owed_runner.checkpoint.guarded_store import GuardedStore
from owed_runner.checkpoint.task_lists import TaskLists
from owed_runner.records.keys import Keys, Positions

FORMAT = 5
"""The newest format that this release reads. A run starts in format 1, and `require_format` raises that."""
_FIRST_FORMAT = 1
SUPERSEDING = 2
"""The format of a run in which a key's first good record may not be the one that counts."""
SHARED_ACROSS_LIMITS = 3
"""The format of a run in which a cell's answer may be stored under the key of another `max_tokens`."""
WITH_DISCARDS = 4
"""The format of a run in which answers have been set aside."""
LARGE_RUNS = 5
"""The format of a run whose large files are stored in parts, which its attempts share."""
SWEEP, VALIDATION, TUNING = "sweep", "validation", "tuning"
"""The kinds of run."""
_NAME = "run.json"
_RUN_FOLDERS = {
    *("attempt_parts", "attempts", "blobs", "bundles", "candidates", "damaged", "discards", "logs"),
    *("partial_replies", "rounds", "segments", "tasks"),
}
"""The folders in which a run keeps its own files."""
log = logging.getLogger("owed")


class _RunFile(msgspec.Struct, omit_defaults=True):
    """The contents of run.json."""

    format: int
    kind: str = SWEEP


class Run:
    """An open run: its store, and the attempts, records and task lists that have been read from it.

    Opening a run writes nothing, and the run need not exist yet. During an attempt, the lease guards every write to
    `store`. Records, task lists and an attempt's own entry bypass that, since they replace nothing of another driver's.
    """

    def __init__(self, store: Store, kind: str = SWEEP, as_of: int | None = None) -> None:
        """With `as_of`, it is the run as it stood at the end of that attempt, which is only for reading."""
        self.store, self.kind, self.as_of = GuardedStore(store), kind, as_of
        found = _read_run_file(store)
        self.exists = found is not None
        _check_kind(store, found.kind if found else None, kind)
        self.token_limits = token_limits.load(store) if found and found.format >= SHARED_ACROSS_LIMITS else {}
        self.reused: list[Run] = []
        self.attempts = Attempts(store)
        self.checkpoint = Checkpoint(store)
        self.task_lists = TaskLists(store)
        self._unsaved: Amendments | None = None
        if as_of is not None and self.exists:
            self._go_back_to(as_of)
        self.refresh()
        if kind == TUNING:
            self._warn_of_misjudged_records()

    @property
    def location(self) -> str:
        return self.store.location if self.as_of is None else f"{self.store.location}@{self.as_of}"

    @property
    def reads_as_first_release(self) -> bool:
        """Whether `as_of` names an attempt of the first release, so that the run is read by that release's rules."""
        return self.as_of is not None and not any(entry.checks_replies for entry in self.attempts.entries[:1])

    def refresh(self) -> bool:
        """Read what is new, and say whether anything was."""
        new_attempts, new_discards = self.attempts.refresh(), self.kind == SWEEP and self._refresh_discards()
        if (new_records := self.checkpoint.refresh()) and self.kind == SWEEP and not self.reads_as_first_release:
            self._amend()
        if new_records or new_attempts:
            self.checkpoint.attempt_starts = {
                entry.number: datetime.fromisoformat(entry.started).timestamp() for entry in self.attempts.entries
            }
            self.attempts.amend_latest(lambda entry: committed_usage.caught_up(entry, self.checkpoint))
        return new_records or new_attempts or new_discards

    def save_discard(self, entry: Discard) -> None:
        """Call it under the lease."""
        self.save_amendments()  # An audit would not see the records that are about to be set aside.
        require_format(self.store, WITH_DISCARDS)
        discards.save(self.store, entry)
        self._refresh_discards()

    def save_killed_usage(self) -> None:
        """Complete a killed predecessor's usage. Call it under the lease, before an attempt begins."""
        self.attempts.save_latest(lambda entry: committed_usage.caught_up(entry, self.checkpoint))

    def inherit_bias(self, trials: Keys) -> None:
        """Record that the answers being copied for these trials replaced ones that were discarded by outcome."""
        known = self.checkpoint.discards
        if new := sorted(set(trials[~known.biased(trials)].tolist())):
            after = max((entry.number for entry in self.attempts.entries), default=0)
            reason = (
                "a run in reuse_from had discarded answers for how they came out, and their replacements are copied"
            )
            entry = Discard(known.next_number, discards.now(), after, False, reason, [], True, 0, [], new, [])
            require_format(self.store, WITH_DISCARDS)
            discards.save(self.store, entry)
            # It hides no record, so the positions that a plan holds stay valid.
            self.checkpoint.set_discards(Discards([*known.entries, entry]))

    def reuse(self, other: "Run") -> None:
        """Let another run's answers and grades count where this one has none."""
        self.reused.append(other)
        self.checkpoint.reuse(other.checkpoint)

    def save_amendments(self) -> None:
        """Store what an audit has found. Call it under the lease, before any record is written."""
        if self._unsaved:
            if any(each.changes_result for each in self._unsaved.found):
                require_format(self.store, SUPERSEDING)
            amendments.save(self.store, self._unsaved)
            self._unsaved = None

    def _go_back_to(self, number: int) -> None:
        self.attempts.refresh()
        entries = self.attempts.entries
        if (entry := next((each for each in entries if each.number == number), None)) is None:
            has = f"Its attempts are {entries[-1].number} to {entries[0].number}" if entries else "It has had none"
            raise InputError(f"{self.store.location} has no attempt {number}. {has}, and `owed attempts` lists them.")
        self.checkpoint.cutoff = Cutoff(number, _last_copy_at(entry, entries))
        self.attempts.forget_after(number)

    def _refresh_discards(self) -> bool:
        known = self.checkpoint.discards.entries
        found = discards.load(self.store, {each.number: each for each in known})
        found = [each for each in found if self.as_of is None or each.after < self.as_of]
        if changed := found != list(known):
            self.checkpoint.set_discards(Discards(found))
        return changed

    def _amend(self) -> None:
        """Lay amendments over what earlier releases stored, after auditing any attempts that are not audited yet."""
        entries = self.attempts.entries
        if not (earlier := {entry.number for entry in entries if not entry.checks_replies}):
            return
        self.checkpoint.amend(known := amendments.load(self.store))
        if earlier <= known.attempts:
            self._unsaved = None
            return
        index, sound = self.checkpoint.index, known.attempts | {each.number for each in entries if each.checks_replies}
        unread = (~index.is_reused & ~np.isin(index.attempt, list(sound)))[:-1]
        found = self._audit(np.flatnonzero(unread))
        # Attempt 0 stands for copies from other runs, and those that this release makes are already amended.
        audited = known.attempts | earlier | {0, *np.unique(index.attempt[:-1][unread]).tolist()}
        self._unsaved = Amendments(audited, (*known.found, *found))
        self.checkpoint.amend(self._unsaved)

    def _warn_of_misjudged_records(self) -> None:
        """A tuning is not amended. Its prompts quote earlier results, so all the later rounds would be bought again."""
        earlier = [entry.number for entry in self.attempts.entries if not entry.checks_replies]
        index = self.checkpoint.index
        records = np.flatnonzero((np.isin(index.attempt, earlier) & (index.is_answer | index.is_call))[:-1])
        if len(records) and (misjudged := sum(each.changes_result for each in self._audit(records))):
            log.warning(
                "In %s, an earlier release misjudged %s, as by grading a reply that was broken off or held reasoning. "
                "The scores and the winner may rest on that. To tune without it, start another run with -o.",
                self.location,
                count(misjudged, "result"),
            )

    def _audit(self, records: Positions) -> list[Amendment]:
        from owed_runner.checkpoint.audit import Audit  # It imports the client, which a plan has no other use for.

        return Audit(self.checkpoint, self.attempts.entries, self.task_lists).of(records)


def _last_copy_at(entry: AttemptEntry, entries: Sequence[AttemptEntry]) -> int:
    """The last commit of copies from other runs that an attempt saw.

    The first release didn't record that, so only the reasons in its plans tell whether any copies had been made yet.
    """
    if entry.last_copy is not None:
        return entry.last_copy
    copying = [
        each.number
        for each in entries
        if any(reason.startswith("reuse_from gives") for cell in each.cells for reason in cell.reasons)
    ]
    return 0 if min(copying, default=0) > entry.number else np.iinfo(np.int32).max


def _check_kind(store: Store, found: str | None, kind: str) -> None:
    """Refuse to open one kind of run as another."""
    if found == VALIDATION != kind:
        raise InputError(f"{store.location} is a validation. Go on with it by `owed validate --resume`, or name a run.")
    if found == TUNING != kind:
        raise InputError(
            f"{store.location} is a tuning. `owed report`, `status`, `logs` and `checkout` read it, `owed tune "
            "--resume` goes on with it, and its rounds/ and candidates/ hold its texts. Or name a sweep's run."
        )
    if found not in (None, kind):
        raise InputError(f"{store.location} is the run of a {found}, and not of a {kind}. Name another folder.")


def is_run(store: Store) -> bool:
    return kind_of(store) is not None


def kind_of(store: Store) -> str | None:
    """Return the kind of the run in this store, or None if there is none. A newer format is refused."""
    found = _read_run_file(store)
    return found.kind if found else None


def _read_run_file(store: Store) -> _RunFile | None:
    data = store.get(_NAME)
    if data is None:
        return None
    where = f"{store.location}/{_NAME}"
    try:
        found = msgspec.json.decode(data, type=_RunFile)
    except (msgspec.DecodeError, UnicodeError):
        # A web server may answer with a page for any name. Listing raises the error that says it is no store.
        store.sizes("attempts")
        raise InputError(
            f'{where} is damaged, or is not owed\'s. If this is a run, write {{"format": {FORMAT}}} in it. If not, '
            "choose another folder with -o."
        ) from None
    if found.format > FORMAT:
        raise InputError(
            f"{where} says format {found.format}, and this owed reads up to format {FORMAT}. Upgrade owed."
        )
    return found


def mark_as_run(store: Store, kind: str) -> None:
    """Write run.json, unless it is there already."""
    if not is_run(store):
        store.put(_NAME, msgspec.json.encode(_RunFile(_FIRST_FORMAT, kind)) + b"\n")


def require_format(store: Store, version: int) -> None:
    """Make older releases refuse this run. Call it under the lease, before storing what they would misread."""
    found = msgspec.json.decode(store.get(_NAME) or b"", type=_RunFile)
    if found.format < version:
        store.put(_NAME, msgspec.json.encode(_RunFile(version, found.kind)) + b"\n")


def check_not_nested(location: str) -> None:
    """Refuse a location inside one of the folders in which another run keeps its own files.

    Anywhere else beneath a run is safe, as runs/eval is after `-o .`. So most locations take no request to check.
    """
    parts = (location if is_url(location) else os.path.realpath(location)).split("/")
    for depth, part in enumerate(parts):
        if part in _RUN_FOLDERS and _holds_a_run(outer := "/".join(parts[:depth]) or "/"):
            raise InputError(
                f"{location} is inside the run {outer}, which keeps its own files in {part}/. Choose another folder."
            )


def _holds_a_run(location: str) -> bool:
    with contextlib.suppress(InputError, StoreError):  # The credentials need not reach above the run.
        return is_run(open_store(location))
    return False
