"""The functions that read and save tasks without opening a run: `tasks` and `save_tasks`.

This module doesn't use `arguments.py`, which would import the planner just to read a file.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack

from owed_loaders.errors import InputError
from owed_loaders.rows import Row
from owed_loaders.saving import save_rows
from owed_loaders.sources import Source
from owed_runner.commands.tasks import Task, source_rows, sweep_tasks


class SourceFlags(TypedDict, total=False):
    """How to read a source. These are the keys that a benchmark has for it in a sweep file."""

    split: str | None
    subset: str | Sequence[str] | None
    revision: str | None
    format: str | None
    delimiter: str | None
    encoding: str | None
    header_row: int | None


def tasks(
    source: str | os.PathLike[str] | Mapping[str, Any],
    *,
    limit: int | None = None,
    benchmark: str | Sequence[str] = (),
    set: str | Sequence[str] = (),
    **options: Unpack[SourceFlags],
) -> Iterator[Row] | Iterator[Task]:
    """Yield a source's rows as dicts. For a sweep (.toml, or a dict), yield its tasks with prompts and targets."""
    unsaved = None
    if isinstance(source, Mapping):
        from owed_runner.sweep.from_python import from_python

        unsaved = from_python(source)
        name = unsaved.label
    else:
        name = os.fspath(source)
    if limit is not None and limit < 1:
        raise InputError("--limit must be 1 or more.")
    if not unsaved and not name.lower().endswith(".toml"):
        if benchmark or set:
            raise InputError(f"--benchmark and --set are for a sweep file, and {name} is a source. Drop them.")
        return source_rows(Source(name, **options), limit)
    for option, value in options.items():
        if value is not None:
            raise InputError(f"{name} is a sweep, so {option} goes in its benchmark, or in --set.")
    benchmarks, settings = ([each] if isinstance(each, str) else each for each in (benchmark, set))
    return sweep_tasks(unsaved or Path(name), benchmarks, settings, limit)


def save_tasks(rows: Iterable[Row | Task], path: str | os.PathLike[str], format: str | None = None) -> int:
    """Save rows so that they load back unchanged, and count them. A path with no suffix is a Hugging Face folder."""
    return save_rows((row.task if isinstance(row, Task) else row for row in rows), Path(path), format)
