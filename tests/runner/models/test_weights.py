"""The weights are in a model's identity, and their location is not."""

import json
import shutil
import zipfile

import pytest

import owed
from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.schema import PinSection
from support.gguf_file import gguf_bytes

TENSOR = 1 << 20


def save_weights(folder, last_tensor=b"a"):
    header = json.dumps({f"layer{n}": {"data_offsets": [n * TENSOR, (n + 1) * TENSOR]} for n in range(3)}).encode()
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text("{}")
    data = len(header).to_bytes(8, "little") + header + b"f" * 2 * TENSOR + last_tensor * TENSOR
    (folder / "model.safetensors").write_bytes(data)
    return folder


@pytest.fixture(autouse=True)
def _sample_small_files_too(monkeypatch):
    monkeypatch.setattr(weights, "_READ_WHOLE_BYTES", 1000)


def test_one_retrained_tensor_is_noticed_and_a_copy_or_a_deleted_optimizer_is_not(tmp_path):
    folder = save_weights(tmp_path / "a")
    (folder / "optimizer.pt").write_text("state")
    pin = weights.resolve("a", None, tmp_path, [])
    (shutil.copytree(folder, tmp_path / "b") / "optimizer.pt").unlink()

    assert weights.resolve("b", None, tmp_path, []).fingerprint == pin.fingerprint
    assert weights.mismatch(pin) is None
    save_weights(folder, last_tensor=b"b")
    assert weights.resolve("a", None, tmp_path, [pin]).fingerprint != pin.fingerprint
    assert "no longer those that were planned" in weights.mismatch(pin)


def test_deleted_weights_keep_their_recorded_fingerprint(tmp_path):
    pin = weights.resolve(str(save_weights(tmp_path / "a")), None, tmp_path, [])
    shutil.rmtree(tmp_path / "a")

    assert weights.resolve(pin.model, None, tmp_path, [pin]) == pin
    assert "are not at" in weights.mismatch(pin)


def test_a_checkpoint_that_is_left_with_only_its_settings_counts_as_deleted(tmp_path):
    pin = weights.resolve(str(save_weights(tmp_path / "a")), None, tmp_path, [])
    (tmp_path / "a" / "model.safetensors").unlink()

    assert weights.resolve(pin.model, None, tmp_path, [pin]) == pin
    assert "are not at" in weights.mismatch(pin)


def as_safetensors(path, tensors):
    header, offset = {}, 0
    for index, (shape, data) in enumerate(tensors):
        header[f"layer{index}"] = {"shape": shape, "data_offsets": [offset, offset := offset + len(data)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + b"".join(data for _, data in tensors))


def as_torch_archive(path, tensors):
    with zipfile.ZipFile(path, "w") as archive:
        for index, (_, data) in enumerate(tensors):
            archive.writestr(zipfile.ZipInfo(f"model/data/{index}"), data)


FORMATS = {
    "model.safetensors": as_safetensors,
    "model.gguf": lambda path, tensors: path.write_bytes(gguf_bytes(tensors)),
    "pytorch_model.bin": as_torch_archive,
    "pickled.pt": lambda path, tensors: path.write_bytes(b"".join(data for _, data in tensors)),
}


def layers(norm=b"n", expert=b"e"):
    frozen = ((3 * TENSOR,), b"f" * 3 * TENSOR)
    experts = b"".join((expert if index == 13 else b"e") * 32768 for index in range(64))
    return [frozen, ((32,), norm * 32), ((64, 128, 256), experts), frozen]


@pytest.mark.parametrize("name", FORMATS)
def test_one_small_tensor_or_one_expert_among_frozen_layers_is_noticed(tmp_path, name):
    seen = []
    for tensors in (layers(), layers(), layers(norm=b"x"), layers(expert=b"x")):
        FORMATS[name](tmp_path / name, tensors)
        seen.append(((tmp_path / name).stat().st_size, weights.fingerprint(tmp_path)))

    assert len({size for size, _ in seen}) == 1
    assert seen[0] == seen[1]
    assert len(set(seen)) == 3


@pytest.mark.parametrize("name", list(FORMATS)[:3])
def test_a_large_file_of_a_known_layout_is_sampled_and_not_read(tmp_path, monkeypatch, name):
    FORMATS[name](tmp_path / name, layers())
    lengths, read = [], weights.os.pread
    monkeypatch.setattr(weights.os, "pread", lambda file, length, at: lengths.append(length) or read(file, length, at))

    weights.fingerprint(tmp_path)

    assert 0 < sum(lengths) < (tmp_path / name).stat().st_size / 20


def test_a_gguf_file_is_known_by_its_template_and_all_its_parts_but_not_by_its_name(tmp_path):
    def fingerprint(stem, template="a", norm=b"n"):
        (first := tmp_path / f"{stem}-00001-of-00002.gguf").write_bytes(gguf_bytes(layers(), template=template))
        (tmp_path / f"{stem}-00002-of-00002.gguf").write_bytes(gguf_bytes(layers(norm)))
        return weights.fingerprint(first)

    assert fingerprint("a") == fingerprint("b")
    assert len({fingerprint("a"), fingerprint("a", template="b"), fingerprint("a", norm=b"x")}) == 3


def test_shards_in_a_subfolder_count_and_checkpoints_in_one_do_not(tmp_path):
    save_weights(tmp_path / "shards")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"w": "shards/model.safetensors"}}')
    before = weights.fingerprint(tmp_path)

    save_weights(tmp_path / "checkpoint-1")
    assert weights.fingerprint(tmp_path) == before
    save_weights(tmp_path / "shards", last_tensor=b"b")
    assert weights.fingerprint(tmp_path) != before


def test_a_hub_id_keeps_its_commit_until_the_revision_changes(tmp_path):
    pin = PinSection(model="org/name", commit="a" * 40)

    assert weights.resolve("org/name", None, tmp_path, [pin]) == pin
    assert weights.resolve("org/name", "b" * 40, tmp_path, [pin]).commit == "b" * 40
    with pytest.raises(owed.InputError, match="not in the Hugging Face cache"):
        weights.resolve("org/name", "v2", tmp_path, [pin])


def test_transformers_is_told_to_sample_and_what_it_would_ignore_is_refused(project):
    fields = ENGINES["transformers"].sampling({"temperature": 0.7, "top_k": 5})
    assert (fields["temperature"], json.loads(fields["generation_config"])) == (0.7, {"top_k": 5, "do_sample": True})

    save_weights(project.folder / "w")
    project.models["m"] = {"model": "w", "engine": "transformers", "sampling": {"presence_penalty": 1}}
    with pytest.raises(owed.InputError, match='"presence_penalty", which transformers would ignore'):
        owed.plan(project.save())
