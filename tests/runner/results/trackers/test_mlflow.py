"""`owed export --to mlflow`, on MLflow's real database and its real server. It also covers what all trackers share."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from unittest import mock

import pytest

import owed
from owed_runner.results.trackers.mlflow_tracker import MlflowTracker
from support.local import run_here
from support.results import command, document
from support.servers import free_port, listens, wait_until


@pytest.fixture(scope="session")
def database(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def experiment(database, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", database)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    monkeypatch.chdir(tmp_path)
    return tmp_path.name


def logged(experiment, figure="score"):
    """Every active run's name, with each point of its metrics that end in this figure."""
    from mlflow import MlflowClient

    client = MlflowClient()
    return sorted(
        (run.info.run_name, key.removesuffix(f"/{figure}"), point.step, point.value)
        for run in client.search_runs([client.get_experiment_by_name(experiment).experiment_id])
        for key in run.data.metrics
        if key.endswith(f"/{figure}")
        for point in client.get_metric_history(run.info.run_id, key)
    )


def export(project, run="eval.toml", *flags):
    done = document(project, "export", run, "--to", "mlflow", *flags)
    return [(each["name"], each["action"], each["points"]) for each in done["runs"]]


def test_a_family_is_one_run_that_each_export_only_extends(project, endpoint, train, experiment):
    project.hosted("base", endpoint.url).sweep["suites"] = {"core": {"benchmarks": ["sums"]}}
    summary = train(200)
    before = project.files()

    assert owed.export(project.run_folder, to="mlflow").left_out == []

    assert project.files() == before
    assert logged(experiment, "ci95_low")[-1] == ("ckpt", "sums", 200, summary.cells[0].ci95[0])
    assert export(project) == [("ckpt", "unchanged", 0), ("base", "unchanged", 0)]
    train(100, 300)
    moved = shutil.move(project.run_folder, project.folder / "elsewhere")
    assert export(project, moved) == [("ckpt", "extended", 12), ("base", "unchanged", 0)]
    assert logged(experiment) == [
        *(("base", title, 0, 0.9) for title in ("core", "sums")),
        *(("ckpt", title, step, 0.9) for title in ("core", "sums") for step in (100, 200, 300)),
    ]


def test_a_changed_score_replaces_the_run_and_keeps_what_was_not_selected(project, experiment):
    project.sweep["benchmarks"]["other"] = dict(project.benchmark)
    run_here(project)
    export(project)
    project.rows[0]["answer"] = "99"
    run_here(project)

    assert export(project, "eval.toml", "--benchmark", "sums") == [("m", "replaced", 6)]
    assert logged(experiment) == [("m", "other", 0, 0.9), ("m", "sums", 0, 0.85)]
    assert export(project, "eval.toml@1") == [("m@1", "created", 6)]
    assert export(project) == [("m", "replaced", 6)]
    assert [(name, score) for name, _, _, score in logged(experiment)] == [("m", 0.85)] * 2 + [("m@1", 0.9)] * 2


def test_a_discarded_score_is_withdrawn_at_once_and_returns_when_it_is_final(project, train, experiment):
    train(100)
    train(200)
    export(project)
    command(project, "discard", "eval.toml", "--attempt", 2, "--id", "t0", "--yes")

    assert export(project) == [("ckpt", "replaced", 3)]
    assert logged(experiment) == [("ckpt", "sums", 100, 0.9)]
    train()
    assert export(project) == [("ckpt", "extended", 3)]


def test_a_retired_checkpoint_keeps_its_point_but_gets_none_for_part_of_a_benchmark(project, train, experiment):
    project.models["ckpt"]["latest"] = 1
    train(100)
    train(200, limit=5)
    train(300)

    export(project)

    assert logged(experiment) == [("ckpt", "sums", 100, 0.9), ("ckpt", "sums", 300, 0.9)]
    rows = owed.export(project.save(), summary=True)
    assert [(row.retired, row.complete) for row in rows] == [(True, True), (True, False), (False, True)]


def test_a_replacement_that_was_interrupted_is_completed(project, experiment):
    run_here(project)
    export(project)
    project.rows[0]["answer"] = "99"
    run_here(project)
    with mock.patch("mlflow.MlflowClient.log_batch", side_effect=ConnectionResetError):
        assert "can't be used" in command(project, "export", "eval.toml", "--to", "mlflow", code=2).stderr
    assert logged(experiment) == [("m", "sums", 0, 0.9)]

    export(project)

    assert logged(experiment) == [("m", "sums", 0, 0.85)]


def test_an_unfinished_cell_and_its_suite_are_left_out(project, experiment):
    project.sweep["benchmarks"]["other"] = project.benchmark | {"prompt": "Say: {{ question }}"}
    project.sweep["suites"] = {"core": {"benchmarks": ["sums", "other"]}}
    run_here(project, limit=5)
    assert export(project) == [("m", "skipped", 0)]
    run_here(project, benchmarks=["sums"])

    assert owed.export(project.save(), to="mlflow").left_out == ["m × other"]
    assert export(project, "eval.toml", "--limit", 5, "--benchmark", "other") == [("m (limit 5)", "created", 6)]

    assert logged(experiment) == [("m", "sums", 0, 0.9), ("m (limit 5)", "core", 0, 1), ("m (limit 5)", "other", 0, 1)]
    project.rows.append({"uid": "new", "question": "What is 50+50?", "answer": "100"})
    assert export(project) == [("m", "unchanged", 0)]


def test_names_that_mlflow_forbids_stay_apart(project, experiment):
    names = ["a=b", "a,b", "a_b", "..", "a/../b", "x" * 120 + "1", "x" * 120 + "2", "größe 1.5"]
    project.sweep["benchmarks"] = dict.fromkeys(names, project.benchmark)
    run_here(project)

    export(project)

    titles = {title for _, title, _, _ in logged(experiment)}
    assert len(titles) == len(names)
    assert {"a_b", "größe 1.5"} < titles
    assert not any(map(MlflowTracker.forbidden.search, titles))


def test_a_missing_client_names_the_extra(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "mlflow", None)

    assert "pip install 'owed[mlflow]'" in command(project, "export", "eval.toml", "--to", "mlflow", code=2).stderr


@contextlib.contextmanager
def mlflow_server(folder, port):
    arguments = ["--host", "127.0.0.1", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///db"]
    with subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", *arguments],
        cwd=folder,
        env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
        start_new_session=True,
    ) as process:
        try:
            wait_until(lambda: listens(port) or process.poll() is not None, "MLflow listens")
            yield
        finally:
            os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.slow
def test_the_command_logs_to_a_server_and_says_when_that_is_down(project, train, tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:a-password@127.0.0.1:{port}")
    train(100, 200)

    with mlflow_server(tmp_path, port):
        done = project.owed("export", "eval.toml", "--to", "mlflow", "--json")
        assert export(project) == [("ckpt", "unchanged", 0)]
        assert logged("eval") == [("ckpt", "sums", 100, 0.9), ("ckpt", "sums", 200, 0.9)]
    down = command(project, "export", "eval.toml", "--to", "mlflow", code=2)

    assert json.loads(done.stdout)["runs"][0]["action"] == "created"
    assert f"http://127.0.0.1:{port} can't be used (Connection refused)" in down.stderr
    assert "a-password" not in done.stdout + done.stderr + down.stderr
