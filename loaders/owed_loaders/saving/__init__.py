"""Saving rows so that loading them gives exactly the same rows."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from owed_loaders.errors import InputError, suggest
from owed_loaders.formats.names import format_of
from owed_loaders.rows import Row
from owed_loaders.saving import text
from owed_loaders.saving.spool import Spool
from owed_loaders.source import cause
from owed_loaders.urls import is_url

__all__ = ["save_rows"]

_FORMATS = ("jsonl", "json", "csv", "tsv", "parquet", "hf")


def save_rows(rows: Iterable[Row], path: Path, format: str | None = None) -> int:
    """Write the rows whole or not at all, and count them. A path with no suffix is a Hugging Face folder."""
    name = str(path)
    if is_url(name) or name.startswith("hf:"):
        raise InputError(f"can't save to {name}: only a path on disk will do. Save there, then upload it.")
    format = _format(Path(path), format)
    packed = name.lower().endswith(".gz")
    target = Path(os.path.realpath(os.path.expanduser(path)))
    try:
        _check_target(target, name, format)
        with tempfile.TemporaryFile() as file:
            # All rows are read before the target is touched, so it may be their source.
            spool = Spool(rows, file, name)
            with _draft(target) as draft:
                _write(spool, draft, format, packed)
            return spool.count
    except OSError as error:
        raise InputError(f"can't save to {name} ({cause(error)}). Mend that, or choose another path.") from None


def _format(path: Path, given: str | None) -> str:
    format = given or (format_of(path.name) if path.suffix else "hf")
    if format is None:
        raise InputError(
            f"can't tell a format from the name {path}. End it in .jsonl, .json, .csv, .tsv or .parquet, "
            "or give it no suffix for a Hugging Face folder."
        )
    if format not in _FORMATS:
        raise InputError(f'can\'t save in the format "{format}". {suggest(format, _FORMATS)}')
    if format in ("parquet", "hf") and path.suffix.lower() == ".gz":
        raise InputError(f"can't save to {path}: only text formats are gzipped. Drop the .gz.")
    return format


def _write(spool: Spool, draft: Path, format: str, packed: bool) -> None:
    if format in ("parquet", "hf"):
        from owed_loaders.saving import tables

        (tables.write_parquet if format == "parquet" else tables.write_dataset)(spool, draft)
    elif format in ("csv", "tsv"):
        text.write_delimited(spool, draft, format, packed)
    else:
        text.write_json(spool, draft, format, packed)


def _check_target(target: Path, name: str, format: str) -> None:
    if not target.exists():
        return
    if format != "hf":
        if not target.is_file():
            raise InputError(f"can't save to {name}: it is there already and is not a file. Choose another path.")
        return
    if not target.is_dir():
        raise InputError(f"can't save a Hugging Face folder to {name}: a file has that name. Choose another path.")
    names = set(os.listdir(target)) - {".DS_Store"}
    own = {"state.json", "dataset_info.json"}
    if names and not (own <= names and all(each.endswith(".arrow") for each in names - own)):
        raise InputError(
            f"can't save to {name}: the folder holds more than one saved dataset's own files, which would be lost. "
            "Choose a new folder."
        )


@contextlib.contextmanager
def _draft(target: Path) -> Iterator[Path]:
    """A hidden path beside the target, which takes its place if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".owed-", dir=target.parent))
    draft, old = scratch / "new", scratch / "old"
    try:
        yield draft
        for written in draft.iterdir() if draft.is_dir() else [draft]:
            with written.open("rb") as file:
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        if target.is_dir():
            # No call replaces a folder that holds files, so the old one steps aside first.
            target.rename(old)
        draft.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(scratch, ignore_errors=True)
