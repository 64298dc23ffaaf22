"""Identifies the weights that a `model` names: by their hub commit, or by a fingerprint of the local files."""

import hashlib
import json
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from owed_loaders.errors import InputError
from owed_runner.models.engines import gguf
from owed_runner.sweep.schema import PinSection

_HUB_ID = re.compile(r"[\w][\w.-]*(/[\w.-]+(:[\w./-]+)?)?")
"""A repository on the hub. What follows a colon picks one of its GGUF files."""
_COMMIT = re.compile(r"[0-9a-f]{40}")
# What a trainer keeps beside a model and often deletes later. No engine reads it.
_NOT_THE_MODEL = re.compile(
    r"\..*|.*\.(md|log)|LICENSE.*|.*_results\.json"
    r"|(optimizer|scheduler|scaler|rng_state|trainer_state|training_args|events\.out).*(?<!\.gguf)"
)
# What is left of a checkpoint when only its large files are deleted.
_NOT_WEIGHTS = re.compile(
    r"(.*_)?config\.json|.*\.index\.json|.*\.jinja|(tokenizer|vocab|merges|special_tokens_map|added_tokens)\.\w+"
    r"|chat_template\.json"
)
_READ_WHOLE_BYTES = 64 << 20
_LONGEST_HEADER = 100_000_000
_WINDOW_BYTES = 4096
_WINDOWS_PER_TENSOR = 8


class _Tensor(NamedTuple):
    """The range of bytes that a tensor takes in its file."""

    start: int
    end: int
    experts: int = 1
    """A tensor of three dimensions may be a stack of matrices that are trained separately, so each is sampled."""


def resolve(model: str, revision: str | None, folder: Path, recorded: Iterable[PinSection]) -> PinSection:
    """Pin the weights that `model` names.

    `recorded` holds what earlier attempts resolved, latest first. A hub id keeps its recorded commit, and local weights
    that have since been deleted keep their recorded fingerprint.
    """
    path = Path(os.path.normpath(folder / os.path.expanduser(model)))
    known = next((pin for pin in recorded if (pin.model, pin.revision) == (model, revision)), None)
    if path.exists() and _model_files(path) and not (known and _weights_were_deleted(path)):
        return PinSection(model=model, revision=revision, fingerprint=fingerprint(path), folder=str(path))
    if known:
        return known
    if path.exists() or not _HUB_ID.fullmatch(model):
        raise InputError(f'"{model}" is neither a folder of weights nor a hub id. Paths start at {folder}.')
    return PinSection(model=model, revision=revision, commit=_hub_commit(model.partition(":")[0], revision))


def mismatch(pin: PinSection) -> str | None:
    """Why the files on disk are not the pinned weights, or None if they are.

    An engine must not start on other weights, since its answers would be stored under the wrong keys.
    """
    if pin.folder is None:
        return None
    path = Path(pin.folder)
    try:
        if path.exists() and fingerprint(path) == pin.fingerprint:
            return None
    except InputError as error:
        return str(error).removesuffix(".")
    if not path.exists() or _weights_were_deleted(path):
        return f"its weights are not at {path}"
    return f"the weights at {path} are no longer those that were planned. Run the sweep file again"


def fingerprint(path: Path) -> str:
    """Hash a file or folder of weights without reading all of it.

    Small files are hashed whole. Of a large one, every tensor is sampled, which is enough because training changes a
    tensor throughout, or not at all.
    """
    total = hashlib.sha256()
    try:
        for file in _model_files(path):
            size = file.stat().st_size
            name = str(file.relative_to(path)) if path.is_dir() else "."
            total.update(json.dumps([name, size]).encode())
            with open(file, "rb") as data:
                for start, end in _spans_to_hash(data, size):
                    for at in range(start, min(end, size), _READ_WHOLE_BYTES):
                        total.update(os.pread(data.fileno(), min(end - at, _READ_WHOLE_BYTES), at))
    except OSError as error:
        raise InputError(f"the weights at {error.filename or path} can't be read ({error.strerror}).") from None
    return total.hexdigest()[:32]


def _model_files(path: Path) -> list[Path]:
    """The files that make up the model, without what a trainer keeps beside it."""
    if not path.is_dir():
        return gguf.parts(path)
    files = {*path.iterdir(), *path.glob("additional_chat_templates/*")}
    files.update(shard for index in path.glob("*.index.json") for shard in _indexed_shards(index))
    return sorted(file for file in files if file.is_file() and not _NOT_THE_MODEL.fullmatch(file.name))


def _indexed_shards(index: Path) -> set[Path]:
    """The shards that an index names, which may be in a subfolder."""
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return {index.parent / name for name in names if not os.path.isabs(name)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return set()


def _weights_were_deleted(path: Path) -> bool:
    return path.is_dir() and all(_NOT_WEIGHTS.fullmatch(file.name) for file in _model_files(path))


def _spans_to_hash(data: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """The ranges of a file to hash: everything outside its tensors, and some windows on each tensor.

    A file of unknown layout is hashed whole, since a tensor could be anywhere in it.
    """
    tensors = (
        []
        if size <= _READ_WHOLE_BYTES
        else _gguf_tensors(data, size) or _safetensors_tensors(data, size) or _zip_tensors(data)
    )
    read_to = 0
    for tensor in tensors:
        yield read_to, tensor.start
        yield from _windows(tensor.start, tensor.end, max(_WINDOWS_PER_TENSOR, tensor.experts))
        read_to = tensor.end
    yield read_to, size


def _safetensors_tensors(data: BinaryIO, size: int) -> list[_Tensor]:
    """The tensors of a safetensors file, which opens with a length and then a JSON header of that length."""
    data.seek(0)
    if (length := int.from_bytes(data.read(8), "little")) > min(size, _LONGEST_HEADER):
        return []
    try:
        entries = [entry for name, entry in json.loads(data.read(length)).items() if name != "__metadata__"]
        spans = [(*map(int, entry["data_offsets"]), _experts(entry.get("shape", ()))) for entry in entries]
        tensors = sorted(_Tensor(8 + length + start, 8 + length + end, experts) for start, end, experts in spans)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return []
    return tensors if all(8 + length <= tensor.start <= tensor.end <= size for tensor in tensors) else []


def _gguf_tensors(data: BinaryIO, size: int) -> list[_Tensor]:
    if not (header := gguf.read_header(data)):
        return []
    ends = [*(start for start, _ in header.tensors[1:]), size]
    return [_Tensor(start, end, _experts(shape)) for (start, shape), end in zip(header.tensors, ends, strict=False)]


def _zip_tensors(data: BinaryIO) -> list[_Tensor]:
    """The tensors of a `torch.save` archive, which has a member for each.

    The archive's directory, which is hashed whole, has their checksums.
    """
    try:
        with zipfile.ZipFile(data) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return []
    return sorted(_Tensor(each.header_offset, each.header_offset + each.compress_size) for each in members)


def _experts(shape: Sequence[int]) -> int:
    return int(shape[0]) if len(shape) > 2 else 1


def _windows(start: int, end: int, count: int) -> Iterator[tuple[int, int]]:
    """`count` evenly spaced windows on a range, or the whole range if it is short."""
    if end - start <= count * _WINDOW_BYTES:
        yield start, end
        return
    for index in range(count):
        at = start + (end - start - _WINDOW_BYTES) * index // (count - 1)
        yield at, at + _WINDOW_BYTES


def _hub_commit(model: str, revision: str | None) -> str:
    """Ask the hub for a revision's commit. If it doesn't answer, use the one in the local cache."""
    if revision and _COMMIT.fullmatch(revision):
        return revision
    import huggingface_hub
    from huggingface_hub import constants

    try:
        return str(huggingface_hub.HfApi().model_info(model, revision=revision, timeout=20).sha)
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        cached = Path(constants.HF_HUB_CACHE, f"models--{model.replace('/', '--')}", "refs", revision or "main")
        if cached.is_file():
            return cached.read_text().strip()
        cause = " ".join(str(error).split())[:160]
        raise InputError(
            f'"{model}" is no folder here, is not in the Hugging Face cache, and the hub did not give it ({cause}). '
            "Check the name and revision, and HF_TOKEN if it is gated."
        ) from None
