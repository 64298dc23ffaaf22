"""`owed status`, read while a run goes on."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import owed
from support.endpoint import add_up, prompt_of
from support.local import run_here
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
