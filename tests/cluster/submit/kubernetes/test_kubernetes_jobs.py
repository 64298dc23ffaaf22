"""`owed jobs`, owners, and the clean-up of finished jobs, against a real API server."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import owed
from support.kube import job_state, submitted

pytestmark = pytest.mark.slow


def submit_as(project, name, **table):
    project.sweep["name"] = name
    project.sweep["kubernetes"] |= table
    return submitted(project).job.name


def end(kube, name, hours_ago):
    ended = f"{datetime.now(UTC) - timedelta(hours=hours_ago):%Y-%m-%dT%H:%M:%SZ}"
    kube.set_status(name, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED", endTime=ended)


def names(kube):
    return {job["metadata"]["name"] for job in kube.jobs()}


def test_jobs_lists_a_namespaces_jobs_with_their_owners_and_runs(project, kube, monkeypatch):
    assert project.owed("jobs", "eval.toml").stdout == "0 jobs in the namespace evals.\n"
    monkeypatch.setenv("LOGNAME", "Zoë O'Neil@example.com")
    first, second = submit_as(project, "first"), submit_as(project, "second", owner="ada")
    end(kube, first, hours_ago=1)
    kube.create({"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "not-oweds"}, "spec": {}})

    listed = {job["name"]: job for job in json.loads(project.owed("jobs", "-n", "evals", "--json").stdout)["jobs"]}

    assert {name: (job["owner"], job["state"]) for name, job in listed.items()} == {
        first: ("Zoë O'Neil@example.com", "succeeded"),
        second: ("ada", "queued"),
    }
    assert owed.status(listed[second]["run"]).job.name == second
    assert kube.kubectl("get", "rayjobs", "-l", "owed/owner=Zo--O-Neil-example.com", "-o", "name").stdout.count(first)
    text = str(owed.jobs(project.save(), owner="ada"))
    assert (f"{second}: it waits in the queue research." in text, first in text) == (True, False)


def test_jobs_says_when_it_may_not_list_them(project, kube):
    with pytest.raises(owed.InputError, match="no permission to list RayJobs in the namespace default"):
        owed.jobs(project.save(), namespace="default")


@pytest.mark.parametrize("by", ["prune", "submit"])
def test_a_finished_job_is_deleted_after_its_time_and_its_run_stays(project, kube, start, by):
    recent, waiting = submit_as(project, "recent"), submit_as(project, "waiting", keep="1s")
    old = submit_as(project, "old", keep="2h")
    start(next(job for job in kube.jobs() if job["metadata"]["name"] == old))
    end(kube, recent, hours_ago=3)
    end(kube, old, hours_ago=3)
    assert len(owed.jobs(namespace="evals").jobs) == 3

    if by == "prune":
        assert (owed.jobs(namespace="evals", prune=True).pruned, names(kube)) == ([old], {recent, waiting})
    else:
        assert {submit_as(project, "next"), recent, waiting} == names(kube)

    project.sweep["name"] = "old"
    assert job_state(project) == ("gone", "it was cleaned up after its end, or else deleted or replaced")
    assert (owed.status(project.save()).state, "20 inferred" in owed.logs(project.save()).text) == ("complete", True)
