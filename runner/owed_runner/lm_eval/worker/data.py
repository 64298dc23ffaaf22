"""Stands in for `datasets.load_dataset` while lm-eval builds a snapshot.

It reads a hub dataset from the mirror if that has it, and else at one known commit. Local files are read afresh, since
the library's own cache goes by their dates.
"""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from owed_loaders.errors import InputError, short_reason
from owed_loaders.mirror import mirrored, verified_commit
from owed_runner.lm_eval.cache import UNREACHABLE
from owed_runner.lm_eval.worker.watching import DependencyRecorder


class DatasetLoader:
    def __init__(self, datasets: Any, mirror: Path | None, recorder: DependencyRecorder) -> None:
        """Put itself in the library's place. Do that before a task's code can import the function by name."""
        self._datasets, self._load, self._mirror, self._recorder = datasets, datasets.load_dataset, mirror, recorder
        self._scratch = tempfile.mkdtemp()
        self.commits: set[str | None] = set()
        """Of every dataset that was read, with None for one that came from no known commit."""
        self.notices: dict[str, None] = {}
        datasets.load_dataset = self.load
        # lm-eval runs `process_docs` again and again, and one that shuffles needs the cache of `map` to give the same
        # documents each time. That cache can miss an edit, so it lasts only for this build.
        datasets.Dataset._get_cache_file_path = lambda _, fingerprint: f"{self._scratch}/cache-{fingerprint}.arrow"
        datasets.disable_progress_bars()

    def load(self, path: str, name: str | None = None, *arguments: Any, **options: Any) -> Any:
        with self._recorder.paused():
            if self._mirror:
                self._recorder.note("path", str(self._mirror / path))
            self._recorder.note("path", os.path.abspath(path))
            folder = mirrored(self._mirror, path) or (Path(path) if os.path.isdir(path) else None)
            is_format = path in self._datasets.packaged_modules._PACKAGED_DATASETS_MODULES
            for pattern in _patterns(options.get("data_files")):
                if "://" in pattern:
                    self._recorder.is_complete = False
                elif folder or is_format:
                    self._recorder.note(
                        "pattern", os.path.abspath(os.path.join(folder or options.get("data_dir") or "", pattern))
                    )
            if not folder and not is_format:
                return self._from_hub(path, name, arguments, options)
            if root := folder or options.get("data_dir"):
                self._recorder.note("tree", os.path.abspath(root))
            if folder and (revision := options.pop("revision", None)) and not verified_commit(folder, revision):
                self.notices[f"{path} was read from a folder, which may not hold the task's revision {revision}."] = (
                    None
                )
            self.commits.add(None)
            # The library names a folder's cache by the last part of its path alone.
            options["cache_dir"] = os.path.join(self._scratch, path.replace("/", "--"))
            try:
                return self._load(str(folder or path), name, *arguments, **options)
            except Exception as error:
                raise InputError(
                    f"the dataset {folder or path} can't be read ({_reason(error)}). Mend its files, or the task's "
                    f"dataset_name and dataset_kwargs. Paths start at {os.getcwd()}."
                ) from None

    def _from_hub(self, path: str, name: str | None, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        commit = self._recorder.note("dataset", f"{path}@{options.get('revision') or 'main'}").fingerprint
        is_known = commit != UNREACHABLE
        self.commits.add(commit if is_known else None)
        try:
            dataset = self._load(path, name, *arguments, **(options | {"revision": commit} if is_known else options))
        except Exception as error:  # Two libraries and an HTTP client each have errors of their own.
            where = f"is not in the mirror {self._mirror}, and" if self._mirror else "is in no mirror, and"
            raise InputError(
                f"the dataset {path} {where} the hub did not give it ({_reason(error)}). Check the network and, for a "
                f"gated dataset, HF_TOKEN. Or set hub_mirror to a folder that holds {path}."
            ) from None
        # The library answers most failures with its newest cached copy, of whatever commit.
        if not is_known or not all(commit in file for file in _cache_files(dataset)):
            self._recorder.is_complete = False
            self.commits.add(None)
            self.notices[f"{path} was read from the cache of datasets, as the hub did not give it."] = None
        return dataset


def _patterns(data_files: Any) -> Iterator[str]:
    if isinstance(data_files, str):
        yield data_files
    elif data_files:
        for each in data_files.values() if isinstance(data_files, dict) else data_files:
            yield from _patterns(each)


def _cache_files(dataset: Any) -> Iterator[str]:
    for split in dataset.values() if isinstance(dataset, dict) else [dataset]:
        yield from (each["filename"] for each in getattr(split, "cache_files", ()))


def _reason(error: BaseException) -> str:
    """The library wraps a fault in a file in an error that says only that something went wrong."""
    return short_reason(
        error.__cause__ if type(error).__name__ == "DatasetGenerationError" and error.__cause__ else error
    )
