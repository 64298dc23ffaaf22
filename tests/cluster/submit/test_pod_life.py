"""A submitted job, run for real: on a multi-node Ray as its pods would, and through a Ray Jobs server."""

import contextlib
import json
import os
import secrets
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

import owed
from owed_loaders.store import open_store
from owed_runner.grading.graders.comparisons import Numeric
from support import pod
from support.endpoint import add_up
from support.generating_engine import GeneratingEngine
from support.hub import write_dataset
from support.packages import install
from support.project import finish, sums
from support.ray_head import Cluster, serve_ray
from support.servers import free_port, listens, wait_until
from support.token_limits import GREEDY_LENGTHS, project_on, run_at, set_limit

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("on_s3")]
GRADER = """
import os, time
from checks.numbers import same

def grade(trial):
    with open({seen!r}, "a") as seen:
        print(os.environ.get("TEST_NODE", "head"), file=seen)
    time.sleep({delay})
    return same(trial.extracted, trial.target)
"""
LM_EVAL_TASK = """
task: sums
dataset_path: org/sums
dataset_name: main
test_split: test
doc_to_text: question
doc_to_target: answer
metric_list: [{metric: exact_match}]
filter_list: [{name: number, filter: [{function: regex, regex_pattern: '([0-9]+)'}, {function: take_first}]}]
"""


def with_python_grader(project, seen, delay=0):
    project.write("checks/__init__.py", "")
    project.write("checks/numbers.py", "def same(a, b): return int(a) == int(b)")
    project.write("grader.py", GRADER.format(seen=str(seen), delay=delay))
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]


def start_pod(job, kube, cluster, folder):
    """With nothing of this machine's environment but where Python and Ray are."""
    data = {
        each["metadata"]["name"]: each.get("data")
        for each in json.loads(kube.kubectl("get", "secrets", "-o", "json").stdout)["items"]
    }
    environment = {"PATH": os.environ["PATH"], "RAY_ADDRESS": cluster.address}
    environment |= cluster.environment | pod.variables(pod.templates(job)[0], data) | {"HOME": str(folder)}
    folder.mkdir()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    line = shlex.join(pod.arguments(job))
    return subprocess.Popen(f"exec {line}", shell=True, cwd=folder, env=environment, start_new_session=True, **pipes)


def test_a_job_that_is_preempted_and_then_killed_ends_with_exact_scores(project, kube, tmp_path):
    project.rows, run = sums(120), f"{project.sweep['store']}/It's $MINE"
    project.sweep["name"] = "It's $MINE"
    project.models.clear()
    project.launched("big", delay=0.3, gpus=2, replicas=2, concurrency=2).sweep["kubernetes"]["elastic"] = True
    with_python_grader(project, tmp_path / "seen", delay=0.1)
    project.owed("submit", "eval.toml")
    (job,), store = kube.jobs(), open_store(run)
    project.folder.rename(tmp_path / "kept for later")
    assert pod.shapes(job) == [(2, 2)]

    with serve_ray(gpus=0) as cluster:
        cluster.add_node("cpu")
        first = start_pod(job, kube, cluster, tmp_path / "first")
        wait_until(lambda: owed.status(run).models == {"big": "waiting for GPUs"}, "it waits for its workers")
        labels = {"RAY_OVERRIDE_LABELS": json.dumps(pod.groups(job)[0]["labels"])}
        Cluster(cluster.address, cluster.environment | labels, cluster.nodes).add_node("gpu", gpus=4)
        wait_until(lambda: len(project.events("request")) >= 20, "it has begun")
        subprocess.run(pod.container(pod.templates(job)[0])["lifecycle"]["preStop"]["exec"]["command"], check=True)
        finish(first, 143)
        assert owed.status(run).cells[0].answered == len(project.events("request"))

        second = start_pod(job, kube, cluster, tmp_path / "second")
        wait_until(lambda: len(project.events("request")) >= 60, "it is halfway")
        os.killpg(second.pid, signal.SIGKILL)
        second.communicate()
        # In another pod, nothing could tell that this holder is dead.
        store.put("lease.json", json.dumps(json.loads(store.get("lease.json")) | {"pid_space": "gone"}).encode())
        answered = owed.status(run).cells[0].answered
        third = start_pod(job, kube, cluster, tmp_path / "third")
        assert any("The run is leased" in line for line in third.stderr)
        asked = len(project.events("request"))
        finish(third)

    (cell,) = json.loads(store.get("summary.json"))["cells"]
    assert (cell["scored"], cell["passed"], 20 <= answered < 120) == (120, 108, True)
    assert len(project.events("request")) - asked == 120 - answered
    assert set((tmp_path / "seen").read_text().split()) <= {"head", "cpu"}, "an elastic worker must be able to go idle"

    (tmp_path / "kept for later").rename(project.folder)
    assert (project.json("submit")["job"], kube.jobs()) == (None, [job])
    project.write("checks/numbers.py", "def same(a, b): return a == b")
    assert pod.groups(owed.submit(project.save(), print=True).manifest) == []


@pytest.fixture(scope="module")
def jobs_server(s3_server):
    """`ray start`, with token authentication and two logical GPUs. Gives its URL and its token."""
    port, token = free_port(), secrets.token_hex(16)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # Without this file, Ray asks cloud metadata addresses which cloud it is on.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": home,
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": token,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{port}/nothing",
            **{name: s3_server[name] for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")},
        }
        options = {
            "node-ip-address": "127.0.0.1",
            "port": free_port(),
            "dashboard-host": "127.0.0.1",
            "dashboard-port": port,
            "dashboard-agent-listen-port": free_port(),
            "ray-client-server-port": free_port(),
            "min-worker-port": 0,
            "max-worker-port": 0,
            "num-gpus": 2,
            "object-store-memory": 100 << 20,
            "temp-dir": home,
        }
        command = ["ray", "start", "--head", "--block", "--disable-usage-stats"]
        command += [f"--{name}={value}" for name, value in options.items()]
        head = psutil.Popen(command, env=environment, cwd=home, stdout=subprocess.DEVNULL)
        try:
            wait_until(lambda: listens(port) and listens(options["dashboard-agent-listen-port"]), "Ray serves jobs")
            yield f"http://127.0.0.1:{port}", token
        finally:
            everything = [*head.children(recursive=True), head]
            for process in everything:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
            psutil.wait_procs(everything, 5)


@pytest.fixture
def url(jobs_server, no_real_cluster, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", jobs_server[1])
    return jobs_server[0]


def test_a_sweep_runs_through_a_ray_jobs_server(project, endpoint, url, stored, tmp_path):
    del project.sweep["kubernetes"]
    with_python_grader(project.launched("big", gpus=2), tmp_path / "seen")
    release, run = threading.Event(), f"{project.sweep['store']}/eval"
    endpoint.answer = lambda request: release.wait(200) and add_up(request)
    first = owed.submit(project.save(), ray=url).job
    wait_until(lambda: endpoint.requests, "the job is at work")
    assert (owed.submit(project.save(), ray=url).job.uid, owed.status(run).job.state) == (first.uid, "running")
    project.rows = sums(30)
    with pytest.raises(owed.InputError, match="add --replace"):
        owed.submit(project.save(), ray=url)

    waiting = project.start("submit", "eval.toml", "--ray", url, "--replace", "--wait", "--json")
    wait_until(lambda: owed.status(run).job.name.endswith("-2"), "the job is replaced")
    shutil.rmtree(project.folder)
    release.set()
    done = finish(waiting)

    document = json.loads(done.stdout)
    assert (document["replaced"], document["job"]["state"]) == (first.name, "succeeded")
    assert [(cell["scored"], cell["passed"]) for cell in document["summary"]["cells"]] == [(30, 27), (30, 27)]
    assert (done.stderr.count(" to infer") > 1, f"{run}: complete." in done.stderr) == (True, False)
    assert f"{run}: complete." in owed.logs(run).text
    assert "the stand-in engine is up" in owed.logs(run, model="big").text
    assert os.environ["RAY_AUTH_TOKEN"].encode() not in b"".join(stored().values())


def test_a_job_for_an_lm_eval_task_runs_from_its_bundle_with_the_mirror_deleted(project, endpoint, url, tmp_path):
    write_dataset(tmp_path / "hub/org/sums", {"main": {"test": sums(20)}})
    project.write("sums.yaml", LM_EVAL_TASK)
    project.sweep["hub_mirror"] = str(tmp_path / "hub")
    project.sweep["benchmarks"] = {"sums": {"lm_eval": "sums.yaml", "apply_chat_template": True}}
    run = f"{project.sweep['store']}/eval"

    owed.submit(project.save(), ray=url)
    for folder in (tmp_path / "hub", project.folder):
        shutil.rmtree(folder)

    assert not endpoint.requests, "the job had begun before its data was deleted"
    wait_until(lambda: owed.status(run).job.state in ("succeeded", "failed"), "the job has ended", 200)
    assert owed.status(run).job.state == "succeeded", owed.logs(run).text
    (cell,) = json.loads(open_store(run).get("summary.json"))["cells"]
    assert cell["metrics"]["exact_match,number"] == 0.9


def test_a_job_that_ray_runs_is_refused_once_and_says_why(project, endpoint, url, monkeypatch):
    project.models["m"]["api_key_env"] = "ONLY_ON_THE_LAPTOP"
    monkeypatch.setenv("ONLY_ON_THE_LAPTOP", "a-key-value")

    project.owed("submit", "eval.toml", "--ray", url, "--wait", code=2)

    job = owed.status(project.save()).job
    assert (job.state, "ONLY_ON_THE_LAPTOP, which is not set" in job.why, endpoint.take()) == ("failed", True, [])
    assert owed.logs(project.save()).text.count("error: ") == 1


@pytest.fixture
def generating_engine():
    with GeneratingEngine() as engine:
        yield engine


def test_a_job_continues_the_replies_that_a_lower_limit_cut_off(generating_engine, url, s3_bucket, tmp_path):
    project = project_on(generating_engine, tmp_path / "limits")
    project.sweep["store"] = f"s3://{s3_bucket}/runs"
    run_at(project, 16)
    submit = ("submit", "eval.toml", "--ray", url, "--wait")

    refusal = set_limit(project, 48).owed(*submit, code=2).stderr
    summary = json.loads(project.owed(*submit, "--reinfer", "--json").stdout)["summary"]

    assert "7 answers would be continued" in refusal
    assert (summary["attempt"]["inferred"], summary["cells"][0]["scored"]) == (7, len(GREEDY_LENGTHS))
    assert generating_engine.generated == sum(min(length + 1, 48) for length in GREEDY_LENGTHS)


def test_a_ray_cluster_is_asked_for_the_packages_before_a_job_is_created(project, url, stored, tmp_path, monkeypatch):
    monkeypatch.setattr(Numeric, "packages", {"made-up": "1.0"})
    project.sweep["kubernetes"]["env"] = {"PYTHONPATH": str(install(tmp_path / "site", "0.9"))}
    with pytest.raises(owed.InputError, match=r"was not submitted .* lacks made-up==1.0 \(it has 0.9\).* Install"):
        owed.submit(project.save(), ray=url)
    assert stored() == {}

    install(tmp_path / "site", "1.0")
    job = owed.submit(project.save(), ray=url, wait=True).job
    assert (job.state, job.name[-2:]) == ("succeeded", "-1")


def test_a_job_checks_its_packages_if_the_cluster_gave_no_answer(project, endpoint, url, monkeypatch, caplog):
    monkeypatch.setattr(Numeric, "packages", {"made-up": "1.0"})
    monkeypatch.setattr("owed_cluster.submit.ray_jobs._CHECK_SECONDS", 0)

    job = owed.submit(project.save(), ray=url, wait=True).job

    assert "was not checked for made-up==1.0" in caplog.text
    assert (job.exit_code, endpoint.take(), owed.status(project.save()).job.why) == (2, [], job.why)
    assert "lacks made-up==1.0, which grading needs. Nothing was bought. Install" in job.why


def test_a_cluster_with_an_owed_that_cannot_check_is_refused(project, url, tmp_path, monkeypatch):
    monkeypatch.setattr(Numeric, "packages", {"made-up": "1.0"})
    monkeypatch.setattr("owed_cluster.submit.ray_jobs._check_entry_point", lambda _: "owed unknown-to-it")

    with pytest.raises(owed.InputError, match="its owed is too old"):
        owed.submit(project.save(), ray=url)


def test_the_jobs_server_needs_the_right_token(project, url, stored, tmp_path, monkeypatch):
    token = os.environ["RAY_AUTH_TOKEN"]
    for given, message in (("", "wants a token"), ("wrong", "rejects your token"), ("a\nb", "can't hold")):
        monkeypatch.setenv("RAY_AUTH_TOKEN", given)
        with pytest.raises(owed.InputError, match=message):
            owed.submit(project.save(), ray=url)
    assert stored() == {}

    monkeypatch.delenv("RAY_AUTH_TOKEN")
    (tmp_path / ".ray").mkdir()
    (tmp_path / ".ray/auth_token").write_text(f"{token}\n")
    assert owed.submit(project.save(), ray=url).created
    assert owed.cancel(project.save()).job.state == "cancelled"
