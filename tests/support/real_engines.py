"""The model's keys for SmolLM2 on each real engine.

vLLM and SGLang run only where OWED_TEST_VLLM or OWED_TEST_SGLANG holds their `executable`, as a shell would split it.
OWED_TEST_GPUS is their `gpus`, 1 by default.
"""

import os
import shlex
from importlib.util import find_spec

import pytest
from huggingface_hub import try_to_load_from_cache

from support.servers import ROOT, require

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA, GGUF = ROOT / ".tools/bin/llama-server", ROOT / ".tools/smol.gguf"
CONTEXT = 512


def keys_for(engine):
    keys = {"model": SMOL, "engine": engine, "context_length": CONTEXT}
    if engine == "llama.cpp":
        require(LLAMA.exists() and GGUF.exists(), "run .ci/run first: it installs llama.cpp and makes the GGUF file")
        return keys | {"model": str(GGUF), "executable": str(LLAMA), "infra_args": ["--threads", "1"]}
    cached = isinstance(try_to_load_from_cache(SMOL, "model.safetensors"), str)
    require(cached and find_spec("transformers"), "run `make demo` first: it installs the engine and the model")
    if engine == "transformers":
        return keys | {"engine_args": ["--dtype", "float32"]}
    if not (executable := os.environ.get(variable := f"OWED_TEST_{engine.upper()}")):
        pytest.skip(f"set {variable} to run {engine}")
    keys |= {"executable": shlex.split(executable), "gpus": int(os.environ.get("OWED_TEST_GPUS", "1"))}
    return keys | {"infra_args": ["--enforce-eager"] if engine == "vllm" else []}
