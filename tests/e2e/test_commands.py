"""The commands and their flags, on a real Ray."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import threading
import time

import pyarrow.parquet as pq
import pytest

from support.endpoint import add_up, prompt_of, refused, said
from support.project import OWED, finish, sums

pytestmark = pytest.mark.slow


@pytest.fixture
def project(project, ray_cluster):
    project.cluster = ray_cluster
    return project


def test_limit_then_no_limit_buys_10_then_90(project, endpoint):
    project.rows = sums(100)

    first = project.json("run", "--limit", "10")
    assert (len(endpoint.take()), first["complete"], first["cells"][0]["trials"]) == (10, True, 10)
    for run in ("eval.toml", "runs/eval"):
        assert "not complete, with 90 trials still owed" in project.owed("report", run).stdout
    between = project.json("report")
    assert (between["complete"], between["cells"][0]["scored"], between["cells"][0]["trials"]) == (False, 10, 100)
    assert json.loads((project.run_folder / "summary.json").read_text()) == between

    assert project.json("run")["cells"][0]["scored"] == 100
    assert len(endpoint.take()) == 90
    assert project.json("report")["complete"]


def test_an_unselected_models_old_answer_is_owed_and_never_current(project, endpoint):
    project.hosted("other", endpoint.url).json("run")
    project.rows[0]["question"] = "What is 40+2?"
    endpoint.take()

    assert project.json("run", "--model", "m")["complete"]

    assert [request["model"] for request in endpoint.take()] == ["m"]
    stored = json.loads((project.run_folder / "summary.json").read_text())
    assert (stored["complete"], [cell["scored"] for cell in stored["cells"]]) == (False, [20, 19])
    for run in ("eval.toml", "runs/eval"):
        rows = {row["model"]: row for row in project.export(run) if row["id"] == "t0"}
        assert rows["m"]["output"] == "The answer is 42."
        assert (rows["other"]["output"], rows["other"]["status"], rows["other"]["passed"]) == (None, "owed", None)


def test_reinfer_for_one_model_leaves_the_other_refused(project, endpoint):
    project.hosted("other", endpoint.url).json("run")
    project.benchmark["sampling"] = {"temperature": 0.5}

    project.json("run", "--model", "m", "--reinfer")

    assert [bool(cell["refused"]) for cell in project.json("plan", code=2)["cells"]] == [False, True]
    project.owed("run", "--resume", "runs/eval", code=2)


def test_resume_needs_nothing_but_the_run(project, tmp_path):
    project.models.clear()
    project.launched("m")
    project.write("lib/same.py", "def same(a, b):\n    return a == b\n")
    project.write(
        "grader.py", "from lib.same import same\n\ngrade = lambda trial: same(trial.extracted, trial.target)\n"
    )
    project.benchmark["graders"] = [{"kind": "python", "function": "grader.py:grade"}]
    run = tmp_path / "elsewhere"
    project.json("run", "--limit", "5", "-o", run, "--set", "benchmarks.sums.repeats=2")
    shutil.rmtree(project.folder)

    dry = project.owed("run", "--resume", run, "--dry-run", "--json", save=False, cwd=tmp_path)
    done = project.owed("run", "--resume", run, "--json", save=False, cwd=tmp_path)

    assert json.loads(dry.stdout)["to_infer"] == 30
    assert (json.loads(done.stdout)["cells"][0]["passed"], len(project.events("request"))) == (36, 40)
    assert "the stand-in engine is up" in (run / "logs/000002-m-1.log").read_text()
    assert "repeats = 2" in (run / "config.toml").read_text()


def test_max_infer_and_strict_refuse(project, endpoint):
    assert "owes 20 answers" in project.json("run", "--max-infer", "19", code=2)["cells"][0]["refused"]
    assert not project.run_folder.exists()
    project.json("run", "--max-infer", "20", "--strict")
    project.models["m"]["concurrency"] = 2
    project.json("run", "--strict")
    project.rows[0]["answer"] = "0"

    assert "the targets of 1 task changed" in project.json("run", "--strict", code=2)["cells"][0]["refused"]
    assert len(endpoint.requests) == 20


def test_an_endpoint_that_fails_exits_3_and_a_later_run_finishes(project, endpoint):
    endpoint.answer = lambda request: refused(503, "busy") if "7+8" in prompt_of(request) else add_up(request)

    result = project.owed("run", "eval.toml", code=3)
    assert "HTTP 503" in result.stderr
    assert "To resume: owed run eval.toml" in result.stderr
    assert project.json("plan")["cells"][0]["outcomes"]["retried"] == 1

    endpoint.answer = add_up
    assert project.json("run")["attempt"]["inferred"] == 1


def test_an_api_key_reaches_the_endpoint_and_no_file(project, endpoint):
    key = "sk-very-secret-0123456789"
    project.environment = {"MY_KEY": key, "MY_URL": f"{endpoint.url}?token=url-secret-value"}
    project.models["m"] |= {"api_key_env": "MY_KEY", "base_url": "${MY_URL}"}
    endpoint.answer = lambda _: refused(401, f"Incorrect API key provided: {key}")
    rejected = project.owed("run", "eval.toml", code=3)
    endpoint.answer = lambda request: refused(500, key) if len(endpoint.requests) % 5 == 0 else add_up(request)
    done = project.owed("run", "eval.toml")

    assert endpoint.headers_seen[0]["Authorization"] == f"Bearer {key}"
    assert endpoint.headers_seen[0]["path"] == "/v1/chat/completions?token=url-secret-value"
    assert "${MY_KEY}" in rejected.stderr
    texts = [rejected.stdout, rejected.stderr, done.stdout, done.stderr, json.dumps(project.export())]
    for path in filter(os.path.isfile, project.run_folder.rglob("*")):
        opened = subprocess.run(["gzip", "-dcf", path], capture_output=True, check=True).stdout
        texts.append(str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else opened.decode())
    assert not [text for text in texts if key in text or "url-secret-value" in text]


def test_export_writes_each_format_and_no_formula(project, endpoint):
    endpoint.answer = lambda request: said('=HYPERLINK("x") 1') if "0+1?" in prompt_of(request) else add_up(request)
    project.rows = project.rows[:3]
    project.json("run")

    for name in ("out.jsonl", "out.csv", "out.parquet"):
        project.owed("export", "runs/eval", "-o", name)

    rows = project.export()
    assert [json.loads(line) for line in (project.folder / "out.jsonl").read_text().splitlines()] == rows
    assert {key: rows[1][key] for key in list(rows[1])[:12]} == {
        "model": "m",
        "benchmark": "sums",
        "id": "t1",
        "repeat": 0,
        "task": project.rows[1],
        "output": "The answer is 3.",
        "extracted": "3",
        "target": "3",
        "status": "ok",
        "passed": True,
        "grades": {
            "numeric": {"status": "ok", "passed": True, "score": 1, "extracted": "3", "reason": None, "error": None}
        },
        "tries": 1,
    }
    assert pq.read_table(project.folder / "out.parquet")["output"].to_pylist() == [row["output"] for row in rows]
    with open(project.folder / "out.csv", newline="") as file:
        assert [row["output"] for row in csv.DictReader(file)][:2] == ['\'=HYPERLINK("x") 1', "The answer is 3."]


def test_a_terminal_gets_a_live_bar_and_a_pipe_gets_plain_lines(project, endpoint):
    shown = threading.Event()

    def answer(request):
        time.sleep(0.35)
        shown.wait(60 * (len(endpoint.requests) == 4))  # The last reply waits until the bar has had a rate.
        return add_up(request)

    endpoint.answer = answer
    project.models["m"]["concurrency"] = 1
    project.environment = {"TERM": "xterm", "COLUMNS": "120"}
    ours, theirs = pty.openpty()
    process = project.start("run", "eval.toml", "--limit", "4", stderr=theirs)
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError, match="Input/output"):  # noqa: PT012
        while True:
            screen += terminal.read(4096)
            if b" left" in screen:
                shown.set()
    table = finish(process).stdout
    piped = project.owed("run", "eval.toml").stderr

    assert re.search(r"m × sums.*━.*/4 inferred.*/s +0:00:\d\d left", screen.decode())
    assert re.search(r"m +sums +100.0% +51.0% to 100.0% +4/4", table)
    assert re.search(r"^\d+/16 inferred, \d+/16 graded", piped, re.MULTILINE)
    assert "\x1b" not in piped


def test_files_in_the_current_folder_hide_no_module_from_the_actors(project):
    for name in ("fractions", "pycurl", "tenacity"):
        project.write(f"{name}.py", "raise SystemExit(1)")

    assert project.json("run")["cells"][0]["passed"] == 18


def test_python_runs_twice_in_one_process_also_inside_an_event_loop(project):
    project.save()
    program = """
import asyncio, os, sys, owed
before = dict(os.environ)
assert owed.plan("eval.toml").to_infer == 20
assert not {"ray", "boto3", "pycurl", "datasets"} & sys.modules.keys()
assert owed.run("eval.toml", limit=5).attempt.inferred == 5
async def main():
    return owed.run("eval.toml")
summary = asyncio.run(main())
assert (summary.attempt.inferred, summary.cells[0].passed) == (15, 18) and summary == owed.report("runs/eval")
assert "RAY_AUTH_TOKEN" not in os.environ.keys() - before.keys()
"""
    subprocess.run([sys.executable, "-c", program], cwd=project.folder, check=True)


def test_help_imports_nothing_heavy():
    result = subprocess.run([sys.executable, "-X", "importtime", OWED, "run", "--help"], capture_output=True, text=True)

    assert "--max-infer" in result.stdout
    assert not re.findall(r"\| +(ray|pyarrow|numpy|jinja2|boto3|pycurl)$", result.stderr, re.MULTILINE)


def test_tasks_shows_rows_as_loaded_and_prompts_as_sent(project):
    project.models.clear()
    project.rows[0]["question"] = "{{ 7 * 7 }} \u2028 \x9b"
    project.benchmark.update(system="Task {{ uid }}", target="={{ answer }}")

    rows = project.owed("tasks", "tasks.jsonl").stdout
    shown = project.owed("tasks", "eval.toml", "--benchmark", "sums", "--limit", "1").stdout

    assert [json.loads(line) for line in rows.splitlines()] == project.rows
    assert json.loads(shown) == {
        "benchmark": "sums",
        "id": "t0",
        "system": "Task t0",
        "prompt": project.rows[0]["question"],
        "target": "=1",
        "task": project.rows[0],
        "targets": ["=1"],
        "messages": [
            {"role": "system", "content": "Task t0"},
            {"role": "user", "content": project.rows[0]["question"]},
        ],
        "continuations": [],
        "contexts": [],
    }


def test_export_will_not_overwrite_a_source(project):
    before = project.save().with_name("tasks.jsonl").read_text()

    assert "would be lost" in project.owed("export", "eval.toml", "-o", "tasks.jsonl", code=2).stderr
    assert (project.folder / "tasks.jsonl").read_text() == before


def test_output_that_cannot_be_written_is_an_error_and_no_traceback(project):
    with open("/dev/full", "w") as full:
        assert "standard output can't be written" in project.owed("plan", "eval.toml", stdout=full, code=2).stderr
