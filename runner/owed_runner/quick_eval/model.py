"""The model's section of an `owed eval`: an endpoint, or the best engine that is installed for these weights."""

import contextlib
import logging
import os
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from owed_loaders.errors import InputError, count, suggest
from owed_runner.models.engines import ENGINES
from owed_runner.quick_eval.options import EvalOptions, given

_ON_GPUS, _ON_THE_CPU, _FOR_GGUF = ("vllm", "sglang", "transformers"), ("transformers", "vllm"), ("llama.cpp",)
"""The engines that are tried, the best first."""
_OPENAI_HOST, _OPENAI_KEY = "api.openai.com", "OPENAI_API_KEY"
log = logging.getLogger("owed")


def model_section(model: str, options: EvalOptions) -> dict[str, object]:
    keys = given(options, "revision", "api_key_env", "concurrency", "api")
    if url := options.get("base_url"):
        for flag in given(options, "engine", "gpus"):
            raise InputError(
                f"--{flag} is for a model that owed launches, and --base-url names one that is up. Drop one."
            )
        return {"model": model, **_endpoint_keys(url), **keys}
    gpus = options.get("gpus")
    gpus = int(_has_a_gpu()) if gpus is None else gpus
    engine = options.get("engine") or _installed_engine(model, gpus)
    if engine not in (launchable := [name for name, each in ENGINES.items() if each.loads_weights]):
        raise InputError(f'--engine: there is no engine "{engine}". {suggest(engine, launchable)}')
    place = count(gpus, "GPU") if gpus else "the CPU"
    if not gpus and (dtype := ENGINES[engine].cpu_dtype):
        keys["engine_args"], place = ["--dtype", dtype], f"{place}, in {dtype}"
    log.info("Engine: %s, on %s.", engine, place)
    return {"model": model, "engine": engine, "gpus": gpus, **keys}


def _endpoint_keys(url: str) -> dict[str, object]:
    """Two servers may both call their model "default", so the address goes into the model's identity as `revision`.

    No key is sent unless it is named, except OpenAI's to OpenAI.
    """
    try:
        parts = urlsplit(url.strip())
    except ValueError as error:
        raise InputError(f'--base-url is no URL ({error}). Give one like "https://host/v1".') from None
    if "@" in parts.netloc:
        raise InputError("--base-url holds a login, which would be saved in the sweep. Give a key with --api-key-env.")
    key = {"api_key_env": _OPENAI_KEY} if parts.hostname == _OPENAI_HOST else {}
    return {"base_url": url, "revision": f"{parts.netloc}{parts.path.rstrip('/')}" or url, **key}


def _installed_engine(model: str, gpus: int) -> str:
    candidates = _FOR_GGUF if _is_gguf(model) else _ON_GPUS if gpus else _ON_THE_CPU
    for name in candidates:
        if ENGINES[name].is_installed():
            return name
    raise InputError(
        f"no engine is installed that can run {model} {'on a GPU' if gpus else 'here'}. {candidates[0]} can. "
        f"{ENGINES[candidates[0]].install}. For a model that is already served, give --base-url."
    )


def _is_gguf(model: str) -> bool:
    """Whether it is such a file, a folder of only those weights, or a hub repository of them."""
    if (path := Path(os.path.expanduser(model))).is_dir():
        return any(path.glob("*.gguf")) and not (path / "config.json").exists()
    return model.lower().endswith("gguf") or (":" in model and not path.exists())


def _has_a_gpu() -> bool:
    """Ray would know, but importing it takes longer than a run that owes nothing."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        return subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=60).stdout.startswith(b"GPU")
    return False
