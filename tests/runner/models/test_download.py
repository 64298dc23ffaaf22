"""Which of a repository's files are downloaded ahead of an engine."""

import pytest

from owed_runner.models.download import download_for, needed_files
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.model_section import ModelSection
from owed_runner.sweep.schema import PinSection

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
PARTS = ["Q8_0/m-Q8_0-00001-of-00002.gguf", "Q8_0/m-Q8_0-00002-of-00002.gguf"]
BOTH = [*SHARDS, "consolidated.safetensors"]


def planned(engine, model="org/m", commit="0" * 40, **keys):
    section = ModelSection(model=model, engine=engine, **keys)
    return download_for(section, ENGINES[engine], PinSection(model=model, commit=commit))


@pytest.mark.parametrize(
    ("download", "names", "weights"),
    [
        (planned("vllm"), [*SHARDS, "pytorch_model.bin", "original/model.safetensors", "onnx/model.onnx"], SHARDS),
        (planned("transformers"), ["pytorch_model.bin", "training_args.bin", "tf_model.h5"], ["pytorch_model.bin"]),
        (planned("sglang"), BOTH, SHARDS),
        (planned("vllm"), BOTH, ["consolidated.safetensors"]),
        (planned("vllm", engine_args=["--load-format=hf"]), BOTH, SHARDS),
        (planned("llama.cpp"), [*SHARDS, "m.gguf", "mmproj.gguf"], ["m.gguf"]),
        (planned("llama.cpp", "org/m:Q8_0"), [*PARTS, "m-Q4_K_M.gguf"], PARTS),
        (planned("transformers", "org/m:a.gguf"), ["a.gguf", "b.gguf"], ["a.gguf"]),
    ],
)
def test_only_the_format_that_the_engine_reads_is_downloaded(download, names, weights):
    assert needed_files(download, names)[0] == weights


def test_settings_and_the_tokenizer_come_with_the_weights():
    names = ["config.json", "tokenizer.model", "README.md", "figure.png", "onnx/config.json"]

    assert needed_files(planned("vllm"), names)[1] == ["config.json", "tokenizer.model"]


def test_the_download_goes_where_the_engine_will_look():
    assert planned("vllm", infra_args=["--download-dir", "/weights"]).cache == "/weights"


@pytest.mark.parametrize(
    "keys",
    [
        {"commit": None},
        {"download_first": False},
        {"engine_args": ["--load-format", "dummy"]},
        {"infra_args": ["--download-dir", "here"]},
    ],
)
def test_nothing_is_downloaded_that_the_engine_would_not_use(keys):
    assert planned("vllm", **keys) is None
