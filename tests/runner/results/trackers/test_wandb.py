"""`owed export --to wandb`, with W&B's real client."""

import subprocess
import sys

import pytest

from support.local import run_here
from support.results import command, document
from support.wandb_files import offline_runs
from support.wandb_server import WandbServer


@pytest.fixture
def server(monkeypatch):
    with WandbServer() as running:
        monkeypatch.setenv("WANDB_BASE_URL", running.url)
        monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
        yield running


@pytest.fixture(params=["offline", "online"])
def runs(request, monkeypatch, tmp_path):
    """Returns the runs that W&B has, by id."""
    monkeypatch.setenv("WANDB_MODE", request.param)
    if request.param == "offline":
        return lambda: offline_runs(tmp_path)
    return request.getfixturevalue("server").runs.copy


def export(project):
    return [(run["action"], run["points"]) for run in document(project, "export", "eval.toml", "--to", "wandb")["runs"]]


def curve(run):
    return [(row["step"], row["sums/score"]) for row in run["rows"]]


def test_each_point_is_logged_once_whether_it_is_late_or_changes(project, train, runs, monkeypatch):
    monkeypatch.setenv("WANDB_PROJECT", "evals")
    train(200)
    assert export(project) == [("created", 3)]
    assert export(project) == [("unchanged", 0)]

    train(100)
    assert export(project) == [("extended", 3)]
    (run,) = runs().values()
    assert (run["name"], run["project"], curve(run)) == ("ckpt", "evals", [(200, 0.9), (100, 0.9)])
    assert run["summary"]["step"] == 200

    project.rows[0]["answer"] = "99"
    train()
    assert export(project) == [("replaced", 6)]
    assert export(project) == [("unchanged", 0)]
    (run,) = runs().values()
    assert curve(run) == [(100, 0.8), (200, 0.8)]


def test_offline_folders_sync_into_one_run_that_an_online_export_finds(project, train, server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    for step in (200, 100):
        train(step)
        export(project)
    monkeypatch.delenv("WANDB_MODE")
    sys.modules["wandb"].teardown()

    subprocess.run([sys.executable, "-m", "wandb", "sync", "--yes"], cwd=tmp_path, check=True)

    (run,) = server.runs.values()
    assert curve(run) == [(200, 0.9), (100, 0.9)]
    assert [row["_step"] for row in run["rows"]] == [0, 1]  # W&B drops a row whose own step doesn't rise.
    assert export(project) == [("unchanged", 0)]


def test_charts_go_by_training_step_and_a_plain_model_has_none(project, endpoint, train, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_RUN_ID", "the-trainers")
    project.hosted("base", endpoint.url)
    train(100)

    assert "ckpt: created, with 3 values" in command(project, "export", "eval.toml", "--to", "wandb").stdout

    family, base = offline_runs(tmp_path).values()
    assert family["axes"] == dict.fromkeys(["sums/score", "sums/ci95_low", "sums/ci95_high"], "step")
    (row,) = base["rows"]
    assert (base["name"], base["project"], row["sums/score"], "step" in row) == ("base", "eval", 0.9, False)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"WANDB_MODE": "disabled"}, "Set WANDB_MODE"),
        ({"WANDB_MODE": "offline", "WANDB_SWEEP_ID": "s1"}, "Unset WANDB_SWEEP_ID"),
        ({"WANDB_MODE": "offline", "WANDB_DIR": "tasks.jsonl"}, "is not a folder"),
    ],
)
def test_settings_under_which_the_scores_would_be_lost_are_refused(project, monkeypatch, variables, message):
    run_here(project)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    assert message in command(project, "export", "eval.toml", "--to", "wandb", code=2).stderr
