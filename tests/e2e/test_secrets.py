"""No encoding of a key is stored or shown, whoever repeats it."""

import base64
import json
import shutil

import pyarrow.parquet as pq
import pytest

import owed
from owed_loaders.store import open_store
from owed_runner.lifecycle.run_log import RunLog
from support import api_key
from support.api_key import ENCODINGS, KEY, leaks, slashes
from support.endpoint import add_up, prompt_of, said
from support.local import run_here, validate_here

HEAD = """
    import api_key
    def everything(name="MY_KEY"):
        return " | ".join(encode(os.environ[name]) for encode in api_key.ENCODINGS.values())
"""
AGENT = """
    def solve(job):
        key = os.environ["MY_KEY"]
        print(everything())
        (job.workdir / "all.txt").write_text(everything())
        (job.workdir / "wide.txt").write_text(f"key={key}", "utf-16")
        (job.workdir / key.encode().hex()).write_text("named")
        job.model.chat(f"{everything()} {job.prompt}")
        if "1+2" in job.prompt:
            raise ValueError(everything())
        return f"{everything()} 1"
"""
HOOKS = """
    def teardown(workspace):
        print(everything())
        raise ValueError(everything())
    def setup(workspace):
        (workspace.workdir / "prepared.txt").write_text(everything())
    def extract(output):
        return everything()
    def grade(trial):
        return owed.Grade(1, reason=everything())
    def metric(trials):
        raise ValueError(everything())
    def validate(trial):
        return owed.Grade(0, reason=everything())
"""


def stored(folder):
    """The bytes of every file of a run, with its segments unpacked, and the files in their records decoded."""
    for path in filter(lambda path: path.is_file(), folder.rglob("*")):
        if path.suffix != ".parquet":
            yield path.read_bytes()
            continue
        for row in pq.read_table(path).to_pylist():
            if payload := row.get("payload"):
                trace = json.loads(payload).get("trace", {})
                yield from [
                    payload.encode(),
                    *map(base64.b64decode, (trace.get("files", {}) | trace.get("prepared", {})).values()),
                ]


def parrot(request):
    """A sound reply with the key in each of its fields."""
    text = " | ".join(encode(KEY) for encode in ENCODINGS.values())
    call = {"index": 0, "id": KEY, "type": "function", "function": {"name": "f", "arguments": json.dumps({KEY: text})}}
    status, body = said({"content": f"{text} 1", "reasoning_content": text, "tool_calls": [call]})
    return status, body | {"model": KEY}


@pytest.fixture
def leaky(lab, endpoint):
    shutil.copy(api_key.__file__, lab.folder)
    lab.agent(HEAD + AGENT, endpoint.url, api_key_env="MY_KEY").code("hooks.py", HEAD + HOOKS)
    lab.benchmark.update(setup="hooks.py:setup", teardown="hooks.py:teardown")
    return lab


@pytest.mark.slow
def test_no_encoding_of_a_key_is_stored_or_shown(leaky, endpoint):
    def echo(request):
        if request["model"] == "a":
            return add_up(request)
        if request["model"] == "parrot":
            return parrot(request)
        status = 400 if "0+1" in prompt_of(request) else 503
        forms = [slashes(KEY), *(slashes(encode(KEY)) for encode in ENCODINGS.values())]
        return status, f'{{"error": {{"message": "bad key {" ".join(forms)}"}}}}'.encode()

    endpoint.answer, leaky.environment = echo, {"MY_KEY": KEY}
    leaky.hosted("echo", endpoint.url, api_key_env="MY_KEY", max_infra_retries=0)
    leaky.hosted("parrot", endpoint.url, api_key_env="MY_KEY", stream=True)
    leaky.write("die.sh", '#!/bin/sh\nprintf %s "$MY_KEY" | base64\necho "$MY_KEY"\nexit 1\n').chmod(0o755)
    leaky.models["dies"] = {"model": "m", "engine": "command", "command": ["./die.sh", "{port}"]}
    grader = {"kind": "python", "function": "hooks.py:grade", "extract": {"python": "hooks.py:extract"}}
    leaky.benchmark.update(graders=["numeric", grader], metrics=["hooks.py:metric"])

    ran = leaky.owed("run", "eval.toml", code=3)
    leaky.owed("report", "eval.toml", "--html", "page.html")
    exported = leaky.owed("export", "eval.toml").stdout

    page = (leaky.folder / "page.html").read_bytes()
    everything = [*stored(leaky.run_folder), page, (ran.stdout + ran.stderr + exported).encode()]
    assert [found for data in everything if (found := leaks(data))] == []
    assert b"bad key ${MY_KEY}" in (leaky.run_folder / "run.log").read_bytes()
    assert all(b"${MY_KEY}" in path.read_bytes() for path in (leaky.run_folder / "logs").iterdir())
    first = next(row for row in map(json.loads, exported.splitlines()) if row["model"] == "a")
    assert (first["passed"], sorted(first["files"])) == (True, ["${MY_KEY}", "all.txt", "wide.txt"])


@pytest.mark.parametrize("stream", [False, True])
def test_a_key_in_a_sound_reply_is_not_stored(project, endpoint, monkeypatch, stream):
    monkeypatch.setenv("MY_KEY", KEY)
    project.hosted("m", endpoint.url, api_key_env="MY_KEY", stream=stream)
    project.rows, endpoint.answer = project.rows[:1], parrot

    run_here(project)

    everything = b"".join(stored(project.run_folder))
    assert leaks(everything) == []
    assert b'"tool_calls":[{"id":"${MY_KEY}"' in everything
    assert [trial.passed for trial in owed.export(project.run_folder)] == [True]


def test_a_validation_stores_no_key_though_it_loads_no_model(leaky, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    leaky.benchmark["validate"] = "hooks.py:validate"

    validate_here(leaky)

    everything = b"".join(stored(leaky.folder / "runs/eval-validate"))
    assert b"${MY_KEY}" in everything
    assert leaks(everything) == []


def test_a_token_that_the_sweep_never_names_is_replaced_and_a_placeholder_is_not(lab, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", KEY)
    monkeypatch.setenv("MY_KEY", "123456")
    lab.agent("def solve(job):\n    return os.environ['HF_TOKEN'] + ' 123456'", api_key_env="MY_KEY")
    lab.benchmark["target"] = "123456"

    run_here(lab)

    assert {(row.output, row.passed) for row in lab.trials()} == {("${HF_TOKEN} 123456", True)}


def test_a_plug_in_that_fails_to_load_shows_no_key(lab, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    lab.agent("raise ValueError(os.environ['MY_KEY'])", api_key_env="MY_KEY")

    with pytest.raises(owed.InputError, match=r"doesn't load: ValueError: \$\{MY_KEY\}"):
        run_here(lab)


def test_a_key_that_is_split_between_chunks_of_a_log_is_not_stored(tmp_path):
    log = RunLog()
    log.secrets, add = {KEY: "KEY"}, log.open_engine_log("m")

    for character in f"started with {slashes(KEY)}\n":
        add(character)
    log.save(open_store(str(tmp_path)), 1)

    assert (tmp_path / "logs/000001-m-1.log").read_text() == "started with ${KEY}\n"
