"""Decides which of the files in a folder, or matched by a glob, hold tasks."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from owed_loaders.errors import InputError, listing
from owed_loaders.formats import format_of
from owed_loaders.spec import Findings, Source

_IGNORED_NAME = re.compile(
    r"(~\$|#).*|.*(~|\.(md|rst|bak|tmp|swp|crc|orig|lock))|_(success|metadata|common_metadata)|thumbs\.db|desktop\.ini"
    r"|(readme|licen[cs]e|copying|notice|citation|changelog)([.-](txt|cff|mit|apache))?|dataset_infos?\.json",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev)(?![a-z])")


def is_glob(text: str) -> bool:
    return any(character in text for character in "*?[")


def choose_files(names: Iterable[str], source: Source, findings: Findings) -> list[str]:
    """Return the names to read, sorted. They are relative to the folder, or to the fixed start of the glob."""
    candidates = sorted(name for name in names if not is_ignored(name))
    known = [name for name in candidates if format_of(name)]
    if source.format:
        wanted = source.format.removeprefix("plain-")
        chosen = [name for name in known if format_of(name) == wanted] or known or candidates
    else:
        chosen = known or (candidates if is_glob(source.location) else [])
    if not chosen:
        has = f"It has {listing(candidates, 5)}: set `format` to read those." if candidates else "Check the path."
        raise InputError(
            f"{source.location} has no JSONL, JSON, CSV, TSV or Parquet file. {has} "
            "To read subfolders, use a glob such as **/*.jsonl."
        )
    _refuse_same_stem(chosen, source)
    if skipped := sorted(set(candidates) - set(chosen)):
        findings.note(f"{source.location}: skipped {listing(skipped, 5)}, as not in a format that is being read.")
    splits = sorted({word for name in chosen for word in _SPLIT.findall(name.lower())[:1]})
    if len(splits) > 1:
        findings.note(f"{source.location}: files named {listing(splits)} were all read; a glob can pick one split.")
    return chosen


def is_ignored(name: str) -> bool:
    """Whether a file is skipped without a notice, as hidden files, READMEs, licences and editors' backups are."""
    path = PurePosixPath(name)
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts) or bool(
        _IGNORED_NAME.fullmatch(path.name)
    )


def _refuse_same_stem(names: list[str], source: Source) -> None:
    """Refuse names like tasks.csv and tasks.jsonl side by side, which may hold the same tasks."""
    stems: dict[PurePosixPath, str] = {}
    for name in filter(format_of, names):
        other = stems.setdefault(PurePosixPath(name.removesuffix(".gz")).with_suffix(""), name)
        if other != name:
            raise InputError(
                f"{source.location} has both {other} and {name}, which may be the same tasks twice. "
                "Name one file, or pick one kind with a glob or `format`."
            )
