"""The Hugging Face libraries' own caches, read by commit for when the hub is out of reach."""

import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import DatasetCard, constants

from owed_loaders.errors import InputError, listing
from owed_loaders.places.saved_dataset import checked_split
from owed_loaders.source import Source

_COMMIT = re.compile(r"[0-9a-f]{40}")


def commit_of(repo: str, revision: str) -> str | None:
    """The commit that a revision stood for when it was last seen."""
    if _COMMIT.fullmatch(revision):
        return revision
    ref = _ref(repo, revision)
    commit = ref.read_text().strip() if ref and ref.is_file() else ""
    return commit if _COMMIT.fullmatch(commit) else None


def remember(repo: str, revision: str, commit: str) -> None:
    if (ref := _ref(repo, revision)) and commit_of(repo, revision) != commit:
        ref.parent.mkdir(parents=True, exist_ok=True)
        draft = _folder(repo) / f".{os.urandom(8).hex()}.draft"
        draft.write_text(commit)
        draft.replace(ref)


def load(datasets: Any, repo: str, commit: str, source: Source) -> Any | None:
    """The split as it was prepared from this very commit, if it was."""
    owner, _, name = repo.rpartition("/")
    folder = "___".join(filter(None, [owner, datasets.naming.camelcase_to_snakecase(name)]))
    root = Path(datasets.config.HF_DATASETS_CACHE).expanduser() / folder
    # The layout is subset/version/commit.
    copies = {path.parents[2].name: path.parent for path in sorted(root.glob(f"*/*/{commit}/dataset_info.json"))}
    subset = source.subset or _default_subset(repo, commit)
    if copies and subset is None:
        raise InputError(f"{source.location} needs a subset. Set `subset`; the cache has {listing(copies)}.")
    if subset not in copies:
        return None
    from datasets.packaged_modules.cache.cache import Cache  # type: ignore[import-untyped,unused-ignore]

    builder = Cache(
        repo_id=repo, dataset_name=name, config_name=subset, version=copies[subset].parent.name, hash=commit
    )
    return builder.as_dataset(split=checked_split(source, builder.info.splits))


def _default_subset(repo: str, commit: str) -> str | None:
    """The subset that the hub would serve, which need not be the one that happens to be cached."""
    card = _folder(repo) / "snapshots" / commit / "README.md"
    subsets = (DatasetCard.load(card).data.get("configs") if card.is_file() else None) or [{"config_name": "default"}]
    defaults = (
        each for each in subsets if len(subsets) == 1 or each.get("default") or each["config_name"] == "default"
    )
    return next((str(each["config_name"]) for each in defaults), None)


def _folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"datasets--{repo.replace('/', '--')}"


def _ref(repo: str, revision: str) -> Path | None:
    parts = revision.split("/")
    return None if {"", ".", ".."} & set(parts) else _folder(repo).joinpath("refs", *parts)
