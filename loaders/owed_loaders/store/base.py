"""What a store can do."""

from typing import Protocol


class Store(Protocol):
    """Named objects under one location. Names use `/`; a write is seen whole or not at all.

    A missing object is None, never an error. Any other failure is a StoreError.
    """

    @property
    def location(self) -> str: ...

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each object directly in a folder, by its full name, in the order of the names."""

    def get(self, name: str) -> bytes | None: ...

    def get_range(self, name: str, start: int, length: int) -> bytes | None: ...

    def get_versioned(self, name: str) -> tuple[bytes, str] | None:
        """The object, with the version that `swap` takes."""

    def put(self, name: str, data: bytes) -> None: ...

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        """Write only if the object has this version (None: if it is absent). The new version, or None if not."""

    def delete(self, name: str) -> None: ...
