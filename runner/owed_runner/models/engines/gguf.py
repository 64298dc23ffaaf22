"""GGUF files: reading a header, listing the parts of a split model, and finding a model on the disk or the hub."""

import os
import re
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import msgspec

from owed_loaders.errors import InputError, listing
from owed_runner.sweep.schema import PinSection

_PART = re.compile(r"(.*)-(\d{5})-of-(\d{5})\.gguf")
_STRING, _ARRAY = 8, 9
_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
_LONGEST_KEY, _LONGEST_TEMPLATE = 1 << 16, 1 << 28


class Header(msgspec.Struct, frozen=True):
    """What owed needs from a GGUF file's header."""

    context_length: int | None
    tensors: list[tuple[int, tuple[int, ...]]]
    """Each tensor's offset in the file, and its shape with the outermost dimension first, in the file's order."""
    chat_template: str | None = None


def parts(file: Path) -> list[Path]:
    """All the files of a split model, given any one of them. Any other file is its own only part."""
    if not (match := _PART.fullmatch(file.name)):
        return [file]
    return [file.with_name(f"{match[1]}-{n:05}-of-{match[3]}.gguf") for n in range(1, int(match[3]) + 1)] or [file]


def read_header(data: BinaryIO) -> Header | None:
    """Read a file's header. The result is None if the file is not GGUF 2 or 3, or is cut short."""
    data.seek(0)
    try:
        if data.read(4) != b"GGUF" or _integer(data, "I") not in (2, 3):
            return None
        tensor_count, setting_count = _integer(data, "Q"), _integer(data, "Q")
        settings, template = dict[str, int | None](), None
        for _ in range(setting_count):
            key, kind = _text(data, _LONGEST_KEY), _integer(data, "I")
            if (key, kind) == ("tokenizer.chat_template", _STRING):
                template = _text(data, _LONGEST_TEMPLATE)
            else:
                settings[key] = _value(data, kind)
        tensors = sorted(_tensor(data) for _ in range(tensor_count))
    except (struct.error, KeyError, ValueError, OverflowError, OSError, RecursionError):
        return None
    start = data.tell() + -data.tell() % (settings.get("general.alignment") or 32)
    context = next((value for key, value in settings.items() if re.fullmatch(r"[^.]+\.context_length", key)), None)
    return Header(context, [(start + offset, shape) for offset, shape in tensors], template)


def _tensor(data: BinaryIO) -> tuple[int, tuple[int, ...]]:
    _text(data, _LONGEST_KEY)
    shape = [_integer(data, "Q") for _ in range(_integer(data, "I"))]
    _integer(data, "I")  # The type of its elements.
    return _integer(data, "Q"), tuple(reversed(shape))


def _value(data: BinaryIO, kind: int) -> int | None:
    """Read a setting's value if it is a whole number, and skip it otherwise."""
    if kind == _STRING:
        data.seek(_integer(data, "Q"), os.SEEK_CUR)
    elif kind == _ARRAY:
        kind, count = _integer(data, "I"), _integer(data, "Q")
        if kind in _NUMBERS:
            data.seek(count * struct.calcsize(_NUMBERS[kind]), os.SEEK_CUR)
        else:
            for _ in range(count):
                _value(data, kind)
    elif _NUMBERS[kind] in "fd":
        data.seek(struct.calcsize(_NUMBERS[kind]), os.SEEK_CUR)
    else:
        return _integer(data, _NUMBERS[kind])
    return None


def _text(data: BinaryIO, longest: int) -> str:
    if (length := _integer(data, "Q")) > longest:
        raise ValueError("no such text is this long")
    return data.read(length).decode(errors="replace")


def _integer(data: BinaryIO, code: str) -> int:
    return int(struct.unpack(f"<{code}", data.read(struct.calcsize(code)))[0])


def locate(pin: PinSection) -> Path:
    """The file of the one model that a pin names, or its first file if it is split.

    A model on the hub is downloaded, at the pinned commit, into the Hugging Face cache.
    """
    if pin.folder is None:
        return _download(pin)
    path = Path(pin.folder)
    if path.is_dir():
        path /= _only_model(
            _first_parts(file.relative_to(path) for file in path.iterdir()), pin, "Name its file in model"
        )
    files = parts(path)
    if missing := [file for file in files if not file.exists()]:
        raise InputError(f"{missing[0]} is missing, and llama.cpp needs every part of a split model.")
    return files[0]


def choose(pin: PinSection, files: Iterable[Path]) -> Path:
    """Of a repository's files, the first of the one model that a pin names."""
    repository, _, wanted = pin.model.partition(":")
    models = _first_parts(files)
    named = [model for model in models if Path(wanted) in parts(model)]
    quantized = re.compile(rf"(^|[-./]){re.escape(wanted)}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    if wanted and models and not (models := named or [model for model in models if quantized.search(str(model))]):
        raise InputError(f'{repository} has no GGUF file that "{wanted}" names. Give a file, or a type like Q4_K_M.')
    return _only_model(models, pin, f'Write model = "{repository}:FILE"')


def _download(pin: PinSection) -> Path:
    import huggingface_hub

    repository = pin.model.partition(":")[0]
    first = choose(pin, _hub_files(repository, str(pin.commit)))
    try:
        files = [huggingface_hub.hf_hub_download(repository, str(part), revision=pin.commit) for part in parts(first)]
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{first} could not be downloaded from {repository} ({cause}).") from None
    return Path(str(files[0]))


def _hub_files(repository: str, commit: str) -> list[Path]:
    """List a repository's files. If the hub doesn't answer, list the GGUF files in the local cache."""
    import huggingface_hub
    from huggingface_hub import constants

    try:
        return [Path(name) for name in huggingface_hub.HfApi().list_repo_files(repository, revision=commit)]
    except Exception as error:  # As above.
        snapshot = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots", commit)
        if cached := [file.relative_to(snapshot) for file in snapshot.rglob("*.gguf")]:
            return cached
        cause = " ".join(str(error).split())[:160]
        raise InputError(
            f"the Hugging Face cache has no GGUF file of {repository}, and the hub did not list any ({cause})."
        ) from None


def _first_parts(files: Iterable[Path]) -> list[Path]:
    """The first file of each model among these files. An `mmproj` file is a vision projector, and not a model."""
    chosen = (file for file in files if file.suffix == ".gguf" and not re.search(r"^\.|mmproj", file.name))
    return sorted({parts(file)[0] for file in chosen})


def _only_model(models: list[Path], pin: PinSection, advice: str) -> Path:
    if not models:
        raise InputError(f'"{pin.model}" holds no .gguf file, and llama.cpp reads nothing else. Convert it first.')
    if len(models) > 1:
        raise InputError(f'"{pin.model}" holds several GGUF models: {listing(map(str, models))}. {advice}.')
    return models[0]
