"""attempts/N.json: reads and writes the entry of each attempt (attempt_entry.py).

A small sweep's entry is stored whole. A large one's is compact: it leaves its cells and pins to the parts that attempts
share (attempt_parts.py). The first release stored large entries whole too. Those stay as they are, and the next attempt
stores compact copies of them in one file, which is read in their place.
"""

import gzip
import logging
import re
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, astuple, replace

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.checkpoint import attempt_parts
from owed_runner.checkpoint.attempt_entry import AttemptEntry, CellEntry, CheckEntry, Description, EngineLaunch
from owed_runner.checkpoint.attempt_parts import PartRefs, Parts, SharedCells

__all__ = [
    "AttemptEntry",
    "Attempts",
    "CellEntry",
    "CheckEntry",
    "Description",
    "EngineLaunch",
    "is_large",
    "latest_number",
]

FOLDER = "attempts"
_NAME = re.compile(rf"{FOLDER}/(\d+)\.json")
_COPIES = f"{attempt_parts.FOLDER}/whole_entries.json.gz"
_LARGE_BYTES = 64 << 10
_NUMBERS_TRIED, _PAUSE_SECONDS = 10, 0.1
log = logging.getLogger("owed")


class _EntryFile(AttemptEntry, frozen=True):
    """An entry as it is stored. If it is compact it has `shared`, and its three lists are empty."""

    shared: PartRefs | None = None

    @property
    def entry(self) -> AttemptEntry:
        return AttemptEntry(*astuple(self)[:-1])


class _Copy(NamedTuple):
    """The compact copy of an entry that is stored whole. It is valid while the entry's file has this size."""

    size: int
    file: _EntryFile


class Attempts:
    """A run's attempt entries. Call `refresh` to read them."""

    def __init__(self, store: Store) -> None:
        self._store, self._parts = store, Parts(store)
        self._by_name: dict[str, AttemptEntry | None] = {}
        self._begun: dict[str, PartRefs | None] = {}
        self._copies: dict[str, _Copy] = {}
        self._has_new_copies = False
        self._last_seen: list[tuple[int, list[CellEntry]]] | None = None

    @property
    def entries(self) -> list[AttemptEntry]:
        """The entries that could be read, latest first."""
        return sorted(filter(None, self._by_name.values()), key=lambda entry: -entry.number)

    @property
    def latest(self) -> AttemptEntry | None:
        return next(iter(self.entries), None)

    @property
    def last_seen(self) -> list[tuple[int, list[CellEntry]]]:
        """Each attempt's number and cells, latest first, without the cells that it shares with a later attempt.

        So its size depends on how much has changed between attempts. The cells may lack `to_infer`, `to_grade` and
        `reasons`.
        """
        if self._last_seen is None:
            self._last_seen, seen = [], set[int]()
            for entry in self.entries:
                cells = entry.cells.unplanned if isinstance(entry.cells, SharedCells) else entry.cells
                self._last_seen.append((entry.number, new := [cell for cell in cells if id(cell) not in seen]))
                seen.update(map(id, new))
        return self._last_seen

    @property
    def cells(self) -> list[CellEntry]:
        """Every form that a cell has had, latest first, as in `last_seen`."""
        return [cell for _, cells in self.last_seen for cell in cells]

    @property
    def pins(self) -> list[Description]:
        """The distinct pins of all the attempts, latest first."""
        return list({tuple(pin.items()): pin for entry in self.entries for pin in entry.pins}.values())

    def refresh(self) -> bool:
        """Read the attempts that are new, and say whether there were any."""
        if not (new := self._unread()):
            return False
        large = {name: size for name, size in new.items() if size > _LARGE_BYTES}
        files: dict[str, _EntryFile | None] = dict(self._usable_copies(large)) if large else {}
        small = [name for name in new if name not in large]
        with ThreadPoolExecutor(16) as threads:
            files |= zip(small, map(self._decoded, small, threads.map(self._store.get, small)), strict=True)
        for name in (name for name in large if name not in files):  # One at a time, since each may take many MiB.
            files[name] = self._read_large(name)
        self._parts.read(file.shared for file in files.values() if file and file.shared)
        self._set({name: file and self._entry_of(name, file) for name, file in files.items()})
        return True

    def forget_after(self, number: int) -> None:
        """Leave the later attempts out of `entries`."""
        self._set({_name_of(entry): None for entry in self.entries if entry.number > number})

    def has_unread(self) -> bool:
        """Whether another process has begun an attempt since the last `refresh`."""
        return bool(self._unread())

    def begin(self, entry: AttemptEntry, after: int) -> AttemptEntry:
        """Store the entry under the next free number above `after`, and return it with that number."""
        shared = self._parts.share(entry) if is_large(entry) else None
        self._parts.save()
        if self._has_new_copies:
            self._store.put(_COPIES, gzip.compress(msgspec.json.encode(self._copies), 6, mtime=0))
            self._has_new_copies = False
        first = max(after, _highest_number(self._by_name)) + 1
        for number in range(first, first + _NUMBERS_TRIED):
            entry = replace(entry, number=number)
            name = _name_of(entry)
            self._by_name[name] = None  # Set before it is stored, so that `has_unread` never takes it for another's.
            if self._store.swap(name, _encoded(entry, shared), None):
                self._check_listed(name)
                self._begun[name] = shared
                self._set({name: entry})
                return entry
            del self._by_name[name]
            time.sleep(_PAUSE_SECONDS)
        raise StoreError(
            f"the store {self._store.location} says that attempts {first} to {number} exist, though it listed none of "
            "them. Nothing was bought. Check its URL and its server, or name another store."
        )

    def update(self, entry: AttemptEntry) -> None:
        """Rewrite the entry of an attempt that this process began. Its cells and pins must be unchanged."""
        self._store.put(name := _name_of(entry), _encoded(entry, self._begun[name]))
        self._by_name[name] = entry

    def amend_latest(self, amended: Callable[[AttemptEntry], AttemptEntry]) -> None:
        """Replace the latest entry in memory with `amended(entry)`. Nothing is written."""
        for entry in self.entries[:1]:
            self._by_name[_name_of(entry)] = amended(entry)

    def save_latest(self, amended: Callable[[AttemptEntry], AttemptEntry]) -> None:
        """Store `amended(entry)` as the latest entry, unless its attempt has ended or rewrites it meanwhile."""
        for latest in (entry for entry in self.entries[:1] if not entry.ended):
            data, version = self._store.get_versioned(name := _name_of(latest)) or (b"", None)
            if file := self._decoded(name, data):
                entry = amended(file.entry)
                self._by_name[name] = replace(
                    entry, cells=latest.cells, sweep_cells=latest.sweep_cells, pins=latest.pins
                )
                if entry != file.entry and self._store.swap(name, data := _encoded(entry, file.shared), version):
                    self._copy_if_large(name, len(data), _EntryFile(**asdict(entry), shared=file.shared))

    def _set(self, entries: Mapping[str, AttemptEntry | None]) -> None:
        self._by_name |= entries
        self._last_seen = None

    def _unread(self) -> dict[str, int]:
        sizes = self._store.sizes(FOLDER)
        return {name: size for name, size in sizes.items() if _NAME.fullmatch(name) and name not in self._by_name}

    def _check_listed(self, name: str) -> None:
        """Refuse a store that doesn't list what it was just given.

        Answers are found by listing, so with such a store every attempt would pay for all of them again.
        """
        if name not in self._store.sizes(FOLDER):
            self._store.delete(name)
            raise StoreError(
                f"the store {self._store.location} doesn't list {name}, which was just written to it, so it would "
                "lose every answer. Nothing was bought. Check its URL and its server, or name another store."
            )

    def _usable_copies(self, sizes: Mapping[str, int]) -> dict[str, _EntryFile]:
        """The stored copies of these entries. Where there is none, or it is damaged, the entry itself is read."""
        try:
            data = attempt_parts.decompressed(self._store.get(_COPIES) or b"")
            stored = msgspec.json.decode(data, type=dict[str, _Copy])
        except msgspec.DecodeError:
            return {}
        shared = {name: copy.file.shared for name, copy in stored.items() if sizes.get(name) == copy.size}
        self._parts.read(filter(None, shared.values()))
        usable = {name: stored[name] for name, each in shared.items() if each and self._parts.has_all_of(each)}
        self._copies |= usable
        return {name: copy.file for name, copy in usable.items()}

    def _read_large(self, name: str) -> _EntryFile | None:
        data = self._store.get(name) or b""
        file = self._decoded(name, data)
        return file and self._copy_if_large(name, len(data), file)

    def _copy_if_large(self, name: str, size: int, file: _EntryFile) -> _EntryFile:
        if file.shared or size <= _LARGE_BYTES:
            return file
        self._copies[name] = copy = _Copy(size, _compact(file.entry, self._parts.share(file)))
        self._has_new_copies = True
        return copy.file

    def _entry_of(self, name: str, file: _EntryFile) -> AttemptEntry | None:
        try:
            return self._parts.filled(file.entry, file.shared) if file.shared else file.entry
        except ValueError as error:
            self._warn_of_damage(name, error)
            return None

    def _decoded(self, name: str, data: bytes | None) -> _EntryFile | None:
        try:
            return msgspec.json.decode(data or b"", type=_EntryFile)
        except (msgspec.DecodeError, UnicodeError) as error:
            self._warn_of_damage(name, error)
            return None

    def _warn_of_damage(self, name: str, error: Exception) -> None:
        where = f"{self._store.location}/{name}"
        log.warning("%s is damaged (%s). No answer is lost, but the plan may explain less.", where, error)


def is_large(entry: AttemptEntry) -> bool:
    """Whether a new entry will be stored compact, which the first release can't read."""
    return len(_encoded(entry, None)) > _LARGE_BYTES


def latest_number(store: Store) -> int:
    """The number of the last attempt that has begun, or 0."""
    return _highest_number(store.sizes(FOLDER))


def _highest_number(names: Iterable[str]) -> int:
    return max((int(match[1]) for name in names if (match := _NAME.fullmatch(name))), default=0)


def _name_of(entry: AttemptEntry) -> str:
    return f"{FOLDER}/{entry.number:06}.json"


def _compact(entry: AttemptEntry, shared: PartRefs) -> _EntryFile:
    return _EntryFile(**asdict(replace(entry, cells=[], sweep_cells=[], pins=[])), shared=shared)


def _encoded(entry: AttemptEntry, shared: PartRefs | None) -> bytes:
    if shared:
        return msgspec.json.encode(_compact(entry, shared)) + b"\n"
    return msgspec.json.format(msgspec.json.encode(entry)) + b"\n"
