"""Which weights a `model` stands for: a hub commit, or the fingerprint of a local folder."""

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
"""What follows a colon picks a GGUF file of the repository."""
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
_WHOLE = 64 << 20
_LONGEST_HEADER = 100_000_000
_WINDOW = 4096
_WINDOWS_A_TENSOR = 8


class _Tensor(NamedTuple):
    start: int
    end: int
    experts: int = 1
    """A tensor of three dimensions may be a stack of matrices that are trained apart."""


def resolve(model: str, revision: str | None, folder: Path, recorded: Iterable[PinSection]) -> PinSection:
    """`recorded` holds what earlier attempts resolved, latest first. A hub id keeps its commit."""
    path = Path(os.path.normpath(folder / os.path.expanduser(model)))
    known = next((pin for pin in recorded if (pin.model, pin.revision) == (model, revision)), None)
    if path.exists() and _model_files(path) and not (known and _is_emptied(path)):
        return PinSection(model=model, revision=revision, fingerprint=fingerprint(path), folder=str(path))
    if known:
        return known
    if path.exists() or not _HUB_ID.fullmatch(model):
        raise InputError(f'"{model}" is neither a folder of weights nor a hub id. Paths start at {folder}.')
    return PinSection(model=model, revision=revision, commit=_hub_commit(model.partition(":")[0], revision))


def mismatch(pin: PinSection) -> str | None:
    """Why an engine must not start on these weights: its answers would be stored as those of others."""
    if pin.folder is None:
        return None
    path = Path(pin.folder)
    try:
        if path.exists() and fingerprint(path) == pin.fingerprint:
            return None
    except InputError as error:
        return str(error).removesuffix(".")
    if not path.exists() or _is_emptied(path):
        return f"its weights are not at {path}"
    return f"the weights at {path} are no longer those that were planned. Run the sweep file again"


def fingerprint(path: Path) -> str:
    """Small files whole, and samples from every tensor: training changes a tensor throughout, or not at all."""
    total = hashlib.sha256()
    try:
        for file in _model_files(path):
            size = file.stat().st_size
            name = str(file.relative_to(path)) if path.is_dir() else "."
            total.update(json.dumps([name, size]).encode())
            with open(file, "rb") as data:
                for start, end in _spans(data, size):
                    for at in range(start, min(end, size), _WHOLE):
                        total.update(os.pread(data.fileno(), min(end - at, _WHOLE), at))
    except OSError as error:
        raise InputError(f"the weights at {error.filename or path} can't be read ({error.strerror}).") from None
    return total.hexdigest()[:32]


def _model_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return gguf.parts(path)
    files = {*path.iterdir(), *path.glob("additional_chat_templates/*")}
    files.update(shard for index in path.glob("*.index.json") for shard in _indexed(index))
    return sorted(file for file in files if file.is_file() and not _NOT_THE_MODEL.fullmatch(file.name))


def _indexed(index: Path) -> set[Path]:
    """The shards that an index names, which may be in a subfolder."""
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        return {index.parent / name for name in names if not os.path.isabs(name)}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return set()


def _is_emptied(path: Path) -> bool:
    return path.is_dir() and all(_NOT_WEIGHTS.fullmatch(file.name) for file in _model_files(path))


def _spans(data: BinaryIO, size: int) -> Iterator[tuple[int, int]]:
    """All that is no tensor, and windows on each tensor. A file of an unknown layout could hide one anywhere."""
    tensors = [] if size <= _WHOLE else _in_gguf(data, size) or _in_safetensors(data, size) or _in_zip(data)
    read_to = 0
    for tensor in tensors:
        yield read_to, tensor.start
        yield from _windows(tensor.start, tensor.end, max(_WINDOWS_A_TENSOR, tensor.experts))
        read_to = tensor.end
    yield read_to, size


def _in_safetensors(data: BinaryIO, size: int) -> list[_Tensor]:
    """The file opens with a length, then a JSON header that long."""
    data.seek(0)
    if (length := int.from_bytes(data.read(8), "little")) > min(size, _LONGEST_HEADER):
        return []
    try:
        entries = [entry for name, entry in json.loads(data.read(length)).items() if name != "__metadata__"]
        spans = [(*map(int, entry["data_offsets"]), _experts(entry.get("shape", ()))) for entry in entries]
        tensors = sorted(_Tensor(8 + length + start, 8 + length + end, experts) for start, end, experts in spans)
    except (ValueError, LookupError, TypeError, AttributeError):
        return []
    return tensors if all(8 + length <= tensor.start <= tensor.end <= size for tensor in tensors) else []


def _in_gguf(data: BinaryIO, size: int) -> list[_Tensor]:
    if not (header := gguf.read_header(data)):
        return []
    ends = [*(start for start, _ in header.tensors[1:]), size]
    return [_Tensor(start, end, _experts(shape)) for (start, shape), end in zip(header.tensors, ends, strict=False)]


def _in_zip(data: BinaryIO) -> list[_Tensor]:
    """`torch.save` writes an archive with a member for each tensor. Its directory, read whole, has their checksums."""
    try:
        with zipfile.ZipFile(data) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return []
    return sorted(_Tensor(each.header_offset, each.header_offset + each.compress_size) for each in members)


def _experts(shape: Sequence[int]) -> int:
    return int(shape[0]) if len(shape) > 2 else 1


def _windows(start: int, end: int, count: int) -> Iterator[tuple[int, int]]:
    if end - start <= count * _WINDOW:
        yield start, end
        return
    for index in range(count):
        at = start + (end - start - _WINDOW) * index // (count - 1)
        yield at, at + _WINDOW


def _hub_commit(model: str, revision: str | None) -> str:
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
