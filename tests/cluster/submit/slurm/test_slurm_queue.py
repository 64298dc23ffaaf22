"""Submitting, replacing and following jobs on a real Slurm. None of these jobs gets as far as starting Ray."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import owed
from owed_cluster.submit.slurm.backend import SlurmBackend
from support.servers import wait_until

pytestmark = pytest.mark.slow
URGENT = ["--partition=urgent", "--nodelist=n1", "--cpus-per-task=4", "--output=/dev/null", "--wrap=true"]


@pytest.fixture
def project(project):
    project.sweep["slurm"]["sbatch"] = ["--hold"]
    return project.launched("m", gpus=1)


def job_of(project):
    return owed.status(project.run_folder).job


@pytest.mark.parametrize(
    ("table", "gpus", "message"),
    [
        ({"partition": "gpus"}, 1, 'no partition "gpus". Did you mean "gpu"?'),
        ({}, 3, "needs 3 GPUs a replica, and no node of the partition gpu has more than 2"),
        ({"time": "2h"}, 1, "the partition gpu allows 60"),
        ({"sbatch": ["--mem=100T"]}, 1, "Slurm rejects the job: allocation failure: Requested node configuration"),
        ({"sbatch": ["--no-such-flag"]}, 1, "Slurm rejects the job: unrecognized option '--no-such-flag'"),
    ],
)
def test_bad_input_queues_and_stores_nothing(project, slurm, table, gpus, message):
    project.sweep["slurm"] |= table
    project.models["m"]["gpus"] = gpus

    assert message in project.owed("submit", "eval.toml", code=2).stderr

    assert (slurm.active_jobs(), project.run_folder.exists()) == ([], False)


def test_a_run_has_one_job_until_it_is_replaced_or_cancelled(project, slurm, monkeypatch):
    monkeypatch.setenv("SQUEUE_PARTITION", "cpu")
    monkeypatch.setenv("SBATCH_PARTITION", "cpu")
    first, again = owed.submit(project.save()), owed.submit(project.save())
    assert (first.created, again.created, again.job.name) == (True, False, first.job.name)
    assert str(job_of(project)).endswith("lab: queued: it is held, until `scontrol release` (JobHeldUser).")
    assert slurm.job(first.job.name)["Partition"] == "gpu"
    assert json.loads((project.run_folder / "job.json").read_text())["format"] == 2
    project.rows.pop()
    with pytest.raises(owed.InputError, match="add --replace"):
        owed.submit(project.save())

    second = owed.submit(project.save(), replace=True)

    monkeypatch.delenv("SQUEUE_PARTITION")
    assert (second.replaced, slurm.active_jobs()) == (first.job.name, [second.job.name])
    strangers = slurm.run("sbatch", "--parsable", "--hold", "--comment=owed/run=x&owed/stamp=1\n\t", "--wrap=true")
    listed = [each for each in owed.jobs(slurm=True).jobs if each.state == "queued"]
    assert [(each.name, each.run, each.owner) for each in listed] == [
        (second.job.name, str(project.run_folder), "root")
    ]
    assert owed.cancel(project.run_folder).cancelled
    assert (slurm.active_jobs(), job_of(project).state) == ([strangers], "cancelled")


def test_submissions_that_race_leave_one_job(project, slurm, monkeypatch):
    all_have_checked, submit = threading.Barrier(3, timeout=120), SlurmBackend.submit
    monkeypatch.setattr(SlurmBackend, "submit", lambda *given: (all_have_checked.wait(), submit(*given))[1])

    with ThreadPoolExecutor(3) as threads:
        submissions = list(threads.map(owed.submit, [project.save()] * 3))

    assert sorted(each.created for each in submissions) == [False, False, True]
    assert [each.job.name for each in submissions] == slurm.active_jobs() * 3 == [job_of(project).name] * 3


def test_a_job_waits_for_nodes_that_are_out_of_service(project, slurm):
    project.sweep["slurm"] = {"partition": "cpu"}
    slurm.run("scontrol", "update", "NodeName=n2", "State=DRAIN", "Reason=repair")
    try:
        owed.submit(project.save())
        wait_until(lambda: "DRAINED" in (job_of(project).why or "") or "NotAvail" in str(job_of(project)), "it says so")
        slurm.cancel_all()
    finally:
        slurm.run("scontrol", "update", "NodeName=n2", "State=RESUME")

    assert job_of(project).state == "cancelled"


def test_sbatch_reads_the_printed_script_as_owed_meant_it(project, slurm, tmp_path):
    project.sweep["slurm"]["sbatch"].append(r"""--mail-user=a\b "c" #it's""")
    project.sweep["slurm"]["sbatch"].append("--mail-type=END")
    (tmp_path / "job.sh").write_text(owed.submit(project.save(), print=True).manifest["script"])

    shown = slurm.run("scontrol", "show", "job", slurm.run("sbatch", "--parsable", tmp_path / "job.sh"))

    assert r"""MailUser=a\b "c" #it's""" in shown
    assert "#1 $(touch x)/runs/eval/slurm/" in shown


def test_a_failed_setup_is_explained_even_once_slurm_has_forgotten_the_job(project, slurm):
    slurm.forget_jobs()
    project.sweep["slurm"] = {"setup": ["echo no such module >&2; (exit 7)", "echo too far"]}

    failed = project.json("submit", "--wait", code=7)["job"]

    assert failed["state"] == "failed"
    assert failed["why"] == "exit code 7. no such module. The job ended in slurm.setup: mend that, and submit again"
    slurm.cancel_all()
    slurm.forget_jobs()
    assert job_of(project).why == failed["why"]

    project.sweep["slurm"] = {"sbatch": ["--hold"]}
    owed.submit(project.save())

    assert job_of(project).state == "queued"


@pytest.mark.parametrize(
    ("table", "code", "why"),
    [
        ({"setup": "no-module load"}, 127, "not found. The job ended in slurm.setup: mend that, and submit again"),
        ({"setup": "exit 0"}, 3, "The job ended in slurm.setup: mend that, and submit again"),
        ({"setup": "exec true"}, 3, "its script ended before owed had run. See slurm.setup and slurm.python"),
        ({"python": "/no/python"}, 127, "directory. Set slurm.python to a Python of the nodes that has this owed"),
        ({"python": "false"}, 1, "Set slurm.python to a Python of the nodes that has this owed"),
    ],
)
def test_a_job_that_never_gets_to_owed_fails_and_names_the_setting_to_mend(project, slurm, table, code, why):
    project.sweep["slurm"] = table
    owed.submit(project.save())

    wait_until(lambda: not slurm.active_jobs(), "the job has ended")

    job = job_of(project)
    assert (job.state, job.exit_code, job.why[-len(why) :]) == ("failed", code, why)


def await_setup(project, slurm, job, starts):
    if starts > 1:
        slurm.start_again_soon(job, requeued_within=15)
    (log,) = wait_until(lambda: list(project.run_folder.glob("slurm/*.log")), "the job has started")
    wait_until(lambda: log.read_text().count("setting up") == starts, "setup runs")


def test_a_job_that_is_preempted_during_setup_is_requeued_and_a_cancelled_one_is_not(project, slurm):
    setup = ["echo setting up", "sleep 600"]
    project.sweep["slurm"] = {"partition": "spot", "sbatch": ["--nodelist=n1"], "setup": setup}
    job = owed.submit(project.save()).job.name
    await_setup(project, slurm, job, 1)
    assert job_of(project).state == "starting"

    slurm.run("sbatch", *URGENT)

    wait_until(lambda: slurm.job(job)["JobState"] == "PENDING", "the job is back in the queue", 15)
    assert job_of(project).why.startswith("it was preempted")
    await_setup(project, slurm, job, 2)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    slurm.run("scancel", job)
    wait_until(lambda: not slurm.active_jobs(), "the job has ended", 15)
    assert job_of(project).state == "cancelled"


def test_a_job_that_is_preempted_while_its_python_loads_is_requeued(project, slurm, tmp_path):
    slow = '[ "$2" = -m ] && echo setting up && while squeue -h -j $SLURM_JOB_ID -t R | grep -q .; do sleep 0.1; done'
    (python := tmp_path / "python").write_text(f'#!/bin/sh\n{slow}\nexec {sys.executable} "$@"\n')
    python.chmod(0o755)
    project.sweep["slurm"] = {"partition": "spot", "sbatch": ["--nodelist=n1"], "python": str(python)}
    job = owed.submit(project.save()).job.name
    await_setup(project, slurm, job, 1)

    slurm.run("sbatch", *URGENT)

    wait_until(lambda: slurm.job(job)["JobState"] == "PENDING", "the job is back in the queue", 25)
    assert job_of(project).why.startswith("it was preempted")


def test_a_job_whose_setup_runs_out_of_time_is_requeued_but_not_twice_in_a_row(project, slurm):
    project.sweep["slurm"] = {"setup": ["echo setting up", "while true; do sleep 0.1; done"]}
    job = owed.submit(project.save()).job.name

    for starts in (1, 2):
        await_setup(project, slurm, job, starts)
        slurm.run("scancel", "--batch", "--signal=USR1", job)

    wait_until(lambda: not slurm.active_jobs(), "the job has ended", 15)
    failed = job_of(project)
    assert (failed.state, failed.exit_code) == ("failed", 3)
    assert "Raise slurm.time" in failed.why


def test_only_variables_that_leave_the_jobs_shape_alone_reach_sbatch(project, slurm, monkeypatch, caplog):
    project.models["m"]["gpus"] = 0
    for name, value in {"GRES": "gpu:1", "ARRAY_INX": "1-2", "ACCOUNT": "research"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)

    owed.submit(project.save())

    shown = slurm.job(slurm.active_jobs()[0])
    assert (shown.get("TresPerNode"), shown.get("ArrayJobId"), shown["Account"]) == (None, None, "research")
    assert "The job ignores SBATCH_ARRAY_INX, SBATCH_GRES" in caplog.text


def test_a_dependency_joins_the_jobs_own_and_one_that_can_never_be_met_gets_advice(project, slurm):
    other = slurm.run("sbatch", "--parsable", "--hold", "--output=/dev/null", "--wrap=true")
    project.sweep["slurm"]["sbatch"] = [f"-d afterok:{other}"]
    assert "#SBATCH --dependency=afterok:" in (script := owed.submit(project.save(), print=True).manifest["script"])
    assert f":{other},singleton\n" in script
    owed.submit(project.save())

    slurm.run("scancel", other)

    wait_until(lambda: "NeverSatisfied" in (job_of(project).why or ""), "Slurm has given up")
    assert "Mend --dependency in slurm.sbatch, and submit with --replace" in job_of(project).why
