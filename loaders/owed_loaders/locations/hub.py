"""Reads a dataset from the Hugging Face hub, at one known commit.

Left to itself, `datasets` answers most failures with its newest cached copy, of whatever revision. So the revision is
resolved to a commit here first, and only that commit's copy is accepted. When the hub is out of reach, the commit and
the data both come from the Hugging Face libraries' own caches.
"""

import contextlib
import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi, constants, errors

from owed_loaders.errors import InputError, listing, short_reason
from owed_loaders.locations.dataset_card import CARD, SubsetEntry, check_subset, default_subset, read_card
from owed_loaders.locations.saved_dataset import checked_split, quiet_datasets, rows_of
from owed_loaders.spec import Findings, OpenRows, Source, names_several

_TIMEOUT = 15
_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubDataset:
    """A dataset at the commit that its revision stands for, from the hub or else from the cache.

    `mirror_advice` ends the error for a hub that is out of reach.
    """

    def __init__(self, repo: str, source: Source, findings: Findings, mirror_advice: str) -> None:
        self._mirror_advice = mirror_advice
        self._repo, self._source, self._findings = repo, source, findings
        self._outage: str | None = None
        """Why the hub can't be reached, if it can't."""
        with self._library() as datasets:
            self._commit = findings.commit = self._resolve_revision(datasets)

    @cached_property
    def subsets(self) -> list[str]:
        if self._card:
            return list(self._card)
        if self._outage:  # What happens to be cached can't stand for "*".
            return self._source.listed_subsets or ["default"]
        with self._library() as datasets:
            return list(datasets.get_dataset_config_names(_library_path(self._repo), revision=self._commit))

    def open(self, subset: str | None) -> OpenRows:
        source, repo, commit = dataclasses.replace(self._source, subset=subset), self._repo, self._commit
        several = names_several(self._source.subset)
        if several and subset and subset in self._card and (splits := self._card[subset].patterns):
            checked_split(source, splits)  # A subset that lacks the split is never downloaded, so no cache can tell.
        with self._library() as datasets:
            # Asking the hub about each of many subsets is slow, and a commit's cached copy can't be stale.
            dataset = _load_cached(datasets, repo, commit, source) if several or self._outage else None
            if self._outage and dataset is None:
                raise self._not_cached(source)
            if dataset is None:
                dataset = _download(datasets, repo, commit, source)
        if self._outage:
            self._findings.note(
                f"{source.location} was read from the cache, at commit {commit[:12]}, as the hub was not reached."
            )
        else:
            # If the cache can't be written, the only loss is that this revision can't be read offline.
            with contextlib.suppress(OSError):
                _remember_commit(repo, source.revision or "main", commit)
        return lambda: rows_of(dataset, f"{source.location} ({'/'.join(filter(None, [subset, source.split]))})")

    @cached_property
    def _card(self) -> Mapping[str, SubsetEntry]:
        with self._library():
            if not self._outage:
                with contextlib.suppress(errors.EntryNotFoundError):
                    HfApi().hf_hub_download(self._repo, CARD, repo_type="dataset", revision=self._commit)
            return read_card(_card_file(self._repo, self._commit), self._source.location)

    def _resolve_revision(self, datasets: Any) -> str:
        revision = self._source.revision or "main"
        try:
            if datasets.config.HF_HUB_OFFLINE:
                raise errors.OfflineModeIsEnabled("offline mode is on")
            info = HfApi().dataset_info(self._repo, revision=revision, timeout=_TIMEOUT)
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
            raise
        except Exception as error:
            self._outage = short_reason(error)
            if (known := _cached_commit(self._repo, revision)) is None:
                raise self._not_cached(self._source) from None
            return known
        if info.gated:
            HfApi().auth_check(self._repo, repo_type="dataset")
        return str(info.sha)

    def _not_cached(self, source: Source) -> InputError:
        return InputError(
            f"{source.location}: the hub at {constants.ENDPOINT} can't be reached ({self._outage}), "
            f"and the cache has no copy of {_wanted(source)}. Check the network and HF_HUB_OFFLINE, or run once online."
            f" {self._mirror_advice}"
        )

    @contextlib.contextmanager
    def _library(self) -> Iterator[Any]:
        """Give the `datasets` library, and turn what goes wrong in it into a message."""
        with quiet_datasets() as datasets:
            try:
                yield datasets
            except InputError:
                raise
            except Exception as error:  # Two libraries and an HTTP client each have errors of their own.
                raise _explain_error(error, self._repo, self._source) from None


def _library_path(repo: str) -> str:
    """The dataset's name for the library, which would prefer a folder of the same name in the working directory."""
    return f"hf://datasets/{repo}" if os.path.isdir(repo) else repo


def _download(datasets: Any, repo: str, commit: str, source: Source) -> Any:
    """Download and prepare the split at `commit`."""
    path = _library_path(repo)
    try:
        builder = datasets.load_dataset_builder(path, source.subset, revision=commit)
    except ValueError as error:
        if not re.search(r"\bcache\b", str(error)):
            check_subset(source.location, source.one_subset, datasets.get_dataset_config_names(path, revision=commit))
            raise
    else:
        if builder.hash == commit and builder.config.data_files:
            split = checked_split(source, builder.config.data_files)
            builder.download_and_prepare()
            return builder.as_dataset(split=split)
    # The library failed part way, and fell back to its cache.
    if (cached := _load_cached(datasets, repo, commit, source)) is None:
        raise InputError(
            f"{source.location}: the hub failed to serve {_wanted(source)}, and the cache has no copy. Try again."
        )
    return cached


def _wanted(source: Source) -> str:
    """The revision and subset that were asked for, in words for a message."""
    subset = f' of the subset "{source.one_subset}"' if source.one_subset else ""
    return f'revision "{source.revision or "main"}"{subset}'


def _explain_error(error: BaseException, repo: str, source: Source) -> InputError:
    """Turn an error of the Hugging Face libraries into a message that says what to do."""
    chain = [error]
    while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
        chain.append(earlier)
    name, log_in = source.location, "set HF_TOKEN or run `hf auth login`"
    if any(isinstance(each, errors.GatedRepoError) or "gated dataset" in str(each) for each in chain):
        return InputError(f"{name} is gated. Ask for access at {constants.ENDPOINT}/datasets/{repo}, then {log_in}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f'{name} has no revision "{source.revision}". Set `revision` to a branch, tag or commit.')
    if isinstance(error, errors.RepositoryNotFoundError):
        return InputError(f"{name} is not on the hub, or is private. Check its name, or {log_in}.")
    if "scripts are no longer supported" in str(error):
        return InputError(f'{name} needs a loading script, which is never run. Try `revision` "refs/convert/parquet".')
    return InputError(
        f"{name} can't be loaded ({short_reason(error.__cause__ or error)}). Check it on the hub, or try again."
    )


def _cached_commit(repo: str, revision: str) -> str | None:
    """The commit that a revision stood for when it was last seen."""
    if _COMMIT.fullmatch(revision):
        return revision
    ref = _ref_file(repo, revision)
    commit = ref.read_text().strip() if ref and ref.is_file() else ""
    return commit if _COMMIT.fullmatch(commit) else None


def _remember_commit(repo: str, revision: str, commit: str) -> None:
    """Record in the cache which commit `revision` stands for, so that it can be read offline."""
    if (ref := _ref_file(repo, revision)) and _cached_commit(repo, revision) != commit:
        ref.parent.mkdir(parents=True, exist_ok=True)
        temporary = _cache_folder(repo) / f".{os.urandom(8).hex()}.draft"
        temporary.write_text(commit)
        temporary.replace(ref)


def _load_cached(datasets: Any, repo: str, commit: str, source: Source) -> Any | None:
    """Load the split from the cache, or return None if it was never prepared from this exact commit."""
    owner, _, name = repo.rpartition("/")
    folder = "___".join(filter(None, [owner, datasets.naming.camelcase_to_snakecase(name)]))
    root = Path(datasets.config.HF_DATASETS_CACHE).expanduser() / folder
    # The layout is subset/version/commit.
    copies = {path.parents[2].name: path.parent for path in sorted(root.glob(f"*/*/{commit}/dataset_info.json"))}
    subset = source.one_subset or _default_subset(repo, commit)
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
    card = read_card(_card_file(repo, commit), f"hf:{repo}")
    return default_subset(card) if card else "default"


def _card_file(repo: str, commit: str) -> Path:
    return _cache_folder(repo) / "snapshots" / commit / CARD


def _cache_folder(repo: str) -> Path:
    return Path(constants.HF_HUB_CACHE) / f"datasets--{repo.replace('/', '--')}"


def _ref_file(repo: str, revision: str) -> Path | None:
    parts = revision.split("/")
    return None if {"", ".", ".."} & set(parts) else _cache_folder(repo).joinpath("refs", *parts)
