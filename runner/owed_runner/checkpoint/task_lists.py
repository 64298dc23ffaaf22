"""The tasks that an attempt saw, as digests. They let a plan say which tasks changed, and how."""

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
    """Each column has one digest a task."""

    key: Keys
    """Its part of an answer's key: the prompt, and which occurrence of that prompt it is."""
    id: Keys
    """NO_ID where the benchmark names no id column."""
    row: Keys
    """The row, and which occurrence of that row it is."""
    prompt: Keys
    target: Keys
    files: Sequence[str] | None = None
    """Where tasks have files: JSON of their digests by name, the visible and then the hidden."""

    def __len__(self) -> int:
        return len(self.key)

    @cached_property
    def digest(self) -> str:
        """The same in any order of the rows."""
        order = np.argsort(self.row.view(">u8")[::2].astype(np.uint64))
        return keys.combined(*(getattr(self, name)[order].tobytes() for name in _SCHEMA.names)).hex()


_SCHEMA = pa.schema([(field.name, pa.binary(keys.SIZE)) for field in dataclasses.fields(TaskList)[:-1]])
_WITH_FILES = _SCHEMA.append(pa.field("files", pa.large_string()))


class TaskLists:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[str, TaskList | None] = {}

    def get(self, digest: str) -> TaskList | None:
        if digest not in self._read:
            self._read[digest] = self._load(_name_of(digest))
        return self._read[digest]

    def save(self, lists: list[TaskList]) -> None:
        stored = self._store.sizes(_FOLDER)
        for digest, tasks in {each.digest: each for each in lists}.items():
            if _name_of(digest) not in stored or self._read.get(digest, tasks) is None:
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
