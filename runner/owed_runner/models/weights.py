"""Which weights a `model` stands for: a hub commit, or the fingerprint of a local folder."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from owed_loaders.errors import InputError
from owed_runner.sweep.schema import PinSection

_HUB_ID = re.compile(r"[\w][\w.-]*(/[\w.-]+)?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
# What a trainer keeps beside a model and often deletes later. No engine reads it.
_NOT_THE_MODEL = re.compile(
    r"\..*|.*\.(md|log)|LICENSE.*|(optimizer|scheduler|scaler|rng_state|trainer_state|training_args|events\.out).*"
    r"|.*_results\.json"
)
_WHOLE = 64 << 20
_WINDOW = 4096
_WINDOWS_A_TENSOR = 8
_WINDOWS_A_FILE = 4096


def resolve(model: str, revision: str | None, folder: Path, recorded: Iterable[PinSection]) -> PinSection:
    """`recorded` holds what earlier attempts resolved, latest first. A hub id keeps its commit."""
    path = Path(os.path.normpath(folder / os.path.expanduser(model)))
    if path.exists() and _model_files(path):
        return PinSection(model=model, revision=revision, fingerprint=fingerprint(path), folder=str(path))
    for pin in recorded:
        if (pin.model, pin.revision) == (model, revision):
            return pin
    if path.exists() or not _HUB_ID.fullmatch(model):
        raise InputError(f'"{model}" is neither a folder of weights nor a hub id. Paths start at {folder}.')
    return PinSection(model=model, revision=revision, commit=_hub_commit(model, revision))


def mismatch(pin: PinSection) -> str | None:
    """Why an engine must not start on these weights: its answers would be stored as those of others."""
    if pin.folder is None:
        return None
    path = Path(pin.folder)
    if not path.exists():
        return f"its weights are not at {path}"
    if fingerprint(path) != pin.fingerprint:
        return f"the weights at {path} are no longer those that were planned. Run the sweep file again"
    return None


def fingerprint(path: Path) -> str:
    """Small files whole, and samples from every tensor: training changes a tensor throughout, or not at all."""
    total = hashlib.sha256()
    try:
        for file in _model_files(path):
            size = file.stat().st_size
            total.update(json.dumps([str(file.relative_to(path)), size]).encode())
            with open(file, "rb", buffering=0) as data:
                for start, length in _spans(data, size, file.suffix):
                    total.update(os.pread(data.fileno(), length, start))
    except OSError as error:
        raise InputError(f"the weights at {error.filename or path} can't be read ({error.strerror}).") from None
    return total.hexdigest()[:32]


def _model_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [*path.iterdir(), *path.glob("additional_chat_templates/*")]
    return sorted(file for file in files if file.is_file() and not _NOT_THE_MODEL.fullmatch(file.name))


def _spans(data: BinaryIO, size: int, suffix: str) -> Iterator[tuple[int, int]]:
    if size <= _WHOLE:
        yield 0, size
    elif suffix == ".safetensors" and (tensors := _tensors(data, size)):
        yield 0, tensors[0][0]
        for start, end in tensors:
            yield from _windows(start, end, _WINDOWS_A_TENSOR)
    else:
        yield from _windows(0, size, _WINDOWS_A_FILE)


def _tensors(data: BinaryIO, size: int) -> list[tuple[int, int]]:
    """Where each tensor starts and ends. A safetensors file opens with a length, then a JSON header that long."""
    length = int.from_bytes(data.read(8), "little")
    try:
        header = json.loads(data.read(min(length, size, _WHOLE)))
        offsets = [entry["data_offsets"] for name, entry in header.items() if name != "__metadata__"]
        return sorted((8 + length + int(start), 8 + length + int(end)) for start, end in offsets)
    except (ValueError, LookupError, TypeError, AttributeError):
        return []


def _windows(start: int, end: int, count: int) -> Iterator[tuple[int, int]]:
    if end - start <= count * _WINDOW:
        yield start, max(0, end - start)
        return
    for index in range(count):
        yield start + (end - start - _WINDOW) * index // (count - 1), _WINDOW


def _hub_commit(model: str, revision: str | None) -> str:
    if revision and _COMMIT.fullmatch(revision):
        return revision
    import huggingface_hub

    try:
        return str(huggingface_hub.HfApi().model_info(model, revision=revision, timeout=20).sha)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        cached = huggingface_hub.try_to_load_from_cache(model, "config.json", revision=revision)
        if isinstance(cached, str):
            return Path(cached).parent.name
        cause = " ".join(str(error).split())[:160]
        raise InputError(
            f'"{model}" is no folder here, is not in the Hugging Face cache, and the hub did not give it ({cause}). '
            "Check the name and revision, and HF_TOKEN if it is gated."
        ) from None
