"""Kills in the middle of long replies, through the installed command."""

import json
import os
import signal

import pytest

import owed
from owed_loaders.store import open_store
from owed_runner.checkpoint.checkpoint import Checkpoint
from support.generating_engine import executable, generated
from support.local import run_here
from support.pausing_engine import PausingEngine, project_on, texts
from support.project import Project, finish
from support.real_engines import keys_for
from support.servers import wait_until

pytestmark = pytest.mark.slow
TASKS, WHOLE = 4, 61


@pytest.fixture
def engine():
    with PausingEngine(length=WHOLE - 1) as running:
        yield running


@pytest.fixture
def project(engine, tmp_path, ray_cluster):
    project = project_on(engine, tmp_path / "sweep", TASKS)
    project.cluster = ray_cluster
    return project


def stored_tokens(location):
    checkpoint = Checkpoint(open_store(str(location)))
    checkpoint.refresh()
    return [len(checkpoint.partial_replies.token_ids(key)) for key in checkpoint.partial_replies.replies]


def unbroken_texts(tmp_path):
    with PausingEngine(length=WHOLE - 1) as other:
        run_here(unbroken := project_on(other, tmp_path / "unbroken", TASKS))
        return texts(unbroken)


def test_after_two_kills_every_token_is_bought_and_counted_once(project, engine, s3_bucket, tmp_path):
    project.sweep["store"], engine.pause_after = f"s3://{s3_bucket}/runs", 20
    location = f"s3://{s3_bucket}/runs/eval"
    for tokens in (20, 40):
        process = project.start("run", "eval.toml")
        wait_until(lambda: stored_tokens(location) == [tokens] * TASKS, "the tokens are stored")  # noqa: B023
        process.kill()
        process.communicate()
        assert owed.plan(project.save()).kept_tokens == tokens * TASKS
        assert owed.report(project.save()).usage.completion_tokens == tokens * TASKS
    engine.pause_after = None

    summary = run_here(project)

    assert summary.attempt.usage.completion_tokens == (WHOLE - 40) * TASKS
    assert owed.report(project.save()).usage.completion_tokens == engine.generated == WHOLE * TASKS
    assert texts(project) == unbroken_texts(tmp_path)
    assert not open_store(location).sizes("partial_replies")


def test_a_killed_attempt_has_counted_the_answers_that_it_stored(project, engine):
    engine.pause_after, project.rows[0]["question"] = 20, "LENGTH=9"
    process = project.start("run", "eval.toml")
    wait_until(lambda: list(project.run_folder.glob("segments/*.parquet")), "the short reply is stored")
    process.kill()
    process.communicate()
    engine.pause_after = None

    assert run_here(project).usage.completion_tokens == 10 + WHOLE * (TASKS - 1)


def test_sigterm_saves_all_that_has_arrived(project, engine):
    engine.pause_after = 20
    process = project.start("run", "eval.toml")
    wait_until(lambda: engine.generated == 20 * TASKS, "every reply has begun")
    process.terminate()
    finish(process, 128 + signal.SIGTERM)
    assert stored_tokens(project.run_folder) == [20] * TASKS
    engine.pause_after = None

    assert run_here(project).usage.completion_tokens == engine.generated == WHOLE * TASKS


def test_a_restarted_engine_goes_on(project, tmp_path):
    journal, weights = tmp_path / "tokens", project.write("weights/config.json", "{}").parent
    noting_pid = ["sh", "-c", f'echo $$ > {tmp_path}/pid; exec "$@"', "sh"]
    project.models["m"] = {
        "model": str(weights),
        "engine": "vllm",
        "executable": [*noting_pid, *executable(journal, delay=0.05, length=WHOLE - 1)],
        "gpus": 0,
        "sampling": project.models["m"]["sampling"],
    }
    process = project.start("run", "eval.toml", "--json")
    wait_until(lambda: generated(journal) >= 30 * TASKS, "the replies are half written")
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)

    summary = json.loads(finish(process).stdout)

    assert summary["usage"]["completion_tokens"] == WHOLE * TASKS
    assert generated(journal) <= (WHOLE + 2) * TASKS
    assert texts(project) == unbroken_texts(tmp_path)


@pytest.mark.parametrize("engine_name", ["transformers", "vllm"])
def test_after_a_kill_a_real_engine_writes_the_same_texts_and_buys_only_the_rest(engine_name, tmp_path):
    project = Project(tmp_path / "sweep", tasks=2)
    project.environment["OMP_NUM_THREADS"] = "1"  # So that a fast machine too needs several seconds for a reply.
    project.benchmark["prompt"] = "Write a very long story about the number {{ answer }}."
    sampling = {"temperature": 0, "max_tokens": 250}
    project.models["m"] = keys_for(engine_name) | {"engine_args": ["--dtype", "float32"], "sampling": sampling}
    process = project.start("run", "eval.toml")

    def has_stored_or_ended():
        return len(stored_tokens(project.run_folder)) == 2 or process.poll() is not None

    try:
        wait_until(has_stored_or_ended, "both replies have tokens stored", 240)
    finally:
        process.kill()
        process.communicate()
    kept = sum(stored_tokens(project.run_folder))
    assert 0 < project.json("plan")["kept_tokens"] == kept
    # The same engine also writes the unbroken replies. A stop string that never comes gives them keys of their own.
    project.sweep["benchmarks"]["unbroken"] = project.benchmark | {"sampling": {"stop": ["@@@"]}}

    summary = project.json("run")

    outputs, whole = texts(project), sum(cell["tokens"]["completion"] for cell in summary["cells"])
    assert outputs[:2] == outputs[2:]
    assert summary["attempt"]["usage"]["completion_tokens"] == whole - kept
    assert summary["usage"]["completion_tokens"] == whole
