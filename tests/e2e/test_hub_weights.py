"""Models from a stand-in hub: their weights come before their GPUs, and the driver's token reaches a cluster."""

import json

import pytest

from support.agents import Lab
from support.hub import hub_variables
from support.model_hub import ModelHub
from support.project import Project
from support.servers import wait_until

TOKEN = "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"


@pytest.mark.slow
def test_a_download_holds_no_gpu_is_made_once_and_stops_only_its_model_if_it_fails(tmp_path):
    project = Project(tmp_path / "sweep", tasks=4)
    with ModelHub() as hub:
        hub.add_model(project, "m", replicas=2, concurrency=1)
        hub.add_model(project, "gated", replicas=2, concurrency=1)
        hub.gated = {"org/gated"}
        hub.before_sending = lambda _: wait_until(lambda: project.events("stop"), "the other model has had the GPU")
        project.launched("local", gpus=1).environment = hub_variables(hub, tmp_path / "home")
        project.environment |= {"RAY_OVERRIDE_RESOURCES": json.dumps({"GPU": 1}), "HF_TOKEN": TOKEN}

        said = project.owed("run", "eval.toml", code=3).stderr
        project.rows[0]["question"] += " Again."
        again = project.owed("run", "eval.toml", "--model", "m").stderr

    assert "Downloading the weights of m" in said
    assert "Downloading" not in again
    assert "It is gated: accept its terms on the hub, and set HF_TOKEN" in said.partition("gated stopped: ")[2]
    assert [start["engine"] for start in project.events("start")] == ["local", "m", "m"]
    assert sorted(hub.downloads) == ["config.json", "model.safetensors"]


def test_the_drivers_token_reaches_engines_agents_and_graders_on_a_cluster_and_is_never_stored(tmp_path, ray_cluster):
    lab = Lab(tmp_path / "sweep", tasks=1).launched("m", gpus=1)
    lab.cluster, lab.environment = ray_cluster, {"HF_TOKEN": TOKEN, "HF_ENDPOINT": "http://127.0.0.1:9"}
    echo = f'echo "engine $HF_TOKEN $HF_ENDPOINT" | tee {tmp_path}/seen\n'
    lab.write("serve.sh", (lab.folder / "serve.sh").read_text().replace("exec", f"{echo}exec"))
    lab.agent("def solve(job):\n    note(['agent', os.environ['HF_TOKEN']]); return 1")
    lab.code("grader.py", "def grade(trial):\n    note(['grader', os.environ['HF_TOKEN']]); return True")
    lab.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]

    result = lab.owed("run", "eval.toml")

    assert (tmp_path / "seen").read_text() == f"engine {TOKEN} http://127.0.0.1:9\n"
    assert set(map(tuple, lab.take_notes())) == {("agent", TOKEN), ("grader", TOKEN)}
    assert "engine ${HF_TOKEN}" in (lab.run_folder / "logs/000001-m-1.log").read_text()
    assert TOKEN not in result.stdout + result.stderr
    assert not [path for path in lab.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
