"""The weights are in a model's identity, and their location is not."""

import json
import shutil

import pytest

import owed
from owed_runner.models import weights
from owed_runner.models.engines import ENGINES
from owed_runner.sweep.schema import PinSection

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
    monkeypatch.setattr(weights, "_WHOLE", 1000)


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
