"""vLLM on a real GPU, which must be free again after each way that an engine can end.

See test_real_engines.py to opt in. vLLM starts only where most of the GPU's memory is free, so run them with `-n 0`.
"""

import json
import os
import shlex
import subprocess

import psutil
import pytest

from support.project import Project, finish
from support.servers import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]
TASKS = 600


def mebibytes_in_use():
    told = subprocess.check_output(["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return sum(map(int, told.split()))


@pytest.fixture
def project(tmp_path):
    if not (executable := os.environ.get("OWED_TEST_VLLM")) or os.environ.get("OWED_TEST_GPUS") == "0":
        pytest.skip("set OWED_TEST_VLLM on a machine with a GPU")
    project = Project(tmp_path / "sweep", TASKS)
    project.models["smol"] = {
        "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
        "engine": "vllm",
        "executable": shlex.split(executable),
        "concurrency": 32,
        "sampling": {"temperature": 0, "max_tokens": 64, "ignore_eos": True},
        "infra_args": ["--enforce-eager"],
    }
    project.idle = mebibytes_in_use()
    yield project
    wait_until_free(project)


def wait_until_free(project):
    wait_until(lambda: mebibytes_in_use() <= project.idle + 100, "the GPU's memory is free", 30)


def run_until(project, running, answered):
    def has_them():
        assert running.poll() is None, running.communicate()[1]
        return (
            json.loads(project.owed("plan", "eval.toml", "--json", save=False).stdout)["to_infer"] <= TASKS - answered
        )

    wait_until(has_them, f"{answered} answers are stored", 600)
    assert mebibytes_in_use() > project.idle + 1000


def started(project):
    running = project.start("run", "eval.toml", "--json")
    wait_until((project.run_folder / "attempts").exists, "the attempt is recorded")
    return running


def server_of(running):
    family = psutil.Process(running.pid).children(recursive=True)
    engine = [each for each in family if "--served-model-name" in each.cmdline()]
    return next(each for each in engine if any(held.status == "LISTEN" for held in each.net_connections()))


def assert_all_are_answered(project):
    rows = project.export()
    assert [(row["id"], row["status"]) for row in rows] == [(row["uid"], "ok") for row in project.rows]


def test_a_killed_driver_frees_the_gpu_and_a_regrade_needs_none(project):
    running = started(project)
    run_until(project, running, 50)

    running.kill()
    running.communicate()

    wait_until_free(project)
    owed = project.json("plan")["to_infer"]
    assert 0 < project.json("run")["attempt"]["inferred"] == owed < TASKS
    assert_all_are_answered(project)
    observed = json.loads((project.run_folder / "attempts/000002.json").read_text())["observed"]["smol"]
    assert observed["gpu_type"] in subprocess.check_output(["nvidia-smi", "-L"], text=True)
    assert observed["engine_version"][0].isdigit()
    project.benchmark["graders"] = [{"kind": "contains"}]
    regrade = project.json("run")["attempt"]
    assert (regrade["inferred"], regrade["graded"], regrade["launched"]) == (0, TASKS, [])


@pytest.mark.parametrize("victim", ["server", "core"])
def test_a_killed_engine_is_replaced_on_the_same_gpu(project, victim):
    """The core is the server's child. It holds the GPU, and outlives a server that is killed."""
    running = started(project)
    run_until(project, running, 50)
    server = server_of(running)
    core = next(each for each in server.children() if "EngineCore" in " ".join(each.cmdline()))

    (server if victim == "server" else core).kill()

    finish(running, seconds=900)
    assert_all_are_answered(project)
    assert json.loads((project.run_folder / "attempts/000001.json").read_text())["usage"]["smol"]["launches"] == 2


def test_two_models_take_turns_on_one_gpu(project):
    project.environment["CUDA_VISIBLE_DEVICES"] = "0"
    project.rows = project.rows[:50]
    project.models["half"] = project.models["smol"] | {"engine_args": ["--dtype", "float16"]}

    summary = json.loads(finish(project.start("run", "eval.toml", "--json"), seconds=900).stdout)

    assert [cell["scored"] for cell in summary["cells"]] == [50, 50]
    assert sorted(each["model"] for each in summary["attempt"]["launched"]) == ["half", "smol"]
