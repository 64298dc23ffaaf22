"""Where runs live: one interface over a folder and S3."""

from pathlib import Path

from owed_loaders.store.base import Store
from owed_loaders.store.folder import FolderStore
from owed_loaders.urls import is_url, split_s3

__all__ = ["Store", "bucket_and_prefix", "is_url", "open_store"]


def bucket_and_prefix(url: str) -> tuple[str, str]:
    """A URL that can't be a store's is refused."""
    return split_s3(url, "a store", "Give a folder, or s3://bucket/prefix.")


def open_store(location: str) -> Store:
    """The store at a path or an s3:// URL. Opening one creates nothing."""
    if is_url(location):
        bucket_and_prefix(location)  # Before boto3, which is slow to import.
        from owed_loaders.store.s3 import S3Store

        return S3Store(location)
    path = Path(location)
    return FolderStore(path.absolute() if is_url(str(path)) else path)  # A Path drops the ./ of ./s3:/x.
