"""`owed status`, read while a run goes on."""

import contextlib
import json
import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import owed
from owed.cli.progress import watch
from owed_runner.commands.run import run_sweep
from owed_runner.lifecycle.opening import Target
from owed_runner.planning.options import Options
from support.endpoint import add_up, prompt_of
from support.local import LocalExecutor, run_here
from support.servers import wait_until


def test_status_follows_a_run_and_writes_nothing(project, endpoint):
    go_on = threading.Event()
    endpoint.answer = lambda request: ("3+4" in prompt_of(request) and not go_on.wait(60)) or add_up(request)

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(run_here, project)
        try:
            wait_until(lambda: len(endpoint.requests) == 20, "all are sent")
            wait_until(lambda: owed.status(project.run_folder).cells[0].scored == 19, "all but one are scored")
            status = owed.status(project.run_folder)
        finally:
            go_on.set()
        running.result()

    assert (status.state, status.complete, status.attempt.inferred) == ("running", False, 19)
    assert f"pid {os.getpid()}" in status.holder
    before = project.files()
    assert owed.status(project.folder / "eval.toml").state == "complete"
    assert project.files() == before


def test_a_run_that_ended_with_work_owed_is_stopped(project):
    run_here(project, limit=5)

    assert project.json("status")["state"] == "stopped"
    assert "5/20" in project.owed("status", project.run_folder).stdout


def test_an_attempt_that_never_ended_and_has_no_driver_was_killed(project):
    run_here(project, limit=5)
    entry = project.run_folder / "attempts/000001.json"
    entry.write_text(json.dumps(json.loads(entry.read_text()) | {"ended": None}))

    lines = project.owed("status", "runs/eval").stdout.splitlines()

    assert lines[-2:] == ["It ended early: it was killed", "runs/eval: killed."]


def test_a_starting_engine_shows_its_time_and_its_last_line(project, monkeypatch):
    monkeypatch.setattr("owed_runner.lifecycle.recording._SAVE_EVERY", 0.2)
    monkeypatch.setattr("owed.cli.progress._LINE_INTERVAL", 0.2)
    project.models.clear()
    project.launched("e")
    script, go_on = project.folder / "serve.sh", project.folder.parent / "go-on"
    loading = (
        f"printf 'first\\n\\033[1mshards 1/4\\033[0m\\rshards 2/4\\n\\n'; until [ -e {go_on} ]; do sleep 0.1; done"
    )
    script.write_text(script.read_text().replace("exec", f"{loading}\nexec"))
    printed, line = [], re.compile(r"e: starting command \(0:00:(?!00)\d\d so far\): shards 2/4$", re.MULTILINE)
    monkeypatch.setattr("owed.cli.console.err", printed.append)

    with ThreadPoolExecutor(1) as thread:
        executor = contextlib.closing(LocalExecutor())
        running = thread.submit(run_sweep, Target(str(project.save())), Options(), lambda: executor, watch)
        try:
            wait_until(lambda: any(map(line.search, printed)), "the progress shows the line")
            wait_until(lambda: "shards" in str(owed.status(project.run_folder).starting), "the status has the line")
            status = project.owed("status", project.run_folder, save=False).stdout
        finally:
            go_on.touch()
        running.result()

    assert re.search(r"e: starting command \(0:0\d:\d\d so far\): shards 2/4", status)
    assert owed.status(project.run_folder).starting == {}
