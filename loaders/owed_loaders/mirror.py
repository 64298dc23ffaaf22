"""Finds a hub dataset in a mirror, a folder that holds copies of datasets as org/name, and the commit of that copy."""

import hashlib
import os
import re
from pathlib import Path

from owed_loaders.errors import InputError

DATASET_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_RECORDS = ".cache/huggingface/download"
"""Where `hf download --local-dir` records each file's commit and digest, on the first two lines of NAME.metadata."""


def mirrored(mirror: Path | None, dataset_id: str) -> Path | None:
    """The folder in which the mirror holds this dataset, or None if it doesn't, or if there is no mirror."""
    if mirror is None or not DATASET_ID.fullmatch(dataset_id):
        return None
    if not os.path.isdir(mirror):
        raise InputError(
            f"the hub mirror {mirror} is not a folder. Correct or remove `hub_mirror`, or else OWED_HUB_MIRROR."
        )
    folder = mirror / dataset_id
    try:
        # Without an owner's name, the id may be that of an owner, whose folder holds only datasets.
        is_there = folder.is_dir() and ("/" in dataset_id or (folder / "README.md").is_file())
    except OSError as error:
        raise InputError(f"{folder}, in the hub mirror, can't be read ({error.strerror}). Check its mode.") from None
    return folder if is_there else None


def verified_commit(folder: Path, revision: str) -> str | None:
    """The commit that `revision` names, if `hf download` took each file in the folder from it and none has changed.

    A copy has no record of branches and tags, so only a commit, or at least its first seven digits, can match.
    """
    if not re.fullmatch(r"[0-9a-f]{7,40}", revision):
        return None
    files = {name for name in _files_under(folder) if not name.startswith(".")}
    records = [name for name in _files_under(folder / _RECORDS) if name.endswith(".metadata")]
    if files != {name.removesuffix(".metadata") for name in records if not name.startswith(".")}:
        return None
    commits = set()
    try:
        for name in files:
            commit, digest, *_ = (folder / _RECORDS / f"{name}.metadata").read_text().split()
            if not commit.startswith(revision) or not _has_digest(folder / name, digest):
                return None
            commits.add(commit)
    except (OSError, ValueError):
        return None
    return commits.pop() if len(commits) == 1 else None


def _files_under(folder: Path) -> list[str]:
    return [os.path.relpath(Path(base, name), folder) for base, _, names in os.walk(folder) for name in names]


def _has_digest(path: Path, digest: str) -> bool:
    """The hub gives a large file its SHA-256, and any other the id of its blob in Git."""
    start = hashlib.sha256() if len(digest) == 64 else hashlib.sha1(b"blob %d\0" % path.stat().st_size)
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: start).hexdigest() == digest
