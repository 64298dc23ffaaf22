"""The real command line, real kills and a real model."""

import json
import signal
import subprocess
import sys
import threading
from collections import Counter

import pytest

from support.endpoint import prompt_of, said
from support.local import tune_here
from support.project import finish, sums
from support.proposer import better_guidance_each_round, is_strategy, round_of
from support.servers import ROOT, require

pytestmark = pytest.mark.slow
_TUNE = """import contextlib, sys
from owed_runner.lifecycle.opening import Target
from owed_runner.tuning.command import tune
from support.local import LocalExecutor
tune(Target(sys.argv[1]), lambda: contextlib.closing(LocalExecutor()))"""


def test_the_starter_tunes_at_once_and_reports_again(project):
    project.owed("init", "--tune", save=False)
    assert "At most" in project.owed("tune", "eval.toml", "--dry-run", save=False).stdout
    printed = project.owed("tune", "eval.toml", save=False).stdout
    assert "Stopped by target" in printed
    assert "24/24" in printed
    assert project.owed("report", "runs/eval-tune", save=False).stdout == printed
    assert json.loads(project.owed("tune", "eval.toml", "--json", save=False).stdout)["winner"] == "r02-1"


def test_killed_in_each_phase_it_resumes_to_the_same_winner(guidance, endpoint):
    guidance.sweep["tune"] |= {"max_rounds": 2, "peek_every": 1}
    unbroken, expected = tune_here(guidance), endpoint.take()
    split = json.loads((guidance.tuned / "tune.json").read_text())["split"]
    part_of = {row["question"]: name for row in guidance.rows for name in split if row["uid"] in split[name]}
    guidance.tuned.rename(guidance.tuned.with_name("unbroken"))

    def phase_of(request):
        if request["model"] == "m":
            return part_of[prompt_of(request)]
        return f"{'strategy' if is_strategy(request) else 'executor'} {round_of(request)}"

    answered, reached = [], threading.Event()
    for phase in ("strategy 1", "dev", "validation", "strategy 2", "executor 2", "test", None):

        def answer(request, phase=phase):
            if phase_of(request) == phase:
                reached.set()
                return threading.Event().wait(20) or None
            answered.append(request)
            return better_guidance_each_round(request)

        endpoint.answer = answer
        reached.clear()
        if phase:
            with subprocess.Popen([sys.executable, "-c", _TUNE, guidance.save()], cwd=ROOT / "tests") as driver:
                in_time = reached.wait(60)
                driver.kill()
            assert in_time, phase

    resumed = tune_here(guidance)

    assert resumed == unbroken
    assert Counter(map(json.dumps, answered)) == Counter(map(json.dumps, expected))
    assert sum(phase_of(each) == "test" for each in answered) == 8
    assert "Output:" in prompt_of(next(each for each in answered if phase_of(each) == "strategy 2"))


def test_a_short_loop_reaches_its_report_with_a_real_model(guidance):
    llama, gguf = ROOT / ".tools/bin/llama-server", ROOT / ".tools/smol.gguf"
    require(llama.exists() and gguf.exists(), "run .ci/run first: it installs llama.cpp and makes the GGUF file")
    keys = {"model": str(gguf), "engine": "llama.cpp", "executable": str(llama), "context_length": 2048}
    keys |= {"concurrency": 2, "infra_args": ["--threads", "1"], "sampling": {"temperature": 0, "max_tokens": 200}}
    guidance.sweep["models"] = {"smol": keys}
    guidance.rows = sums(10)
    guidance.benchmark["sampling"] = {"max_tokens": 16}
    guidance.sweep["tune"] |= {"proposer": "smol", "model": "smol", "max_rounds": 2, "executors": 1, "sample": 2}

    tuning = guidance.json("tune")

    assert tuning["complete"]
    assert tuning["scores"]["test"]["examples"] == 2
    assert (guidance.tuned / "AGENTS.md").read_text().strip()
    assert json.loads((guidance.tuned / "attempts/000001.json").read_text())["usage"]["smol"]["launches"] == 1


def test_it_exits_130_on_ctrl_c_and_3_with_no_usable_candidate(scripts, endpoint):
    asked = threading.Event()
    endpoint.answer = lambda request: asked.set() or threading.Event().wait(20) or None
    process = scripts.start("tune", "eval.toml")
    assert asked.wait(120)
    process.send_signal(signal.SIGINT)
    assert "To resume" in finish(process, 130).stderr

    endpoint.answer = lambda request: said("I would rather not.")
    ended = scripts.owed("tune", "eval.toml", "--json", code=3)
    assert "no usable candidate" in ended.stderr
    assert json.loads(ended.stdout)["stopped_by"] == "fallbacks"
    assert (scripts.tuned / "candidates/r02-1.malformed.txt").read_text() == "I would rather not."
