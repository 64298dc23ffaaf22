"""A bad night, from the discard to the comparison, through the installed command."""

import json
import threading

import pytest

from owed_loaders.store import open_store
from owed_runner.checkpoint import compaction
from owed_runner.checkpoint.lease import Lease
from support.endpoint import add_up
from support.history import broken
from support.local import run_here
from support.project import sums


@pytest.mark.slow
def test_a_broken_night_is_set_aside_and_can_still_be_looked_at(project, endpoint, store):
    parent, _, name = store.location.rpartition("/")
    project.sweep |= {"store": parent, "name": name}
    for tasks, answer in ((50, add_up), (100, add_up), (120, broken)):
        project.rows, endpoint.answer = sums(tasks), answer
        run = run_here(project).run
    assert compaction.compact(open_store(run), 4, set())
    endpoint.answer = add_up

    def printed(*arguments):
        return json.loads(project.owed(*arguments, "--json").stdout)

    with Lease(store, print, threading.Event()):
        assert "is being run by" in project.owed("discard", run, "--attempt", 3, "--yes", code=2).stderr
    assert "has no attempt 7" in project.owed("report", f"{run}@7", code=2).stderr
    assert store.sizes("discards") == {}

    assert "Discarded 20 answers" in project.owed("discard", run, "--attempt", 3, "--yes").stdout
    assert project.json("plan")["to_infer"] == 20
    assert project.json("run")["cells"][0]["passed"] == 108
    assert printed("report", f"{run}@3")["cells"][0]["passed"] == 90
    assert printed("compare", f"{run}@3", run)["pairs"][0]["difference"] == pytest.approx(0.15)
    assert [each["inferred"] for each in printed("attempts", run)["attempts"]] == [50, 50, 20, 20]
