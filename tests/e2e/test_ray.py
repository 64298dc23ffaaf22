"""What `owed` needs of Ray: only the public API on a cluster, and a version that it can confine when embedded."""

import json
import os
import re
import signal
import subprocess
import sys

import pytest

from support.project import finish
from support.servers import wait_until


def test_a_run_on_a_cluster_does_not_import_the_embedded_ray_or_files_in_the_current_folder(project, ray_cluster):
    for name in ("numbers", "fractions", "pycurl", "tenacity"):
        project.write(f"{name}.py", "raise SystemExit(1)")
    project.cluster, project.environment = ray_cluster, {"PYTHONPROFILEIMPORTTIME": "1"}

    result = project.owed("run", "eval.toml", "--json")

    assert json.loads(result.stdout)["cells"][0]["passed"] == 18
    imported = re.findall(r"\| +(owed_cluster\.\w+)$", result.stderr, re.MULTILINE)
    assert "owed_cluster.connection" in imported
    assert "owed_cluster.embedded" not in imported


@pytest.mark.slow
def test_rays_notice_of_a_dead_actor_is_not_printed(project, ray_cluster):
    project.cluster = ray_cluster
    process = project.launched("m", delay=0.2, gpus=1, concurrency=1).start("run", "eval.toml", "--json")
    wait_until(lambda: project.events("request"), "it is under way")

    os.kill(project.events("start")[0]["actor"], signal.SIGKILL)

    result = finish(process)
    assert "A replica of m is being replaced" in result.stderr
    assert "(raylet)" not in result.stdout + result.stderr
    assert json.loads(result.stdout)["cells"][0]["passed"] == 18


@pytest.mark.slow
def test_the_embedded_ray_turns_away_a_driver_with_another_token(project, ray_cluster):
    environment = os.environ | ray_cluster.environment | {"RAY_AUTH_TOKEN": "another"}
    program = f"import ray; ray.init({ray_cluster.address!r})"

    result = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)

    assert result.returncode
    assert "token" in result.stderr.lower()


@pytest.mark.slow
def test_the_embedded_ray_does_not_wait_for_its_dashboard_agent(project):
    # The agent can be slow on a cold shared disk. This one waits for as long as its raylet lives.
    project.write(
        "slow/sitecustomize.py",
        "import os, sys, time\n"
        "if any(word.endswith('dashboard/agent.py') for word in sys.orig_argv):\n"
        f"    open({str(project.folder / 'agent_started')!r}, 'w').close()\n"
        "    raylet = os.getppid()\n"
        "    while os.getppid() == raylet:\n"
        "        time.sleep(0.1)\n",
    )
    project.environment = {"PYTHONPATH": os.pathsep.join([str(project.folder / "slow"), *sys.path])}

    assert project.json("run")["cells"][0]["passed"] == 18
    assert (project.folder / "agent_started").exists()
