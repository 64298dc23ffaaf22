"""Where runs live: one interface over a folder and S3."""

from pathlib import Path

from owed_loaders.errors import InputError
from owed_loaders.store.base import Store
from owed_loaders.store.folder import FolderStore

__all__ = ["Store", "is_url", "open_store"]


def is_url(location: str) -> bool:
    return "://" in location


def open_store(location: str) -> Store:
    """The store at a path or an s3:// URL. Opening one creates nothing."""
    if location.startswith("s3://"):
        from owed_loaders.store.s3 import S3Store

        return S3Store(location)
    if is_url(location):
        scheme = location.partition("://")[0]
        raise InputError(f"a store can't be a {scheme}:// URL. Give a folder, or s3://bucket/prefix.")
    return FolderStore(Path(location))
