"""attempts/N.json: what each attempt set out to do, and what it did.

A plan compares the sweep with these entries to explain why work is owed. They also name the token limits under which
replies may be found, and the attempts of an earlier release that need an audit. Otherwise they never decide what is
owed, so a damaged one loses no answer. The field names of the classes here are part of the stored format.
"""

import logging
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from owed_loaders.errors import StoreError
from owed_loaders.store import Store
from owed_runner.records.usage import Usage
from owed_runner.sweep.schema import DOLLARS

FOLDER = "attempts"
_NAME = re.compile(rf"{FOLDER}/(\d+)\.json")
_NUMBERS_TRIED, _PAUSE_SECONDS = 10, 0.1
log = logging.getLogger("owed")

Description: TypeAlias = dict[str, Any]
"""A JSON object that is only ever hashed, compared and shown. msgspec can't decode into a recursive type."""


@dataclass(frozen=True)
class EngineLaunch:
    """An engine that an attempt started, or that a plan would start."""

    model: str
    engine: str
    replicas: int
    gpus: int
    """The number for each replica."""


class CheckEntry(msgspec.Struct, frozen=True):
    """The identities of one check's extractor and grader."""

    extractor: Description
    grader: Description


class CellEntry(msgspec.Struct, frozen=True):
    """One cell as an attempt saw it: its recipe, tasks and checks, and how much was owed."""

    model: str
    benchmark: str
    source: str
    key: str
    """The part that all its answers' keys share, in hex."""
    recipe: Description
    tasks: str
    """The digest of its `TaskList`."""
    repeats: int
    checks: dict[str, CheckEntry]
    metrics: dict[str, Description]
    infrastructure: Description
    source_commit: str | None = None
    group_by: str | None = None
    to_infer: int = 0
    to_grade: int = 0
    reasons: list[str] = []
    agent_file: str | None = None
    """It is in no key, and tells an agent that was renamed and edited from another one."""
    score: str | None = None
    suites: dict[str, Description] = {}
    """The suites that its benchmark is a member of."""
    other_keys: list[str] = []
    """What stands in place of `key` for the tasks that have a sampling of their own."""
    other_limits: list[Description] = []
    """The token limits in those samplings, each as in `{"max_tokens": 256}`."""


class AttemptEntry(msgspec.Struct, frozen=True):
    """The contents of one attempt's file."""

    number: int
    started: str
    bundle: str
    cells: list[CellEntry]
    """The cells that the attempt selected."""
    sweep_cells: list[tuple[str, str]]
    """The model and benchmark of every cell, selected or not."""
    pins: list[Description]
    infrastructure: Description
    owed_version: str
    limit: int | None = None
    retry_failed: bool = False
    flags: list[str] | None = None
    """Those that shaped its plan, each with its value, as in `--limit 300`. The first release recorded none."""
    last_copy: int | None = None
    """As `Checkpoint.last_copy` was when it began. The first release didn't record that."""
    currency: str = DOLLARS
    checks_replies: bool = False
    """False for an attempt of a release that took some faults for answers. `audit.py` reads its records again."""
    launched: list[EngineLaunch] = []
    usage: dict[str, Usage] = {}
    """Usage by model. It is saved while the attempt runs, and committed_usage.py adds what a kill left out."""
    observed: dict[str, dict[str, str]] = {}
    """By model: the GPU type and the engine's version, where they could be found out."""
    states: dict[str, str] = {}
    ended: str | None = None
    """None while the attempt runs, and if it was killed. The counts below then lag behind its records."""
    stopped: str | None = None
    inferred: int = 0
    graded: int = 0
    judged: int = 0


class Attempts:
    """A run's attempt entries. Call `refresh` to read them."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_name: dict[str, AttemptEntry | None] = {}

    @property
    def entries(self) -> list[AttemptEntry]:
        """The entries that could be read, latest first."""
        return sorted(filter(None, self._by_name.values()), key=lambda entry: -entry.number)

    def refresh(self) -> bool:
        """Read the attempts that are new, and say whether there were any."""
        new = self._unread()
        with ThreadPoolExecutor(16) as threads:
            self._by_name |= zip(new, threads.map(self._load, new), strict=True)
        return bool(new)

    def forget_after(self, number: int) -> None:
        """Leave the later attempts out of `entries`."""
        self._by_name |= {_name_of(entry): None for entry in self.entries if entry.number > number}

    def has_unread(self) -> bool:
        """Whether another process has begun an attempt since the last `refresh`."""
        return bool(self._unread())

    def begin(self, entry: AttemptEntry, after: int) -> AttemptEntry:
        """Store the entry under the next free number above `after`, and return it with that number."""
        first = max(after, _highest_number(self._by_name)) + 1
        for number in range(first, first + _NUMBERS_TRIED):
            entry = msgspec.structs.replace(entry, number=number)
            name = _name_of(entry)
            self._by_name[name] = None  # From the moment it is stored, `has_unread` must know it for this process's.
            if self._store.swap(name, _encoded(entry), None):
                self._check_listed(name)
                self._by_name[name] = entry
                return entry
            del self._by_name[name]
            time.sleep(_PAUSE_SECONDS)
        raise StoreError(
            f"the store {self._store.location} says that attempts {first} to {number} exist, though it listed none of "
            "them. Nothing was bought. Check its URL and its server, or name another store."
        )

    def update(self, entry: AttemptEntry) -> None:
        self._store.put(_name_of(entry), _encoded(entry))
        self._by_name[_name_of(entry)] = entry

    def amend_latest(self, amended: Callable[[AttemptEntry], AttemptEntry]) -> None:
        """Read the latest entry from now on as this function gives it. Nothing is written."""
        for entry in self.entries[:1]:
            self._by_name[_name_of(entry)] = amended(entry)

    def save_latest(self, amended: Callable[[AttemptEntry], AttemptEntry]) -> None:
        """Store the latest entry as this function gives it, unless its attempt has ended or writes it meanwhile."""
        for name in [_name_of(entry) for entry in self.entries[:1] if not entry.ended]:
            data, version = self._store.get_versioned(name) or (b"", None)
            if stored := self._decoded(name, data):
                self._by_name[name] = entry = amended(stored)
                if entry != stored:
                    self._store.swap(name, _encoded(entry), version)

    def _unread(self) -> list[str]:
        return [name for name in self._store.sizes(FOLDER) if _NAME.fullmatch(name) and name not in self._by_name]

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

    def _load(self, name: str) -> AttemptEntry | None:
        return self._decoded(name, self._store.get(name) or b"")

    def _decoded(self, name: str, data: bytes) -> AttemptEntry | None:
        try:
            return msgspec.json.decode(data, type=AttemptEntry)
        except (msgspec.DecodeError, UnicodeError) as error:
            where = f"{self._store.location}/{name}"
            log.warning("%s is damaged (%s). No answer is lost, but the plan may explain less.", where, error)
            return None


def latest_number(store: Store) -> int:
    """The number of the last attempt that has begun, or 0."""
    return _highest_number(store.sizes(FOLDER))


def _highest_number(names: Iterable[str]) -> int:
    return max((int(match[1]) for name in names if (match := _NAME.fullmatch(name))), default=0)


def _name_of(entry: AttemptEntry) -> str:
    return f"{FOLDER}/{entry.number:06}.json"


def _encoded(entry: AttemptEntry) -> bytes:
    return msgspec.json.format(msgspec.json.encode(entry)) + b"\n"
