"""Finding the one GGUF model that a pin stands for: on the disk, or on the hub at its commit."""

import re
from collections.abc import Iterable
from pathlib import Path

from owed_loaders.errors import InputError, listing
from owed_runner.models.engines import gguf
from owed_runner.sweep.schema import PinSection


def locate(pin: PinSection) -> Path:
    """The model's file, or its first if it is split. One from the hub is downloaded into the Hugging Face cache."""
    if pin.folder is None:
        return _download(pin)
    path = Path(pin.folder)
    if path.is_dir():
        path /= _choose(_models(file.relative_to(path) for file in path.iterdir()), pin, "Name its file in model")
    files = gguf.parts(path)
    if missing := [file for file in files if not file.exists()]:
        raise InputError(f"{missing[0]} is missing, and llama.cpp needs every part of a split model.")
    return files[0]


def _download(pin: PinSection) -> Path:
    import huggingface_hub

    repository, _, wanted = pin.model.partition(":")
    models = _models(_hub_files(repository, str(pin.commit)))
    named = [model for model in models if Path(wanted) in gguf.parts(model)]
    quantized = re.compile(rf"(^|[-./]){re.escape(wanted)}(-\d{{5}}-of-\d{{5}})?\.gguf$", re.IGNORECASE)
    if wanted and models and not (models := named or [model for model in models if quantized.search(str(model))]):
        raise InputError(f'{repository} has no GGUF file that "{wanted}" names. Give a file, or a type like Q4_K_M.')
    first = _choose(models, pin, f'Write model = "{repository}:FILE"')
    try:
        files = [
            huggingface_hub.hf_hub_download(repository, str(part), revision=pin.commit) for part in gguf.parts(first)
        ]
    except Exception as error:  # The hub's client raises its HTTP library's errors too.
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{first} could not be downloaded from {repository} ({cause}).") from None
    return Path(str(files[0]))


def _hub_files(repository: str, commit: str) -> list[Path]:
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


def _models(files: Iterable[Path]) -> list[Path]:
    """The first file of each. An `mmproj` file is a model's eyes, and no model."""
    chosen = (file for file in files if file.suffix == ".gguf" and not re.search(r"^\.|mmproj", file.name))
    return sorted({gguf.parts(file)[0] for file in chosen})


def _choose(models: list[Path], pin: PinSection, advice: str) -> Path:
    if not models:
        raise InputError(f'"{pin.model}" holds no .gguf file, and llama.cpp reads nothing else. Convert it first.')
    if len(models) > 1:
        raise InputError(f'"{pin.model}" holds several GGUF models: {listing(map(str, models))}. {advice}.')
    return models[0]
