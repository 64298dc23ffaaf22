"""What `--wait` and `owed logs --follow` show of a job whose cluster keeps its output."""

import logging
from types import SimpleNamespace

import pytest

from owed_loaders.store import open_store
from owed_runner.checkpoint.job_file import ClusterRef, JobFile
from owed_runner.display.document import as_text
from owed_runner.jobs import follow
from owed_runner.jobs.backend import JobInfo, JobStatus
from owed_runner.results.render import summary_blocks
from support.endpoint import refused
from support.local import run_here

SUBMITTED = JobFile(1, ClusterRef(namespace="evals"), "job", "uid", "bundle", 0, "")


@pytest.fixture
def wait(project, monkeypatch, caplog):
    """Follows a job that has each state and output in turn, and gives the lines that were shown of the output."""
    monkeypatch.setattr(follow, "_POLL_SECONDS", 0)

    def run(*steps, last_lines=""):
        states, outputs = (iter(each) for each in zip(*steps, strict=True))
        store = open_store(str(project.run_folder))

        def state(name):
            store.put("run.log", (store.get("run.log") or b"") + b"stored\n")
            return JobInfo(JobStatus(name, "here", next(states), uid="uid"), last_lines=last_lines)

        caplog.clear()
        with caplog.at_level(logging.INFO, "owed"):
            follow.wait_for(SUBMITTED, store, SimpleNamespace(state=state, logs=lambda _: next(outputs)))
        return [line for message in caplog.messages if not message.startswith("Job ") for line in message.split("\n")]

    return run


def test_colour_codes_are_dropped(wait):
    assert wait(("succeeded", "\x1b[32mIt \x1b[1;4msucceeded\x1b[22m\x1b[39m\n")) == ["It succeeded"]


def test_nothing_is_replayed_after_a_preemption(wait):
    steps = [("running", "one\n"), ("running", "one\ntwo\n"), ("preempted", None), ("starting", "")]

    assert wait(*steps, ("running", "three\n"), ("succeeded", "three\nfour\n")) == ["one", "two", "three", "four"]


@pytest.mark.parametrize("size", [1, 2])
def test_the_jobs_own_summary_is_left_to_the_caller(project, endpoint, wait, size):
    if size == 2:  # Several models and benchmarks add a table.
        project.hosted("n", endpoint.url).sweep["benchmarks"]["again"] = project.benchmark
    summary = as_text(summary_blocks(run_here(project)))

    assert wait(("succeeded", f"  a warning\nbefore\n{summary}\nafter\n")) == ["  a warning", "before", "after"]
    cut = "\n".join([*summary.splitlines()[-3:], "Still owed: 1"])
    assert wait(("failed", None), last_lines=cut) == ["stored", "The job's last lines:", "Still owed: 1"]


def test_the_summary_of_an_unfinished_selection_is_left_to_the_caller_too(project, endpoint, wait):
    project.models["m"]["max_infra_retries"] = 0
    endpoint.answer = lambda _: refused(503, "down")
    summary = run_here(project, limit=2)
    printed = as_text(summary_blocks(summary, narrowed=True))

    assert not summary.complete
    assert wait(("failed", f"before\n{printed}\nafter\n")) == ["before", "after"]
