"""Jobs that run on a real Slurm, with stand-in engines on its logical GPUs."""

import json
import os
import re
import shutil
import sys
import time
from collections import Counter

import psutil
import pytest

import owed
from support.project import Project, finish
from support.servers import ROOT, is_alive, require, wait_until
from support.slurm import NODES

pytestmark = pytest.mark.slow
CONCURRENCY = 2
ENGINE = ROOT / "tests/support/halting_engine.py"


def hold_after(project, name, requests):
    """Give the model an engine that answers this many requests, and then no more until `gate` is opened."""
    project.launched(name, gpus=1, concurrency=CONCURRENCY)
    project.write("serve.sh", f'#!/bin/sh\nexec "{sys.executable}" "{ENGINE}" "$@"\n')
    project.models[name]["command"][-1:] = [str(requests), str(gate(project))]
    return project.models[name]


def gate(project):
    return project.folder.parent / "gate"


def await_halt(project, requests, engines=1):
    """Wait until each engine has all its slots taken by requests that it won't answer."""
    expected = engines * (requests + CONCURRENCY)
    wait_until(lambda: len(project.events("request")) >= expected, "the engines have halted", 150)


def job_of(project):
    return owed.status(project.folder / "eval.toml").job


def ended(project):
    return wait_until(lambda: not (job := job_of(project)).is_active and job, "the job has ended", 150)


def test_a_sweep_survives_a_requeue_and_then_only_what_changes_is_queued(project, slurm):
    project.sweep["slurm"] |= {"cpu_partition": "cpu", "time": "30m", "setup": ["export TEST_NODE=set-up"]}
    for name in "mn":
        hold_after(project, name, 10)["gpus"] = 2
    waiting = project.start("submit", "eval.toml", "--wait", "--json")
    await_halt(project, 10, engines=2)
    (job,) = slurm.active_jobs()
    assert (slurm.job(job)["NumNodes"], slurm.job(job)["TresPerNode"]) == ("2", "gres:gpu:2")
    engines = [psutil.Process(start["pids"][0]).environ() for start in project.events("start")]
    assert {(each["SLURMD_NODENAME"], each["TEST_NODE"]) for each in engines} == {("n1", "set-up"), ("n2", "set-up")}
    assert_token_is_kept_private(slurm, job)
    ray_folders = {each["RAY_TMPDIR"] for each in raylets(slurm)}
    wait_until(lambda: sum(c.answered for c in owed.status(project.run_folder).cells) == 20, "the answers are stored")

    slurm.run("scontrol", "requeue", job)
    wait_until(project.engines_are_gone, "the engines have stopped")
    gate(project).touch()
    slurm.start_again_soon(job)
    first = json.loads(finish(waiting).stdout)

    assert [(cell["trials"], cell["passed"]) for cell in first["summary"]["cells"]] == [(20, 18), (20, 18)]
    assert (first["job"]["name"], first["job"]["state"], first["job"]["exit_code"]) == (job, "succeeded", 0)
    bought = Counter((each["engine"], each["prompt"]) for each in project.events("request"))
    assert Counter(bought.values()) == {1: 40 - 2 * CONCURRENCY, 2: 2 * CONCURRENCY}
    assert project.owed("logs", "eval.toml").stdout.count(f"Slurm started the job {job} on n[1-2].") == 2

    project.benchmark["graders"] = [{"kind": "numeric", "tolerance": 1}]
    second = project.json("submit", "--wait")

    regrade = slurm.job(second["job"]["name"])
    assert (regrade["Partition"], regrade["NumNodes"], regrade.get("TresPerNode")) == ("cpu", "1", None)
    assert [cell["passed"] for cell in second["summary"]["cells"]] == [20, 20]
    assert (len(project.events("start")), len(project.events("request"))) == (4, bought.total())
    assert project.json("submit")["job"] is None
    wait_until(lambda: not slurm.active_jobs(), "Slurm has freed the nodes")
    wait_until(lambda: not slurm.processes_of_jobs(), "no process is left", 30)
    assert list(map(os.path.exists, ray_folders)) == [False, False]
    assert not (project.folder / "x").exists()

    slurm.forget_jobs()

    assert project.json("status")["job"] == second["job"]
    assert "Slurm started the job" in project.owed("logs", "eval.toml").stdout


def test_ray_outlasts_slurms_sigterm_on_every_node_until_the_driver_has_saved(project, slurm):
    hold_after(project, "m", 4).update(gpus=2, replicas=2)
    job = owed.submit(project.save()).job.name
    await_halt(project, 4, engines=2)
    wait_until(lambda: job_of(project).state == "running", "the job has a driver")
    processes = slurm.processes_of_jobs()
    (driver,) = [each for each in processes if each.info["cmdline"][1:5] == ["-P", "-m", "owed", "run"]]
    rays = [each for each in processes if re.search("/raylet$|/gcs_server$|^ray::Replica", each.info["cmdline"][0])]
    assert len(rays) == 5
    for each in rays:  # The driver's signal may be the last to arrive.
        each.terminate()
    time.sleep(1)
    assert all(map(is_alive, rays))

    slurm.run("scancel", job)

    wait_until(lambda: not is_alive(driver), "the driver has ended", 15)
    wait_until(lambda: not slurm.active_jobs(), "Slurm has freed the nodes", 15)
    output = project.owed("logs", "eval.toml").stdout
    assert "Attempt 1: 8 inferred" in output
    assert "What had arrived is saved" in output
    assert "its actor was lost" not in output


def raylets(slurm):
    """The environment of each of Ray's nodes."""
    processes = [each.info for each in slurm.processes_of_jobs() if each.info["cmdline"]]
    return [each["environ"] for each in processes if each["cmdline"][0].endswith("/raylet")]


def assert_token_is_kept_private(slurm, job):
    first, second = raylets(slurm)
    assert first["RAY_AUTH_MODE"] == second["RAY_AUTH_MODE"] == "token"
    assert len(token := first["RAY_AUTH_TOKEN"]) == 32
    shown = [" ".join(each.info["cmdline"] or ()) for each in slurm.processes_of_jobs()]
    shown += [slurm.run("scontrol", "write", "batch_script", job, "-"), slurm.run("scontrol", "show", "job", job)]
    assert not any(token in text for text in shown)


def test_two_jobs_share_a_node_and_each_is_requeued_only_while_it_makes_progress(project, slurm, tmp_path):
    other = Project(tmp_path / "other" / "sweep", tasks=20)
    for each, answered in ((project, 6), (other, 0)):
        hold_after(each, "m", answered)
        each.sweep["slurm"] = {"sbatch": ["--nodelist=n1"]}
        owed.submit(each.save())
    await_halt(project, 6)
    await_halt(other, 0)
    assert sorted(each.events("start")[0]["gpus"] for each in (project, other)) == ["0", "1"]

    for each in (project, other):  # As Slurm does before the time limit.
        slurm.run("scancel", "--batch", "--signal=USR1", job_of(each).name)

    idle = ended(other)
    assert (idle.state, idle.exit_code) == ("failed", 3)
    assert "time limit, and it made no progress, so it was not requeued. Raise slurm.time" in idle.why
    wait_until(project.engines_are_gone, "the engine has stopped")
    gate(project).touch()
    slurm.start_again_soon(job_of(project).name)
    assert ended(project).state == "succeeded"
    assert len(project.events("request")) == 20 + CONCURRENCY


def test_a_preempted_job_requeues_itself_where_slurm_would_cancel_it_and_a_cancelled_one_does_not(project, slurm):
    hold_after(project, "m", 0)
    project.sweep["slurm"] = {"partition": "spot", "sbatch": ["--nodelist=n1"]}
    job = owed.submit(project.save()).job.name
    await_halt(project, 0)

    urgent = ["--partition=urgent", "--nodelist=n1", "--cpus-per-task=4", "--output=/dev/null", "--wrap=sleep 600"]
    intruder = slurm.run("sbatch", "--parsable", *urgent)

    wait_until(lambda: job_of(project).state == "preempted", "the job waits again")
    assert job_of(project).why.startswith("it was preempted")
    slurm.run("scancel", intruder)
    slurm.start_again_soon(job)
    await_halt(project, 0, engines=2)

    assert project.json("cancel")["cancelled"]

    assert (slurm.job(job)["JobState"], slurm.job(job)["Restarts"]) == ("CANCELLED", "1")
    wait_until(project.engines_are_gone, "the engine has stopped", 30)


def test_a_job_that_loses_a_node_is_requeued_and_one_whose_driver_is_killed_in_vain_is_not(project, slurm):
    hold_after(project, "m", 4).update(gpus=2, replicas=2)
    job = owed.submit(project.save()).job.name
    await_halt(project, 4, engines=2)

    kill(slurm, lambda words: words[1:4] == ["-P", "-m", "owed_cluster.submit.slurm.nodes"])

    wait_until(lambda: job_of(project).state == "preempted", "the job waits again")
    assert job_of(project).why.startswith("Ray ended on one of its nodes")
    slurm.start_again_soon(job)

    kill(slurm, lambda words: words[1:5] == ["-P", "-m", "owed", "run"])

    assert "its driver was killed, perhaps for lack of memory, and it made no progress" in ended(project).why


def kill(slurm, is_wanted):
    def find():
        return next((each for each in slurm.processes_of_jobs() if is_wanted(each.info["cmdline"] or [])), None)

    wait_until(find, "the process has started", 150).kill()


def test_a_jobs_ray_contacts_only_the_jobs_nodes(project, slurm, tmp_path):
    require(shutil.which("strace"), "strace is not installed")
    traced = tmp_path / "python"
    trace = f"strace -f --seccomp-bpf -s 200 -e trace=execve,connect,sendto,sendmsg,sendmmsg -o {tmp_path}/trace"
    traced.write_text(f'#!/bin/sh\nexec {trace} {sys.executable} "$@"\n')
    traced.chmod(0o755)
    project.sweep["slurm"] |= {"python": str(traced), "setup": "unset RAY_USAGE_STATS_ENABLED DO_NOT_TRACK"}
    project.launched("m", delay=0.5, gpus=2, replicas=1, concurrency=1).launched("n", gpus=2)

    project.json("submit", "--wait")

    wait_until(lambda: not slurm.active_jobs(), "the trace is whole")
    text = (tmp_path / "trace").read_text()
    assert all(program in text for program in ("dashboard/agent.py", "runtime_env/agent/main.py", "srun"))
    found = re.findall(r'sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"(?:::ffff:)?([^"]+)"', text)
    assert {host for _, host in found} - {"::1"} <= {"127.0.0.1", *NODES.values()}
    assert {port for port, _ in found}.isdisjoint({"53", "80", "443"})
