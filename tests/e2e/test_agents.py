"""Agents and validation through the command line, on a real Ray."""

import json
import os
import shutil
import signal
from importlib.util import find_spec

import pyarrow.parquet as pq
import pytest
from huggingface_hub import try_to_load_from_cache

import owed
from support.endpoint import said
from support.local import run_here
from support.project import Project, finish, sums
from support.ray_head import serve_ray
from support.servers import ROOT, is_running, require, wait_until

WAITS = """
    def solve(job):
        first = job.model.chat(job.prompt)
        note([os.getpid(), subprocess.Popen(["sleep", "600"]).pid, str(job.workdir), os.environ.get("TEST_NODE")])
        while not seen("go"):
            time.sleep(0.05)
        return job.model.chat([*job.messages, first, *job.messages])
"""


def notes_of(lab, count):
    path = lab.folder.parent / "notes"
    wait_until(lambda: path.read_text().count("\n") >= count, "the trials are under way")
    return lab.take_notes()


def let_go(lab):
    with open(lab.folder.parent / "notes", "a") as file:
        file.write('"go"\n')


@pytest.fixture
def example(tmp_path):
    project = Project(tmp_path / "example", tasks=0)
    shutil.copytree(ROOT / "examples/agent", project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("runs"))
    project.save = lambda: project.folder / "eval.toml"
    return project


def test_the_example_agent_uses_its_tools(example, endpoint):
    def answer(request):
        if (last := request["messages"][-1])["role"] == "tool":
            return said(f"ANSWER: {last['content']}")
        arguments = json.dumps({"name": "ledger.csv", "column": "amount"})
        return said({"tool_calls": [{"id": "1", "function": {"name": "sum_column", "arguments": arguments}}]})

    endpoint.answer = answer
    model = f'{{agent = "agent.py:solve", depends_on = ["*.md"], model = "m", base_url = "{endpoint.url}"}}'

    run_here(example, settings=[f"models.clerk={model}"])

    bakery, garage = owed.export(example.run_folder)
    assert (bakery.passed, garage.passed, garage.output) == (
        True,
        False,
        "ANSWER: That failed: ValueError('there is no ledger.csv')",
    )


@pytest.mark.slow
def test_a_real_model_drives_the_example_agent(example):
    cached = isinstance(try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"), str)
    require(cached and find_spec("transformers"), "run `make demo` first: it installs the engine and the model")

    summary = example.json("run", "--limit", "1", "--set", "models.clerk.sampling.max_tokens=12")

    assert [each["engine"] for each in summary["attempt"]["launched"]] == ["transformers"]
    turns = [each for each in example.export("runs/eval")[0]["transcript"] if each["role"] == "assistant"]
    assert len(turns) == summary["attempt"]["usage"]["calls"] >= 2
    assert all(each["content"] and each["completion_tokens"] for each in turns)


@pytest.mark.slow
def test_agents_on_several_nodes_reach_one_engine_and_outlive_a_node(lab):
    lab.rows = sums(12)
    lab.launched("a", gpus=1, concurrency=12).agent(WAITS)
    with serve_ray(gpus=1) as lab.cluster:
        lab.cluster.add_node("worker")
        process = lab.start("run", "eval.toml", "--json")
        assert {note[3] for note in notes_of(lab, 12)} == {None, "worker"}

        lab.cluster.kill_node("worker")
        let_go(lab)

        assert json.loads(finish(process).stdout)["cells"][0]["passed"] == 11
    assert (len(lab.events("start")), len(lab.events("request"))) == (1, 24)
    assert max(trial.tries for trial in lab.trials()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_driver_that_ends_leaves_no_process_or_folder_and_pays_no_call_again(lab, endpoint, how):
    lab.agent(WAITS, endpoint.url).code("hooks.py", "def down(space):\n    note('down')")
    lab.benchmark["teardown"] = "hooks.py:down"
    process = lab.start("run", "eval.toml")
    notes = notes_of(lab, 3)
    wait_until(lambda: len(stored_calls(lab)) == 3, "the calls are committed")

    process.send_signal(how)

    finish(process, -9 if how == signal.SIGKILL else 130)
    wait_until(
        lambda: not any(is_running(a) or is_running(b) or os.path.exists(c) for a, b, c, _ in notes), "all is gone", 10
    )
    assert lab.take_notes() == ["down"] * 3 * (how == signal.SIGINT)
    let_go(lab)
    assert (run_here(lab).cells[0].passed, len(endpoint.requests)) == (3, 6)


def stored_calls(lab):
    kinds = [pq.read_table(path)["kind"].to_pylist() for path in lab.run_folder.glob("segments/*.parquet")]
    return [kind for each in kinds for kind in each if kind == "call"]


@pytest.mark.slow
def test_a_validation_saves_as_it_goes_and_an_interrupt_says_where(lab, ray_cluster):
    lab.code(
        "hooks.py", "def up(space):\n    while space.task['uid'] == 't2' and not seen('go'):\n        time.sleep(0.05)"
    )
    lab.benchmark["setup"], lab.environment = "hooks.py:up", ray_cluster.environment
    process = lab.start("validate", "eval.toml", "--address", ray_cluster.address)
    results = lab.folder / "runs/eval-validate/results.jsonl"
    wait_until(lambda: results.exists() and results.read_text().count('"status":"valid"') == 6, "two tasks are saved")

    process.send_signal(signal.SIGINT)

    assert "The partial results are in runs/eval-validate/results.jsonl" in finish(process, 130).stderr
    let_go(lab)
    resumed = lab.owed("validate", "--resume", "runs/eval-validate", "--address", ray_cluster.address).stdout
    assert resumed.startswith("sums: 3 of 3 valid\nChecked 1 now.")
