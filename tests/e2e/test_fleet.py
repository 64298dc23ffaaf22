"""Scheduling and faults on a real Ray of three nodes: a head, and two workers with two logical GPUs each."""

import itertools
import json
import os
import signal
import time
from collections import Counter

import pytest

from support.endpoint import add_up, refused
from support.outages import Relay, fill, small_disk
from support.project import Project, finish
from support.ray_head import serve_ray
from support.servers import free_port, wait_until

pytestmark = pytest.mark.slow
TASKS = 120


@pytest.fixture(scope="module")
def nodes():
    with serve_ray(gpus=0) as cluster:
        yield cluster


@pytest.fixture
def project(tmp_path, nodes):
    for name in {"a", "b"} - nodes.nodes.keys():
        nodes.add_node(name, gpus=2)
    project = Project(tmp_path / "sweep", TASKS)
    project.cluster = nodes
    yield project
    wait_until(project.engines_are_gone, "no engine is left", 10)


def under_way(project, requests=20, *flags):
    process = project.start("run", "eval.toml", "--json", *flags)
    wait_until(lambda: len(project.events("request")) >= requests or process.poll() is not None, "it is under way")
    return process


def assert_undisturbed(project, failed=()):
    """Each trial appears once, with the reply and the verdict that the stand-in always gives it."""
    rows = [row for row in project.export() if row["model"] == "m"]
    assert [row["id"] for row in rows] == [row["uid"] for row in project.rows]
    for n, row in enumerate(rows):
        wrong = n % 10 == 9
        expected = ("failed", None, False) if n in failed else ("ok", f"The answer is {2 * n + 1 + wrong}.", not wrong)
        assert (row["status"], row["output"], row["passed"]) == expected
    return rows


def test_three_models_of_two_gpus_queue_for_four(project):
    for name in "mno":
        project.launched(name, delay=0.05, gpus=2, replicas=2, concurrency=4)
    project.sweep["benchmarks"]["polite"] = project.benchmark | {"prompt": "Please: {{ question }}"}

    summary = project.json("run")

    assert [cell["passed"] for cell in summary["cells"]] == [108] * 6
    assert len(project.events("request")) == 6 * TASKS
    starts, ends = project.events("start"), {stop["pid"]: stop["at"] for stop in project.events("stop")}
    assert max(Counter(start["engine"] for start in starts).values()) <= 2
    assert {(start["node"], start["gpus"]) for start in starts} <= {(n, g) for n in "ab" for g in ("0,1", "1,0")}
    for earlier, later in itertools.combinations(starts, 2):
        assert earlier["node"] != later["node"] or ends.get(earlier["pids"][0], 0) < later["at"]
    observed = json.loads((project.run_folder / "attempts/000001.json").read_text())["observed"]
    assert observed == {name: {"gpu_type": "logical"} for name in "mno"}
    share = summary["attempt"]["usage"]["gpu_share"]
    assert min(share["loading"], share["serving"]) > 0
    assert sum(share.values()) == pytest.approx(1)


def test_small_models_are_packed_so_that_a_large_one_fits_beside_them(project):
    project.launched("m", delay=0.2, gpus=1, concurrency=4).launched("n", delay=0.2, gpus=1, concurrency=4)
    project.launched("large", delay=0.2, gpus=2, concurrency=4)

    project.json("run")

    assert max(start["at"] for start in project.events("start")) < min(stop["at"] for stop in project.events("stop"))


def test_a_replica_goes_to_another_node_when_other_jobs_hold_the_one_that_it_fills_best(project, tmp_path):
    project.cluster.add_node("small", gpus=1)
    other = Project(tmp_path / "other" / "sweep", TASKS).launched("m", delay=1, gpus=1, concurrency=1)
    other.cluster = project.cluster
    holder = under_way(other, 1)
    try:
        project.launched("m", gpus=1, gpu_timeout=30).json("run")
    finally:
        holder.kill()
        holder.communicate()
        project.cluster.kill_node("small")

    assert [start["node"] for start in other.events("start")] == ["small"]
    assert [start["node"] for start in project.events("start")] in (["a"], ["b"])


def test_a_waiting_replica_takes_the_first_node_that_has_room(project, tmp_path):
    other = Project(tmp_path / "other" / "sweep", TASKS).launched("m", delay=1, gpus=2, replicas=2, concurrency=1)
    other.cluster = project.cluster
    holder = other.start("run", "eval.toml")
    try:
        wait_until(lambda: len(other.events("start")) == 2, "the other job holds every GPU")
        process = project.launched("m", gpus=2, gpu_timeout=60).start("run", "eval.toml")
        assert any("m is waiting for GPUs" in line for line in process.stderr)
        project.cluster.add_node("late", gpus=2)
        finish(process)
    finally:
        holder.kill()
        holder.communicate()
    project.cluster.kill_node("late")

    assert [start["node"] for start in project.events("start")] == ["late"]


def test_gpus_are_released_before_grading_ends(project):
    project.rows = project.rows[:4]
    gate = project.folder.parent / "gate"
    waits = f"while not os.path.exists({str(gate)!r}): time.sleep(0.05)"
    project.write("grader.py", f"import os, time\ndef grade(trial):\n    {waits}\n    return True\n")
    project.launched("m", gpus=2).benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    process = under_way(project, 4)

    wait_until(project.engines_are_gone, "the engine is gone")

    assert process.poll() is None
    gate.touch()
    finish(process)


def test_a_replica_that_gets_its_gpus_late_joins_in(project):
    project.cluster.kill_node("b")
    project.launched("m", delay=0.3, gpus=2, replicas=2, concurrency=2)
    process = under_way(project, 2)

    project.cluster.add_node("b", gpus=2)

    finish(process)
    assert [start["node"] for start in project.events("start")] == ["a", "b"]
    assert len({request["pid"] for request in project.events("request")}) == 2
    assert_undisturbed(project)


def test_a_replica_that_can_never_fit_is_refused_unless_the_sweep_waits_for_it(project):
    project.launched("m", gpus=3)
    assert "the most GPUs on one node here is 2" in project.owed("run", "eval.toml", code=2).stderr

    project.models["m"]["gpu_timeout"] = 6
    said = project.owed("run", "eval.toml", code=3).stderr

    assert "m is waiting for GPUs, for up to 6 s" in said
    assert "the cluster gave it no GPUs in 6 s" in said


@pytest.mark.parametrize("victim", ["engine", "actor", "node"])
def test_a_killed_replica_is_replaced(project, victim):
    project.launched("m", delay=0.1, gpus=2, concurrency=4)
    process = under_way(project)
    first = project.events("start")[0]

    if victim == "node":
        project.cluster.kill_node(first["node"])
    else:
        os.kill(first["actor"] if victim == "actor" else first["pids"][0], signal.SIGKILL)

    assert "A replica of m is being replaced" in finish(process).stderr
    assert len(project.events("start")) == 2
    assert any(row["errors"] for row in assert_undisturbed(project))
    assert len(project.events("request")) <= TASKS + 3 * 4


def test_engines_die_with_their_driver_and_the_same_command_resumes(project):
    project.launched("m", delay=0.2, gpus=1, replicas=3, concurrency=2)
    process = under_way(project, 50)

    process.kill()
    process.communicate()

    wait_until(project.engines_are_gone, "the engines and their children are gone", 10)
    assert project.json("status")["state"] == "killed"
    assert project.json("run")["attempt"]["inferred"] < TASKS
    assert_undisturbed(project)


@pytest.mark.parametrize(("script", "words"), [("exit 7", "exited with code 7"), ("sleep 600", "was not ready in 2 s")])
def test_an_engine_that_does_not_start_gives_its_gpus_to_the_next(project, script, words):
    project.launched("bad", gpus=2, replicas=2, concurrency=4, startup_timeout=2).launched("m", gpus=2)
    project.models["bad"]["command"] = ["sh", "-c", f"echo no memory left; {script} # {{port}}"]

    said = project.owed("run", "eval.toml", code=3).stderr

    assert words in said
    assert "    no memory left" in said
    assert "no memory left" in (project.run_folder / "logs/000001-bad-1.log").read_text()
    assert {row["status"] for row in project.export() if row["model"] == "bad"} == {"owed"}
    assert_undisturbed(project)


@pytest.mark.parametrize("how", [signal.SIGUSR1, signal.SIGSTOP], ids=["still healthy", "frozen"])
def test_a_hung_engine_is_restarted_and_its_trials_are_no_timeouts(project, how):
    project.launched("m", delay=0.05, gpus=1, concurrency=4, stall_timeout=6).benchmark["timeout"] = 2
    process = under_way(project)

    os.kill(project.events("start")[0]["pids"][0], how)

    assert "its engine hung" in finish(process).stderr
    assert len(project.events("start")) == 2
    assert_undisturbed(project)


def test_prompts_that_crash_the_engine_or_are_too_long_fail_alone(project):
    project.launched("m", delay=0.02, gpus=1, replicas=2, concurrency=16)
    project.rows[40]["question"] += " CRASH"
    project.rows[70]["question"] += " TOO LONG"

    summary = project.json("run")

    assert summary["cells"][0]["counts"]["failed"] == 2
    rows = assert_undisturbed(project, failed=(40, 70))
    assert rows[40]["errors"][-1] == "this prompt alone crashed the engine twice"
    assert project.json("plan")["to_infer"] == 0


def test_every_seventh_request_may_break(project, endpoint):
    count, faults = itertools.count(1), itertools.cycle([refused(503, "busy"), refused(429, "slow down"), None])
    endpoint.answer = lambda request: next(faults) if next(count) % 7 == 0 else add_up(request)

    project.hosted("m", endpoint.url, replicas=2, concurrency=8).json("run")

    assert sum(row["tries"] for row in assert_undisturbed(project)) == len(endpoint.requests) == 139


@pytest.mark.parametrize(
    "reply",
    [None, refused(401, "bad key"), (429, {"error": {"code": "insufficient_quota"}})],
    ids=["down", "401", "quota"],
)
def test_an_endpoint_that_answers_nothing_stops_and_a_later_run_finishes(project, endpoint, reply):
    project.hosted("m", endpoint.url if reply else f"http://127.0.0.1:{free_port()}/v1")
    endpoint.answer = lambda _: reply

    assert project.json("run", code=3)["cells"][0]["scored"] == 0

    endpoint.answer = add_up
    assert project.hosted("m", endpoint.url).json("run")["attempt"]["inferred"] == TASKS
    assert_undisturbed(project)


def assert_buying_pauses(project, process, seconds):
    time.sleep(4)
    bought = len(project.events("request"))
    time.sleep(seconds - 4)
    assert len(project.events("request")) == bought < TASKS
    assert process.poll() is None


def test_answers_are_held_while_the_store_is_down(project, s3_bucket, s3_server):
    project.launched("m", delay=0.2, gpus=1, concurrency=2).sweep["store"] = f"s3://{s3_bucket}/runs"
    with Relay(int(s3_server["AWS_ENDPOINT_URL"].rpartition(":")[2])) as relay:
        project.environment["AWS_ENDPOINT_URL"] = relay.url
        process = under_way(project)

        relay.down = True
        assert_buying_pauses(project, process, 20)
        relay.down = False

        finish(process)
        assert_undisturbed(project)
    assert len(project.events("request")) == TASKS


@pytest.mark.parametrize("freed", [True, False], ids=["then freed", "then interrupted"])
def test_a_full_disk_pauses_buying_and_is_never_a_success(project, tmp_path, freed):
    with small_disk(tmp_path / "disk") as disk:
        project.launched("m", delay=0.2, gpus=1, concurrency=2).sweep["store"] = str(disk)
        process = under_way(project)

        filler = fill(disk)
        assert_buying_pauses(project, process, 6)

        if freed:
            filler.unlink()
            finish(process)
            assert len(project.events("request")) == TASKS
        else:
            process.terminate()
            assert "could not be saved, and are still owed" in finish(process, 3).stderr
            filler.unlink()
            project.json("run", "--set", "models.m.concurrency=32")
        assert_undisturbed(project)


def test_a_driver_that_loses_the_lease_saves_what_it_has_and_stops(project):
    project.launched("m", delay=0.2, gpus=1, concurrency=2)
    process = under_way(project)
    lease = project.run_folder / "lease.json"

    def take():
        rival = json.loads(lease.read_text()) | {"token": "rival", "host": "elsewhere"}
        lease.write_text(json.dumps(rival))
        return process.poll() is not None or time.sleep(0.5)

    wait_until(take, "it has stopped")

    attempt = json.loads(finish(process, 3).stdout)["attempt"]
    assert "the lease was taken by" in attempt["stopped"]
    assert attempt["inferred"] == len(project.events("request")) < TASKS
    project.json("run", "--set", "models.m.concurrency=32")
    assert len(project.events("request")) == TASKS
    assert_undisturbed(project)
