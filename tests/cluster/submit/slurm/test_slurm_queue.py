"""Submitting, replacing and following jobs on a real Slurm. None of these jobs gets as far as starting Ray."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import owed
from owed_cluster.submit.slurm.backend import SlurmBackend
from support.servers import wait_until

pytestmark = pytest.mark.slow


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

    assert (failed["state"], failed["why"]) == ("failed", "exit code 7. no such module")
    slurm.cancel_all()
    slurm.forget_jobs()
    assert job_of(project).state == "gone"
    assert job_of(project).why.endswith("and ends: no such module")

    project.sweep["slurm"] = {"sbatch": ["--hold"]}
    owed.submit(project.save())

    assert job_of(project).state == "queued"
