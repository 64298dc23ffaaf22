"""Keeps a driver that has lost its lease from overwriting the files of the one that took over."""

import contextlib
from collections.abc import Callable, Iterator

from owed_loaders.errors import StoreError
from owed_loaders.store import Store


class LeaseLost(StoreError):
    """A write was refused because this driver no longer holds the lease. Trying again can't help."""


class GuardedStore:
    """A `Store` that, inside `guarded_by`, makes a check before each write and each deletion."""

    def __init__(self, store: Store) -> None:
        self.unguarded = store
        self.check: Callable[[], None] = lambda: None
        """Raises StoreError unless this process may write now."""

    @contextlib.contextmanager
    def guarded_by(self, check: Callable[[], None]) -> Iterator[None]:
        before, self.check = self.check, check
        try:
            yield
        finally:
            self.check = before

    @property
    def location(self) -> str:
        return self.unguarded.location

    def sizes(self, folder: str) -> dict[str, int]:
        return self.unguarded.sizes(folder)

    def get(self, name: str) -> bytes | None:
        return self.unguarded.get(name)

    def get_range(self, name: str, start: int, length: int) -> bytes | None:
        return self.unguarded.get_range(name, start, length)

    def get_versioned(self, name: str) -> tuple[bytes, str] | None:
        return self.unguarded.get_versioned(name)

    def put(self, name: str, data: bytes) -> None:
        self.check()
        self.unguarded.put(name, data)

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        self.check()
        return self.unguarded.swap(name, data, version)

    def delete(self, name: str) -> None:
        self.check()
        self.unguarded.delete(name)
