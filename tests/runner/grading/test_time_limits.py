import os
import re
import subprocess

import pytest

from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors import NAMED
from owed_runner.grading.judge.judge_verdict import read_verdict
from owed_runner.models.reply import Reply
from owed_runner.plugins.worker import PluginFailure
from support.endpoint import prompt_of, said
from support.grading import graded, verdict_of


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda: re.match(r"(a+)+$", "a" * 99 + "!"), "no result in 0.2 s"),
        (lambda: pow(9, 9**9), "no result in 0.2 s"),
        (lambda: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_built_in_code_that_hangs_or_raises_costs_that_result_alone(fault, words):
    before, failure, after = map_with_timeout(lambda function: function(), [int, fault, str], 0.2)

    assert (before, after) == (0, "")
    assert words in failure.why


@pytest.mark.parametrize(
    ("grader", "extract", "replies", "target"),
    [
        ("math", "boxed", [r"\boxed{1+1}", r"\boxed{9^{9^{9^{9}}}}", r"\boxed{1+2}"], "2"),
        ("regex", None, ["aaa", "a" * 99 + "!", "b"], "^(a+)+$"),
    ],
)
def test_a_grader_that_hangs_leaves_that_grade_owed(project, endpoint, grader, extract, replies, target):
    pairs = [(reply, target) for reply in replies]

    trials, cell = graded(project, endpoint, pairs, {"kind": grader, "timeout": 2}, extract)

    assert list(map(verdict_of, trials)) == ["pass", "grader_error", "fail"]
    assert (cell.owed, cell.score) == (1, 0.5)


@pytest.mark.parametrize(
    "loop",
    ["1", "1,", "1 ", " ", "\n", "-", "$", "\\boxed{", "{", "```\n", "```\ndef f(): g\n", "Answer: ", "A. ", "*"],
)
def test_a_reply_that_is_stuck_in_a_loop_is_read_without_hanging(loop):
    text = loop * (100_000 // len(loop))

    results = map_with_timeout(read_verdict, [text], 60)
    for extractor in NAMED.values():
        results += extractor.extract([Reply(text)], None, 60)

    assert [result for result in results if isinstance(result, PluginFailure)] == []


@pytest.mark.slow
def test_the_limit_holds_for_built_in_code_in_an_actor(project, endpoint, ray_cluster):
    project.cluster, project.rows = ray_cluster, project.rows[:3]
    endpoint.answer = lambda request: said("99999" if "0+1" in prompt_of(request) else "0")
    # Each pass searches 10 MB, so that on any machine the time runs out before the limit on passes is reached.
    program = "{% set text = '9999x' * 2000000 %}{% for _ in range(extracted | int) %}"
    program += "{% if extracted in text %}found{% endif %}{% endfor %}"
    project.benchmark["graders"] = [{"kind": "code", "program": program, "sandbox": "none", "timeout": 2}]

    (cell,) = project.json("run", code=3)["cells"]

    assert (cell["passed"], cell["counts"]["grader_error"]) == (2, 1)
    assert "no result in 2 s" in project.export()[0]["grades"]["code"]["error"]


@pytest.mark.slow
def test_an_answer_that_kills_its_actor_costs_that_grade_alone(project, endpoint, ray_cluster):
    project.cluster, project.rows = ray_cluster, project.rows[:4]
    project.json("run")  # So that the next attempt has all four in one batch.
    # With no sandbox, a program's parent is the actor of this test's own Ray.
    program = "import os\nif {{ extracted }} == 3:\n    os.kill(os.getppid(), 9)"
    project.benchmark["graders"] = [{"kind": "code", "program": program, "sandbox": "none"}]

    (cell,) = project.json("run", code=3)["cells"]

    assert (cell["passed"], cell["counts"]["grader_error"]) == (3, 1)


def test_a_pause_of_the_process_costs_built_in_code_no_time():
    def pause(_):
        subprocess.run(["sh", "-c", f"kill -STOP {os.getpid()}; sleep 2; kill -CONT {os.getpid()}"], check=True)
        return "done"

    if (child := os.fork()) == 0:
        os._exit(map_with_timeout(pause, [None], 1.5) != ["done"])

    assert os.waitpid(child, 0)[1] == 0
