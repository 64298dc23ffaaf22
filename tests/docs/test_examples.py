"""The guides' examples, run as a reader would type them. The tutorial needs Slurm, so its test is among Slurm's."""

import json
import re
import shutil
from pathlib import Path

import pytest

import owed
from support.endpoint import add_up, prompt_of, refused, said
from support.manual import SMOL, follow
from support.servers import shared_data

pytestmark = pytest.mark.slow
LOCAL_URL = "http://localhost:8000/v1"


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("OWED_HUB_MIRROR", str(shared_data("hub")))


def test_the_readme(tmp_path, real_model, hub):
    printed = follow("README.md", tmp_path, {"```sh\nmake": "```text\nmake"})

    assert "30 to infer" in printed


def test_reproduce_a_model_card(tmp_path, real_model, hub):
    follow("docs/guides/model-card.md", tmp_path)

    assert "commit = " in next((tmp_path / "published").rglob("sweep.toml")).read_text()


def test_move_over_from_lm_eval(tmp_path, real_model, hub):
    follow("docs/guides/from-lm-eval.md", tmp_path)

    assert list(tmp_path.glob("results/*/results_*.json"))
    assert (tmp_path / "samples.jsonl").read_text().count('"status":"ok"') >= 20


def test_track_a_training_run(tmp_path, real_model, hub):
    """The checkpoints are the small model, and a copy of it whose configuration makes it worse."""
    for step, change in ((1000, {"rope_theta": 1000}), (2000, {})):
        shutil.copytree(real_model, folder := tmp_path / "checkpoints" / f"step{step}")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").unlink()
        (folder / "config.json").write_text(json.dumps(config | change))
    (tmp_path / "checkpoints/step1000/DONE").touch()
    follow("docs/guides/training-run.md", tmp_path)

    assert re.findall(r"lambada,run7/step\*,(\d+)", (tmp_path / "curve.csv").read_text()) == ["1000", "2000"]


def test_evaluate_a_reasoning_model(tmp_path, real_model, hub):
    """The small model stands in, with a few tokens for the thousands."""
    smaller = {"Qwen/Qwen3-8B": SMOL, '"vllm"\ngpus = 1': '"transformers"', "repeats = 16": "repeats = 2"}
    printed = follow("docs/guides/reasoning-models.md", tmp_path, smaller | {"1024": "2", "4096": "4", "16384": "8"})

    assert "4 continued" in printed
    assert [len(each.launched) for each in owed.attempts(tmp_path / "runs/reasoning").attempts] == [1, 1, 0]


def test_recover_from_a_bad_night(tmp_path, endpoint):
    owed.init(tmp_path)
    rows = [json.loads(line) for line in (tmp_path / "tasks.jsonl").read_text().splitlines()]
    right = {row["question"]: said(f"That makes {row['answer']}.") for row in rows}
    early = dict(list(right.items())[:10])
    nights = [
        lambda request: early.get(prompt_of(request), refused(503, "the server is restarting")),
        lambda _: said("!!!!!!!!"),
        lambda request: right[prompt_of(request)],
    ]

    def before(command):
        if command.startswith("owed run"):
            endpoint.answer = nights.pop(0)

    follow("docs/guides/bad-night.md", tmp_path, {LOCAL_URL: endpoint.url}, before)

    assert owed.report(tmp_path / "night.toml").cells[0].passed == 30


def test_use_a_hosted_provider(tmp_path, endpoint, hub):
    endpoint.answer = lambda _: said("The cat says 18.")
    hosts = {"https://api.openai.com/v1": endpoint.url, "https://my-resource.openai.azure.com": endpoint.url[:-3]}
    fewer = {'preset = "gsm8k"': 'preset = "gsm8k"\nsample = 40'}
    follow("docs/guides/hosted.md", tmp_path, hosts | fewer, OPENAI_API_KEY="one", AZURE_OPENAI_API_KEY="two")

    seen = [(each["path"], each.get("Authorization"), each.get("api-key")) for each in endpoint.headers_seen]
    azure = ("/openai/deployments/my-deployment/chat/completions?api-version=2024-10-21", None, "two")
    assert seen == [("/v1/chat/completions", "Bearer one", None)] * 60 + [azure] * 20 + seen[:1]
    assert endpoint.requests[-1]["messages"][0]["content"][1]["type"] == "image_url"


def test_python_and_notebooks(tmp_path, endpoint):
    endpoint.answer = add_up
    follow("docs/python.md", tmp_path, {LOCAL_URL: endpoint.url})

    assert [owed.report(Path(f"{tmp_path}/runs/sums@{n}")).cells[0].passed for n in (1, 2)] == [1, 2]
