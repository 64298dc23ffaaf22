"""A driver that is paused with all its processes, and the lease on stores that differ from AWS's."""

import contextlib
import itertools
import json
import threading
import time

import psutil
import pytest

from owed_loaders.store import open_store
from support.endpoint import prompt_of, said
from support.project import finish, sums
from support.proposer import better_guidance_each_round
from support.s3_proxy import PRECONDITION_FAILED, ignoring, like_ceph, refusing
from support.servers import wait_until

TASKS, SLOTS = 80, 4
SHORT_PAUSE = 5
"""Seconds. A heartbeat is overdue by then."""


@pytest.fixture
def project(project):
    project.rows = sums(TASKS)
    project.models["m"]["concurrency"] = SLOTS
    return project


def keep_in(place, project, request, name="eval"):
    if place == "s3":
        project.sweep["store"] = f"s3://{request.getfixturevalue('s3_bucket')}/runs"
    return open_store(f"{project.sweep.get('store', project.folder / 'runs')}/{name}")


@contextlib.contextmanager
def paused(process):
    family = [driver := psutil.Process(process.pid), *driver.children(recursive=True)]
    try:
        for each in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                each.suspend()
        yield
    finally:
        for each in reversed(family):  # The actors get a start on the driver.
            with contextlib.suppress(psutil.NoSuchProcess):
                each.resume()


@contextlib.contextmanager
def paused_with_full_slots(project, endpoint, command, after):
    """Start the command, and pause it with a request in each slot. Their replies wait for it when it wakes."""
    answer, numbers, release = endpoint.answer, itertools.count(), threading.Event()
    endpoint.answer = lambda request: (next(numbers) < after or release.wait()) and answer(request)
    process = project.start(command, "eval.toml", "--json")
    wait_until(lambda: len(endpoint.requests) >= after + SLOTS, "its slots are full")
    time.sleep(1.5)  # For its backlog to fill, and the earlier answers to be committed.
    with paused(process):
        release.set()
        yield process


def shared_files(store):
    names = ["run.json", "summary.json", "config.toml", "run.log", "results.jsonl", "lease.json", "tune.json"]
    names += ["ledger.json", "choice.json", "report.md", "report.html", *store.sizes("candidates")]
    return {name: store.get(name) for name in names}


@pytest.mark.slow
@pytest.mark.parametrize(("place", "waits"), [("folder", True), ("s3", False)], ids=["taken over", "deleted on s3"])
def test_a_driver_that_wakes_after_another_has_finished_buys_and_overwrites_nothing(
    project, endpoint, request, place, waits
):
    store, numbers = keep_in(place, project, request), itertools.count()
    endpoint.answer = lambda asked: said(f"Reply {next(numbers)}: {sum(map(int, prompt_of(asked)[8:-1].split('+')))}")

    with paused_with_full_slots(project, endpoint, "run", after=20) as first:
        if not waits:
            store.delete("lease.json")
        assert project.json("run")["complete"]
        files, rows, bought = shared_files(store), project.export(), len(endpoint.requests)

    assert "the lease is gone" in finish(first, 3).stderr
    assert len(endpoint.requests) == bought == TASKS + SLOTS
    assert (shared_files(store), project.export()) == (files, rows)
    assert json.loads(store.get("attempts/000001.json"))["inferred"] == 20 + SLOTS


@pytest.mark.slow
def test_a_driver_that_wakes_with_its_lease_carries_on(project, endpoint):
    with paused_with_full_slots(project, endpoint, "run", after=20) as process:
        time.sleep(SHORT_PAUSE)

    assert "lease" not in finish(process).stderr
    assert len(endpoint.requests) == TASKS


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_a_tuning_that_wakes_without_its_lease_stops_and_keeps_what_it_paid_for(project, endpoint, request, place):
    store = keep_in(place, project, request, "eval-tune")
    project.hosted("proposer", endpoint.url).write("job.md", "Add the two numbers.")
    project.rows = sums(40, start=100)
    project.sweep["tune"] = {"benchmark": "sums", "description": "job.md", "kind": "guidance", "model": "m"}
    project.sweep["tune"] |= {"proposer": "proposer", "max_rounds": 1}
    endpoint.answer = better_guidance_each_round

    with paused_with_full_slots(project, endpoint, "tune", after=8) as first:
        store.delete("lease.json")
        time.sleep(SHORT_PAUSE)
        files, bought = shared_files(store), len(endpoint.requests)

    assert "the lease is gone" in finish(first, 3).stderr
    assert (shared_files(store), len(endpoint.requests)) == (files, bought)
    assert project.json("tune")["complete"]
    assert len({json.dumps(each) for each in endpoint.requests}) == len(endpoint.requests)


@pytest.mark.slow
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_a_validation_that_wakes_after_another_has_finished_overwrites_nothing(project, request, place):
    store, hold = keep_in(place, project, request, "eval-validate"), project.write("hold", "")
    project.rows = sums(4)
    project.write(
        "grader.py",
        f"import os, time\ndef grade(trial):\n    open({f'{hold}.seen'!r}, 'w').close()\n"
        f"    while os.path.exists({str(hold)!r}):\n        time.sleep(0.05)\n"
        "    return trial.extracted == trial.target\n",
    )
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    first = project.start("validate", "eval.toml")
    wait_until(hold.with_suffix(".seen").exists, "it is grading")

    with paused(first):
        hold.unlink()
        store.delete("lease.json")
        assert project.json("validate")["complete"]
        files = shared_files(store)

    assert "the lease is gone" in finish(first, 3).stderr
    assert shared_files(store) == files


@pytest.mark.slow
@pytest.mark.parametrize(
    ("treat", "warns"), [(like_ceph, False), (ignoring("If-Match", "If-None-Match"), True)], ids=["ceph", "ignoring"]
)
def test_a_run_works_on_other_stores_and_warns_if_conditions_are_ignored(project, endpoint, s3_proxy, treat, warns):
    s3_proxy.treat, project.sweep["store"] = treat, s3_proxy.store
    open_store(f"{s3_proxy.store}/eval").put("lease.json", b"what a crash left")

    assert ("ignores conditional writes" in project.owed("run", "eval.toml").stderr) == warns
    assert len(endpoint.requests) == TASKS


def test_a_store_that_refuses_every_if_match_is_named_before_anything_is_bought(project, endpoint, s3_proxy):
    s3_proxy.treat, project.sweep["store"] = refusing("If-Match", PRECONDITION_FAILED), s3_proxy.store

    assert "keeps answering 412 to a write with If-Match" in project.owed("run", "eval.toml", code=2).stderr
    assert not endpoint.requests
