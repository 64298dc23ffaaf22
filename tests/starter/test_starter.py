import importlib.metadata
import json
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest
import yaml

import owed
from support.project import OWED, finish
from support.servers import ROOT, require

WORKFLOW = ".github/workflows/eval.yml"


def installed_from(monkeypatch, origin):
    record = SimpleNamespace(read_text=lambda _: origin and json.dumps(origin))
    monkeypatch.setattr(importlib.metadata, "distribution", lambda _: record)


def steps_of(folder):
    return {step.get("name"): step for step in yaml.safe_load((folder / WORKFLOW).read_text())["jobs"]["gate"]["steps"]}


@pytest.mark.slow
def test_a_broken_agent_fails_the_gate_which_names_the_tasks(tmp_path):
    environment = os.environ | {"PATH": f"{os.path.dirname(OWED)}:{os.environ['PATH']}"}
    environment["GITHUB_STEP_SUMMARY"] = str(tmp_path / "summary.md")

    def shell(line, code=0):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return finish(subprocess.Popen(line, shell=True, cwd=tmp_path, env=environment, **pipes), code).stdout

    shell("owed init && owed run eval.toml && owed baseline save eval.toml --baselines baselines.json")
    steps = steps_of(tmp_path)
    shell(steps["Gate"]["run"])
    agent = tmp_path / "agent.py"
    agent.write_text(agent.read_text().replace("60", "61"))
    shell(" && ".join(steps[name]["run"] for name in ("Plan", "Run", "Report")))

    said = shell(steps["Gate"]["run"], code=1)

    assert "1 checked, 0 skipped (no baseline), 1 blocking regression(s)" in said
    assert re.findall(r"\b[a-z]+-\d\d\b", said) == [f"time-{n:02}" for n in range(1, 11)]
    assert "time-10" in (tmp_path / "summary.md").read_text()


def test_the_commented_sections_load(tmp_path):
    owed.init(tmp_path)
    sweep = tmp_path / "eval.toml"
    sweep.write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", sweep.read_text()))
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/config.json").write_text("{}")
    (tmp_path / "weights/model.safetensors").write_text("weights")

    plan = owed.plan(sweep, set="models.launched.model=weights")

    assert [(cell.model, cell.to_infer) for cell in plan.cells] == [("agent", 30), ("hosted", 30), ("launched", 30)]


@pytest.mark.parametrize("source", [None, "https://example.com/team/owed.git"])
def test_the_workflow_passes_actionlint(tmp_path, monkeypatch, source):
    program = shutil.which("actionlint", path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    require(program, "actionlint is not installed: conda-forge has it")
    installed_from(monkeypatch, None)
    owed.init(tmp_path, source=source)

    done = subprocess.run([program, tmp_path / WORKFLOW], capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize("name", ["README.md", WORKFLOW, ".gitignore"])
def test_one_existing_file_stops_all_writing_unless_forced(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")

    with pytest.raises(owed.InputError, match=f"already has {name}"):
        owed.init(tmp_path)

    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]
    owed.init(tmp_path, force=True)
    assert (tmp_path / name).read_text().startswith("mine\n") == (name == ".gitignore")


@pytest.mark.parametrize(
    ("url", "rest", "expected"),
    [
        ("https://me:hush@example.com/o.git", {"vcs_info": {"commit_id": "abc"}}, "git+https://example.com/o.git@abc"),
        ("ssh://git@example.com:22/t/o.git", {"vcs_info": {"commit_id": "abc"}}, "git+https://example.com/t/o.git@abc"),
        ("https://example.com/owed.whl?token=hush", {"archive_info": {}}, "https://example.com/owed.whl"),
        ("file:///home/hush/owed.whl", {"archive_info": {}}, None),
        ("file:///home/hush/owed", {"vcs_info": {"commit_id": "abc"}}, None),
    ],
)
def test_the_workflow_installs_from_where_this_owed_came_from(tmp_path, monkeypatch, url, rest, expected):
    installed_from(monkeypatch, {"url": url, **rest})

    starter = owed.init(tmp_path)

    assert (starter.source, bool(starter.warnings)) == (expected, expected is None)
    assert (expected or "vars.OWED_SOURCE }}") in steps_of(tmp_path)["Install"]["env"]["OWED_SOURCE"]
    assert "hush" not in (tmp_path / WORKFLOW).read_text()


def test_a_clone_is_installed_from_its_remote_and_pinned_once_pushed(tmp_path, monkeypatch):
    require(shutil.which("git"), "git is not installed")

    def git(line):
        arguments = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *line.split()]
        return subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    for line in ("init", "commit --allow-empty -m first", "remote add origin git@example.com:team/owed.git"):
        git(line)
    installed_from(monkeypatch, {"url": tmp_path.as_uri(), "dir_info": {}})
    assert owed.init(tmp_path).source == "git+https://example.com/team/owed.git"

    git("update-ref refs/remotes/origin/main HEAD")

    starter = owed.init(tmp_path / "evals")
    assert starter.source == f"git+https://example.com/team/owed.git@{git('rev-parse HEAD')}"
    assert "set FOLDER in it to evals" in starter.warnings[0]


@pytest.mark.parametrize("source", ["owed", "/home/me/owed", "https://hush@example.com/o", "https://example.com/'$(x)"])
def test_a_source_that_is_unsafe_to_commit_is_refused(tmp_path, source):
    with pytest.raises(owed.InputError, match="--source"):
        owed.init(tmp_path, source=source)
    assert not any(tmp_path.iterdir())
