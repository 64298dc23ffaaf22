"""discards/N.json: the answers that a user has set aside, and those that were brought back.

Each file is one `owed discard`, with or without `--undo`, and never changes. Segments don't change either: the index
leaves out the records that the files, read in order, still set aside.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from owed_loaders.errors import InputError
from owed_loaders.store import Store
from owed_runner.checkpoint.segments import Narrow
from owed_runner.records import keys
from owed_runner.records.keys import Keys, Mask, Positions

FOLDER = "discards"
_NAME = re.compile(rf"{FOLDER}/\d+\.json")


class RecordId(NamedTuple):
    """Names a record in a way that outlasts compaction. All copies from other runs have the attempt 0."""

    key: bytes
    attempt: int
    digest: bytes


class Discard(msgspec.Struct, frozen=True):
    """The contents of one file. Its field names are part of the stored format."""

    number: int
    time: str
    after: int
    """The run's latest attempt at that time."""
    undo: bool
    reason: str | None
    flags: list[str]
    by_outcome: bool
    """Whether the answers were chosen by how they came out, which biases the score."""
    answers: int
    records: list[RecordId]
    """The answers, and the calls that would be replayed to make them again."""
    trials: list[bytes]
    """The keys of the trials that had those answers."""
    unfinished: list[bytes]
    """The keys of the trials that had no answer yet, and whose work so far is set aside."""


class Discards:
    """The combined effect of a run's discards, without those that were undone."""

    def __init__(self, entries: Sequence[Discard] = ()) -> None:
        self.entries = entries
        """Oldest first."""
        self.records: dict[RecordId, Discard] = {}
        self._unfinished: dict[bytes, Discard] = {}
        self._by_trial: dict[bytes, list[Discard]] = {}
        """Oldest first, for each trial."""
        for entry in entries:
            if entry.undo:
                self._undo(entry)
                continue
            self.records |= dict.fromkeys(entry.records, entry)
            self._unfinished |= dict.fromkeys(entry.unfinished, entry)
            for key in entry.trials:
                self._by_trial.setdefault(key, []).append(entry)

    def __bool__(self) -> bool:
        return bool(self.records or self._unfinished)

    @property
    def next_number(self) -> int:
        return max((each.number for each in self.entries), default=0) + 1

    @property
    def trials(self) -> list[bytes]:
        return [key for key, entries in self._by_trial.items() if entries]

    @property
    def unfinished(self) -> list[bytes]:
        return list(self._unfinished)

    def hides(self, table: Narrow, is_reused: bool) -> Mask:
        """Which of a segment's records are set aside.

        A copy, or a record of a run that this one reuses, is known by its digest, whichever attempt made it there.
        """
        by_attempt = _contains(self._by_attempt, _joined(table["key"], table["attempt"]))
        if not (is_copy := (table["attempt"] == 0) | is_reused).any():
            return by_attempt
        return np.where(is_copy, _contains(self._by_digest, _joined(table["key"], table["digest"])), by_attempt)

    def touched(self, trials: Keys) -> Mask:
        """Which of the trials with these keys have a discarded answer."""
        return _contains(self._trials, _joined(trials))

    def biased(self, trials: Keys) -> Mask:
        """Which of these trials have an answer that was discarded for how it came out."""
        return _contains(self._trials_by_outcome, _joined(trials))

    def latest_of(self, trial: bytes) -> Discard | None:
        """The last discard that made this trial start again."""
        found = [*self._by_trial.get(trial, ()), *filter(None, [self._unfinished.get(trial)])]
        return max(found, key=lambda entry: entry.number, default=None)

    def last_attempts(self, trials: Keys) -> Positions:
        """For each trial, the last attempt whose work on it is set aside, or -1."""
        found = map(self.latest_of, trials.tolist())
        return np.array([entry.after if entry else -1 for entry in found], np.int64)

    def _undo(self, entry: Discard) -> None:
        undone = {found.number for each in entry.records if (found := self.records.pop(each, None))}
        for key in entry.unfinished:
            self._unfinished.pop(key, None)
        still_hidden = {(each.key, found.number) for each, found in self.records.items()}
        for key in self._by_trial.keys() & entry.trials:
            own = self._by_trial[key]
            own[:] = [each for each in own if each.number not in undone or (key, each.number) in still_hidden]

    @cached_property
    def _by_attempt(self) -> NDArray[np.bytes_]:
        attempts = np.array([each.attempt for each in self.records], np.int32)
        return np.sort(_joined(keys.column(each.key for each in self.records), attempts))

    @cached_property
    def _by_digest(self) -> NDArray[np.bytes_]:
        return _sorted((each.key + each.digest for each in self.records), 2 * keys.SIZE)

    @cached_property
    def _trials(self) -> NDArray[np.bytes_]:
        return _sorted(self.trials, keys.SIZE)

    @cached_property
    def _trials_by_outcome(self) -> NDArray[np.bytes_]:
        return _sorted((key for key, own in self._by_trial.items() if any(each.by_outcome for each in own)), keys.SIZE)


def load(store: Store, known: Mapping[int, Discard] = {}) -> list[Discard]:
    """The run's discards, oldest first. Those that are `known`, by number, are not fetched again."""
    by_name = {_name_of(number): entry for number, entry in known.items()}
    names = sorted(filter(_NAME.fullmatch, store.sizes(FOLDER)))
    return [by_name.get(name) or _read(store, name) for name in names]


def save(store: Store, entry: Discard) -> None:
    """Call it under the lease, once the run has a format that older releases refuse."""
    store.put(_name_of(entry.number), msgspec.json.encode(entry) + b"\n")


def now() -> str:
    """The time for a new discard. An agent's calls are keyed by it, so it is finer than a second."""
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _read(store: Store, name: str) -> Discard:
    try:
        return msgspec.json.decode(store.get(name) or b"", type=Discard)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InputError(
            f"{store.location}/{name} is damaged ({error}), so it is unknown which answers are set aside. "
            "Restore it, or delete it to let those answers count, and discard them again."
        ) from None


def _name_of(number: int) -> str:
    return f"{FOLDER}/{number:06}.json"


def _joined(*columns: NDArray[np.generic]) -> NDArray[np.bytes_]:
    """Each row's entries as one byte string, which NumPy can sort and search."""
    joined = keys.side_by_side(*columns)
    return joined.view(f"S{joined.itemsize}")


def _sorted(values: Iterable[bytes], size: int) -> NDArray[np.bytes_]:
    return np.sort(np.array(list(values), f"S{size}"))


def _contains(ordered: NDArray[np.bytes_], wanted: NDArray[np.bytes_]) -> Mask:
    if not len(ordered):
        return np.zeros(len(wanted), np.bool_)
    found: Mask = ordered[np.searchsorted(ordered, wanted).clip(max=len(ordered) - 1)] == wanted
    return found
