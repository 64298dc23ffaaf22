"""Reads the subsets that a dataset card lists: the `configs` in the YAML at the top of a dataset's README.md."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from owed_loaders.errors import InputError, listing, short_reason, suggest

CARD = "README.md"
_TRUE = ("true", "True", "TRUE", "yes")
_PLAIN_KEYS = {"config_name", "data_dir", "data_files", "default", "description", "version"}
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)


@dataclass(frozen=True)
class SubsetEntry:
    """What a card says of one subset."""

    folder: str
    patterns: Mapping[str, list[str]] | None
    """Each split's files, as globs that start at `folder`. None if the splits are left to the files' names."""
    is_default: bool
    has_options: bool = False
    """Whether it says how to parse the files, as `sep` and `columns` do."""


def read_card(path: Path, name: str) -> Mapping[str, SubsetEntry]:
    """The card's subsets by name, or none if there is no card. `name` is the dataset's, for messages."""
    match = _FRONT_MATTER.match(path.read_text("utf-8-sig", "replace")) if path.is_file() else None
    return _parse(match[1], name) if match and "configs" in match[1] else {}


def default_subset(card: Mapping[str, SubsetEntry]) -> str | None:
    """The subset that is read if none is named."""
    return next((name for name, entry in card.items() if len(card) == 1 or entry.is_default or name == "default"), None)


def check_subset(location: str, subset: str | None, known: Collection[str]) -> None:
    """Refuse a subset that the dataset lacks, or no subset where there is a choice."""
    if subset in known or not (subset or len(known) > 1):
        return
    nearest = suggest(subset, known) if subset else ""
    fault = f'has no subset "{subset}"' if subset else "needs a subset"
    raise InputError(
        f"{location} {fault}. {f'{nearest} ' if nearest.startswith('Did') else ''}"
        f'Set `subset` to one of: {listing(known, 100)}. It can also be a list, or "*".'
    ) from None


def check_inside(name: str, pattern: str) -> None:
    """Refuse a path out of the dataset's folder, since a card is often someone else's work."""
    if os.path.isabs(pattern) or "://" in pattern or ".." in Path(pattern).parts:
        raise InputError(f"{name}: its {CARD} names {pattern}, which is outside the folder. Copy it inside.")


@lru_cache(maxsize=8)
def _parse(text: str, name: str) -> Mapping[str, SubsetEntry]:
    import yaml

    try:
        # This loader leaves every value as text, so that a subset can be called `no` or `2024`.
        configs = yaml.load(text, yaml.BaseLoader).get("configs") or []
        return {
            _text(each["config_name"]): SubsetEntry(
                _text(each.get("data_dir", "")),
                _patterns(each.get("data_files")),
                each.get("default") in _TRUE,
                has_options=not each.keys() <= _PLAIN_KEYS,
            )
            for each in configs
        }
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{name}: the top of its {CARD} is not valid YAML ({short_reason(error)}). Mend it.") from None
    except (AttributeError, KeyError, TypeError):
        raise InputError(
            f"{name}: the `configs` in its {CARD} can't be read. "
            "Write each like {config_name: anatomy, data_files: [{split: test, path: anatomy/test.parquet}]}."
        ) from None


def _patterns(files: Any) -> dict[str, list[str]] | None:
    """Read each spelling of `data_files`. Files that are given with no split are the split `train`."""
    if not files:
        return None
    if isinstance(files, list) and isinstance(files[0], dict):
        files = {each["split"]: each["path"] for each in files}
    by_split = files if isinstance(files, dict) else {"train": files}
    return {split: list(map(_text, paths if isinstance(paths, list) else [paths])) for split, paths in by_split.items()}


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value
