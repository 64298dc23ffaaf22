"""The object store that holds a run: one interface over a folder and S3.

`open_store` picks `folder.py` or `s3.py` by the location. Both implement the `Store` protocol, whose `swap` is the
compare-and-swap that a run's lease is built on.
"""

from pathlib import Path
from typing import Protocol

from owed_loaders.store.folder import FolderStore
from owed_loaders.urls import is_url, split_s3

__all__ = ["Store", "bucket_and_prefix", "is_url", "open_store"]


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
        """The object's content, and its version to pass to `swap`."""

    def put(self, name: str, data: bytes) -> None: ...

    def swap(self, name: str, data: bytes, version: str | None) -> str | None:
        """Write the object only if it has this version, or for None, only if it is absent.

        Return the new version, or None if the condition doesn't hold. A refusal for any other reason is a StoreError.
        """

    def delete(self, name: str) -> None: ...


def bucket_and_prefix(url: str) -> tuple[str, str]:
    """Split a store's s3:// URL, and refuse any other URL."""
    return split_s3(url, "a store", "Give a folder, or s3://bucket/prefix.")


def open_store(location: str) -> Store:
    """The store at a path or an s3:// URL. Opening one creates nothing."""
    if is_url(location):
        bucket_and_prefix(location)  # Refuse a bad URL before boto3, which is slow to import.
        from owed_loaders.store.s3 import S3Store

        return S3Store(location)
    path = Path(location)
    return FolderStore(path.absolute() if is_url(str(path)) else path)  # A Path drops the ./ of ./s3:/x.
