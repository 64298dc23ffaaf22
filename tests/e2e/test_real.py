"""Real data, a real model, and real installs."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.project import OWED, Project
from support.servers import ROOT, free_port, require, server, shared_data

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def gsm8k(tmp_path):
    project = Project(tmp_path / "sweep", tasks=0)
    del project.benchmark["id"]
    project.benchmark.update(
        source=str(shared_data("gsm8k/test.jsonl")), target="{{ answer.split('####')[-1] | trim }}"
    )
    return project


@pytest.fixture
def replayed(gsm8k, ray_cluster):
    port, gsm8k.cluster = free_port(), ray_cluster
    with server(
        [sys.executable, ROOT / "benchmarks/meter.py", "--port", port, "--replay", shared_data("gsm8k/replay.jsonl")],
        port,
    ):
        for name in ("6b_finetuning", "175b_finetuning"):
            gsm8k.hosted(name, f"http://127.0.0.1:{port}/v1")
        yield gsm8k


def test_gsm8k_replayed_gives_the_published_scores_and_labels(replayed):
    cells = replayed.json("run")["cells"]

    assert [(cell["passed"], cell["scored"]) for cell in cells] == [(286, 1319), (458, 1319)]
    assert [[round(bound, 4) for bound in cell["ci95"]] for cell in cells] == [[0.1954, 0.2399], [0.3220, 0.3733]]
    published = map(json.loads, shared_data("gsm8k/replay.jsonl").read_bytes().splitlines())
    assert {(row["model"], row["task"]["question"]): row["passed"] for row in replayed.export()} == {
        (row["model"], row["question"]): row["is_correct"] for row in published
    }


@pytest.mark.slow
@pytest.mark.usefixtures("real_model")
def test_a_real_model_answers_32_gsm8k_questions(gsm8k):
    gsm8k.models["smol"] = {"model": SMOL, "engine": "transformers", "engine_args": ["--dtype", "float32"]}
    gsm8k.benchmark["sampling"] = {"temperature": 0, "max_tokens": 32}
    gsm8k.environment["OMP_NUM_THREADS"] = "1"

    summary = gsm8k.json("run", "--limit", "32")

    assert summary["attempt"]["launched"] == [{"model": "smol", "engine": "transformers", "replicas": 1, "gpus": 0}]
    assert (summary["cells"][0]["scored"], summary["cells"][0]["counts"]["failed"]) == (32, 0)
    assert 32 < summary["cells"][0]["tokens"]["completion"] <= 32 * 32
    assert len({row["output"] for row in gsm8k.export()[:32]}) == 32


@pytest.mark.slow
@pytest.mark.usefixtures("real_model")
def test_the_demo_regrades_a_real_models_answers_with_no_engine(tmp_path):
    environment = os.environ | {"PATH": f"{Path(OWED).parent}{os.pathsep}{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}

    subprocess.run([ROOT / "examples/demo/demo.sh", tmp_path], env=environment, check=True)

    first, second = (json.loads(path.read_text()) for path in sorted(tmp_path.glob("runs/eval/attempts/*")))
    assert (first["inferred"], len(first["launched"])) == (12, 1)
    assert (second["inferred"], second["graded"], second["launched"]) == (0, 12, [])
    assert json.loads((tmp_path / "runs/eval/summary.json").read_text())["cells"][0]["passed"] >= 4


@pytest.mark.slow
@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_install_runs_a_sweep_outside_the_checkout(project, tmp_path, how):
    """Tests are offline, so the new environment borrows this one's libraries. It gets none of the checkout."""
    require(how == "wheel" or (shutil.which("git") and (ROOT / ".git").exists()), "this is not a git checkout")
    home = tmp_path / "env"
    venv.create(home)
    packages = next(home.glob("lib/*/site-packages"))
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    source = f"git+{ROOT.as_uri()}"
    if how == "wheel":
        subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT], check=True)
        source = next(tmp_path.glob("*.whl"))
    pip = [home / "bin/python", "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([*pip, "--ignore-installed", source], check=True)
    project.write("grader.py", f"import owed_runner\ngrade = lambda _: {str(packages)!r} in owed_runner.__file__")
    project.benchmark["graders"].append({"kind": "python", "function": "grader.py:grade"})

    done = subprocess.run(
        [home / "bin/owed", "run", project.save(), "--json"], cwd=tmp_path, stdout=subprocess.PIPE, check=True
    )

    assert json.loads(done.stdout)["cells"][0]["passed"] == 18


@pytest.mark.slow
def test_gsm8k_saved_in_other_formats_owes_nothing(replayed):
    replayed.json("run", "--model", "6b_finetuning")
    original = replayed.benchmark["source"]

    for name in ("test.csv", "test.parquet", "saved"):
        replayed.owed("tasks", original, "--save", name)
        replayed.benchmark["source"] = name
        (cell,) = replayed.json("plan", "--model", "6b_finetuning")["cells"]
        assert (cell["to_infer"], cell["to_grade"], cell["outcomes"]["kept"]) == (0, 0, 1319)
