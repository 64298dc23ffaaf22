"""Datasets on the Hugging Face hub, each read at one known commit.

Left to itself, `datasets` answers most failures with its newest cached copy, of whatever revision.
So the commit is settled here first, and only that commit's copy is accepted.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

from huggingface_hub import HfApi, constants, errors

from owed_loaders.errors import InputError, listing
from owed_loaders.places import hub_cache
from owed_loaders.places.saved_dataset import checked_split, quiet_datasets, rows_of
from owed_loaders.rows import Located
from owed_loaders.source import Findings, Source, cause

_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_TIMEOUT = 15


def read(source: Source, findings: Findings) -> Iterator[Located]:
    name = source.location
    repo = name.removeprefix("hf:").removeprefix("//").removeprefix("datasets/" if "//" in name else "")
    if not _ID.fullmatch(repo):
        raise InputError(f"{name} is no hub id. Write hf:org/name, and give `subset`, `split` and `revision` apart.")
    if source.format not in (None, "hf"):
        raise InputError(f"{name} is a hub dataset, to which `format` doesn't apply. Remove `format`.")
    source.allow_only("subset", "split", "revision", name=name, kind="a hub dataset")
    with quiet_datasets() as datasets:
        try:
            dataset, findings.commit = _load(datasets, repo, source, findings)
        except InputError:
            raise
        except Exception as error:  # Two libraries and an HTTP client each have errors of their own.
            raise _explained(error, repo, source) from None
    return rows_of(dataset, f"{name} ({'/'.join(filter(None, [source.subset, source.split]))})")


def _load(datasets: Any, repo: str, source: Source, findings: Findings) -> tuple[Any, str]:
    revision = source.revision or "main"
    try:
        if datasets.config.HF_HUB_OFFLINE:
            raise errors.OfflineModeIsEnabled("offline mode is on")
        about = HfApi().dataset_info(repo, revision=revision, timeout=_TIMEOUT)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError):
        raise
    except Exception as error:
        known = hub_cache.commit_of(repo, revision)
        cached = hub_cache.load(datasets, repo, known, source) if known else None
        if known is None or cached is None:
            raise InputError(
                f"{source.location}: the hub at {constants.ENDPOINT} can't be reached ({cause(error)}), and the cache "
                f"has no copy of {_wanted(source)}. Check the network and HF_HUB_OFFLINE, or run once online."
            ) from None
        findings.note(f"{source.location} was read from the cache, at commit {known[:12]}, as the hub was not reached.")
        return cached, known
    if about.gated:
        HfApi().auth_check(repo, repo_type="dataset")
    commit = str(about.sha)
    dataset = _download(datasets, repo, commit, source)
    # A cache that can't be written to only costs the offline use of this name.
    with contextlib.suppress(OSError):
        hub_cache.remember(repo, revision, commit)
    return dataset, commit


def _download(datasets: Any, repo: str, commit: str, source: Source) -> Any:
    # The library prefers a folder of the same name in the working directory.
    path = f"hf://datasets/{repo}" if os.path.isdir(repo) else repo
    try:
        builder = datasets.load_dataset_builder(path, source.subset, revision=commit)
    except ValueError as error:
        if not re.search(r"\bcache\b", str(error)):
            _check_subset(source, datasets.get_dataset_config_names(path, revision=commit))
            raise
    else:
        if builder.hash == commit and builder.config.data_files:
            split = checked_split(source, builder.config.data_files)
            builder.download_and_prepare()
            return builder.as_dataset(split=split)
    # The library failed part way, and has turned to its cache.
    if (cached := hub_cache.load(datasets, repo, commit, source)) is None:
        raise InputError(
            f"{source.location}: the hub failed to serve {_wanted(source)}, and the cache has no copy. Try again."
        )
    return cached


def _check_subset(source: Source, subsets: list[str]) -> None:
    if source.subset not in subsets and (source.subset or len(subsets) > 1):
        fault = f'has no subset "{source.subset}"' if source.subset else "needs a subset"
        raise InputError(f"{source.location} {fault}. Set `subset` to one of: {listing(subsets, 100)}.") from None


def _wanted(source: Source) -> str:
    return f'revision "{source.revision or "main"}"' + (f' of the subset "{source.subset}"' if source.subset else "")


def _explained(error: BaseException, repo: str, source: Source) -> InputError:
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
    return InputError(f"{name} can't be loaded ({cause(error.__cause__ or error)}). Check it on the hub, or try again.")
