"""tasks/DIGEST.parquet: the tasks that an attempt saw, as digests. They let a plan say which changed, and how."""

import dataclasses
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from owed_loaders.store import Store
from owed_runner.checkpoint import columns, segments
from owed_runner.records import keys
from owed_runner.records.keys import Keys

_FOLDER = "tasks"
NO_ID = bytes(keys.SIZE)
log = logging.getLogger("owed")


@dataclass(frozen=True, eq=False)
class TaskList:
    """A benchmark's tasks as columns of digests, with one entry for each task."""

    key: Keys
    """The task's part of an answer's key: the prompt, and which occurrence of that prompt it is."""
    id: Keys
    """The task's id, or NO_ID where the benchmark names no id column."""
    row: Keys
    """The row, and which occurrence of that row it is."""
    prompt: Keys
    target: Keys
    files: Sequence[str] | None = None
    """If tasks have files: for each task, JSON of their digests by name, first the visible and then the hidden."""

    def __len__(self) -> int:
        return len(self.key)

    @cached_property
    def digest(self) -> str:
        """The digest that names this list. It does not depend on the order of the rows."""
        order = np.argsort(self.row.view(">u8")[::2].astype(np.uint64))
        return keys.combined(*(getattr(self, name)[order].tobytes() for name in _SCHEMA.names)).hex()


_SCHEMA = pa.schema([(field.name, pa.binary(keys.SIZE)) for field in dataclasses.fields(TaskList)[:-1]])
_WITH_FILES = _SCHEMA.append(pa.field("files", pa.large_string()))


class TaskLists:
    """A run's stored task lists. Each is read once, when it is first asked for."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_digest: dict[str, TaskList | None] = {}

    def get(self, digest: str) -> TaskList | None:
        """Return the list, or None if it is missing or damaged."""
        if digest not in self._by_digest:
            self._by_digest[digest] = self._load(_name_of(digest))
        return self._by_digest[digest]

    def save(self, lists: list[TaskList]) -> None:
        """Store each list that is not there yet, or that was found to be damaged."""
        stored = self._store.sizes(_FOLDER)
        for digest, tasks in {each.digest: each for each in lists}.items():
            if _name_of(digest) not in stored or self._by_digest.get(digest, tasks) is None:
                table = pa.Table.from_arrays(
                    [columns.to_arrow(getattr(tasks, name)) for name in _SCHEMA.names], schema=_SCHEMA
                )
                if tasks.files is not None:
                    table = table.append_column(
                        "files", columns.texts_to_arrow([each.encode() for each in tasks.files])
                    )
                self._store.put(_name_of(digest), segments.parquet_bytes(table))

    def _load(self, name: str) -> TaskList | None:
        try:
            table = segments.parse(pa.BufferReader(self._store.get(name) or b""), _WITH_FILES, optional=["files"])
        except segments.Damaged:
            where = f"{self._store.location}/{name}"
            log.warning("%s is missing or damaged. No answer is lost, but the plan may explain less.", where)
            return None
        files = list(map(str, table["files"].to_pylist())) if "files" in table.column_names else None
        return TaskList(**{name: columns.to_numpy(table[name], f"V{keys.SIZE}") for name in _SCHEMA.names}, files=files)


def _name_of(digest: str) -> str:
    return f"{_FOLDER}/{digest}.parquet"
