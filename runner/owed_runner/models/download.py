"""Putting a hub model's files in the Hugging Face cache, where its engine will find them, before it has GPUs.

A repository often holds the same weights in several formats. Only the one that the engine reads is downloaded.
"""

import os
import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from owed_loaders.errors import InputError
from owed_runner.models.engines import flags, gguf
from owed_runner.models.engines.base import GGUF_FILES, MISTRAL_FILES, TRANSFORMERS_FILES, Engine
from owed_runner.models.serving import Download
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

_BY_LOAD_FORMAT = {"mistral": MISTRAL_FILES, "gguf": GGUF_FILES, "pt": ("*.pt",), "npcache": ("*.bin",), "dummy": ()}
_SMALL_FILES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".py")
"""The endings of a model's settings, its tokenizer and its own code."""
_FILES_AT_ONCE = 8


def download_for(section: ModelSection, engine: Engine, weights: PinSection | None) -> Download | None:
    """What to download ahead of this model's engine, or None if its weights are local or left to the engine."""
    if not (section.download_first and weights and weights.commit):
        return None
    load_format, cache = (
        next(iter(flags.values(section, flag) or ()), None) for flag in ("--load-format", "--download-dir")
    )
    if ":" in weights.model:
        formats: tuple[str, ...] = GGUF_FILES
    elif load_format in (None, "auto"):
        formats = engine.weight_files
    else:
        formats = _BY_LOAD_FORMAT.get(str(load_format), TRANSFORMERS_FILES)
    # A relative folder would be inside the one that the engine starts in, which doesn't exist yet.
    if not formats or (cache and not os.path.isabs(cache)):
        return None
    return Download(weights.model, weights.commit, formats, cache)


def missing_files(download: Download) -> list[str]:
    """The files to download on this node, which are none if it has the weights. Raises InputError if it can't tell."""
    import huggingface_hub

    def is_missing(name: str) -> bool:
        found = huggingface_hub.try_to_load_from_cache(download.repository, name, download.cache, download.commit)
        return not isinstance(found, str)

    try:
        names = huggingface_hub.HfApi().list_repo_files(download.repository, revision=download.commit)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        raise InputError(f"the hub did not list {download.repository} ({_cause(error)}).") from None
    weights, small = needed_files(download, names)
    return list(filter(is_missing, small + weights)) if any(map(is_missing, weights)) else []


def needed_files(download: Download, names: Sequence[str]) -> tuple[list[str], list[str]]:
    """Of a repository's files, the weights that the engine will read, and the small files that go with them."""
    if download.formats == GGUF_FILES:
        pin = PinSection(model=download.model, commit=download.commit)
        return [str(part) for part in gguf.parts(gguf.choose(pin, map(Path, names)))], []
    top = [name for name in names if "/" not in name]
    by_format = ([name for name in top if fnmatchcase(name, pattern)] for pattern in download.formats)
    return next(filter(None, by_format), []), [name for name in top if name.endswith(_SMALL_FILES)]


def download_files(download: Download, names: Sequence[str]) -> None:
    """Raises InputError at the first file that can't be downloaded."""
    import huggingface_hub

    def fetch(name: str) -> None:
        try:
            huggingface_hub.hf_hub_download(
                download.repository, name, revision=download.commit, cache_dir=download.cache
            )
        except Exception as error:  # As above.
            is_gated = isinstance(error, huggingface_hub.errors.GatedRepoError)
            advice = (
                "It is gated: accept its terms on the hub, and set HF_TOKEN"
                if is_gated
                else "Run again, or set download_first = false if its engine gets the weights another way"
            )
            raise InputError(
                f"{name} of {download.repository} could not be downloaded on {socket.gethostname()} "
                f"({_cause(error)}). {advice}."
            ) from None

    threads = ThreadPoolExecutor(_FILES_AT_ONCE)
    try:
        list(threads.map(fetch, names))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _cause(error: Exception) -> str:
    """The start of an error's text. It is cut between words, so that a token in it is whole and can be redacted."""
    return " ".join(str(error).split()[:40])
