"""Which file llama.cpp is given."""

import pytest
from huggingface_hub import constants

from owed_loaders.errors import InputError
from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.model_section import ModelSection
from support.gguf_file import gguf_bytes

COMMIT = "c" * 40
SPLIT = ["m-00001-of-00002.gguf", "m-00002-of-00002.gguf"]
LLAMA = ENGINES["llama.cpp"]


def save(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gguf_bytes())
    return folder


def flag(name, model, folder):
    pin = weights.resolve(model, None, folder, [])
    command = LLAMA.invocation(ModelSection(model=model, engine="llama.cpp", concurrency=3), pin, 0).command
    command = LLAMA.prepare(command, pin)
    return command[command.index(name) + 1]


@pytest.mark.parametrize(
    ("files", "model", "chosen"),
    [
        (["a.gguf", "b.gguf"], "w/b.gguf", "b.gguf"),
        (["a.gguf", "mmproj-a.gguf", "config.json"], "w", "a.gguf"),
        (SPLIT, "w", SPLIT[0]),
        (SPLIT, f"w/{SPLIT[1]}", SPLIT[0]),
    ],
)
def test_a_file_a_folder_and_a_split_model_are_found(tmp_path, files, model, chosen):
    folder = save(tmp_path / "w", files)

    assert flag("--model", model, tmp_path) == str(folder / chosen)


@pytest.mark.parametrize(
    ("files", "message"),
    [(["a.gguf", "b.gguf"], "a.gguf, b.gguf"), (["model.safetensors"], "no .gguf file"), (SPLIT[:1], "every part")],
)
def test_a_folder_without_exactly_one_whole_model_is_refused(tmp_path, files, message):
    save(tmp_path / "w", files)
    with pytest.raises(InputError, match=message):
        flag("--model", "w", tmp_path)


def test_each_slot_gets_the_models_own_context_by_default(tmp_path):
    assert flag("--ctx-size", "a.gguf", save(tmp_path, ["a.gguf"])) == str(3 * 512)


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    repository = tmp_path / "cache" / "models--org--name"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text(COMMIT)
    save(repository / "snapshots" / ("d" * 40), ["m-Q8_0.gguf"])
    split = [f"big/m-F16-0000{n}-of-00002.gguf" for n in (1, 2)]
    return save(repository / "snapshots" / COMMIT, ["m-Q8_0.gguf", "m-BF16.gguf", *split])


@pytest.mark.parametrize(
    ("wanted", "chosen"),
    [("q8_0", "m-Q8_0.gguf"), ("m-BF16.gguf", "m-BF16.gguf"), ("F16", "big/m-F16-00001-of-00002.gguf")],
)
def test_a_hub_file_comes_from_the_pinned_commit(snapshot, tmp_path, wanted, chosen):
    assert flag("--model", f"org/name:{wanted}", tmp_path) == str(snapshot / chosen)


@pytest.mark.usefixtures("snapshot")
@pytest.mark.parametrize(("model", "message"), [("org/name", "org/name:FILE"), ("org/name:Q2_K", "no GGUF file that")])
def test_a_hub_file_is_never_guessed(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        flag("--model", model, tmp_path)
