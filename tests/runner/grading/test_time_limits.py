import os
import re
import subprocess

import pytest

import owed
from owed_runner.grading.deadline import map_with_timeout
from owed_runner.grading.extractors import NAMED
from owed_runner.grading.graders.comparisons import Exact
from owed_runner.grading.judge.judge_verdict import read_verdict
from owed_runner.models.reply import Reply
from owed_runner.plugins.api import Grade
from owed_runner.plugins.worker import PluginFailure
from owed_runner.tasks.rendered import Rendered
from support.endpoint import prompt_of, said
from support.grading import graded, verdict_of
from support.local import run_here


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
def test_a_reply_that_makes_a_built_in_grader_hang_fails_and_is_flagged(
    project, endpoint, grader, extract, replies, target
):
    pairs = [(reply, target) for reply in replies]

    trials, cell = graded(project, endpoint, pairs, {"kind": grader, "timeout": 1}, extract)

    assert list(map(verdict_of, trials)) == ["pass", "fail", "fail"]
    assert "timed out twice" in trials[1].grades[grader].reason
    assert (cell.owed, cell.score, cell.grader_timeouts, cell.counts.timeout) == (0, 1 / 3, 1, 0)
    assert "grading timed out twice on 1 trial" in cell.warnings[0]
    assert owed.plan(project.save()).to_grade == 0


def test_a_reply_that_makes_a_pattern_hang_fails_and_is_not_unparsed(project, endpoint):
    pairs = [("aaa", "aaa"), ("a" * 99 + "!", "aaa")]

    _, cell = graded(project, endpoint, pairs, {"kind": "exact", "timeout": 1}, {"regex": "^(a+)+$"})

    assert (cell.owed, cell.passed, cell.grader_timeouts, cell.counts.unparsed) == (0, 1, 1, 0)


@pytest.mark.parametrize(("hangs", "passed"), [(1, 1), (2, 0)])
def test_one_timeout_is_forgiven_and_a_raised_limit_grades_again(project, endpoint, monkeypatch, hangs, passed):
    results = [PluginFailure("slow", timed_out=True)] * hangs
    monkeypatch.setattr(Exact, "grade", lambda *_: [results.pop() if results else Grade(1.0)])

    _, cell = graded(project, endpoint, [("1", "1")], {"kind": "exact", "timeout": 5})
    assert (cell.passed, cell.grader_timeouts) == (passed, 1 - passed)

    project.benchmark["graders"] = [{"kind": "exact", "timeout": 6}]
    assert owed.plan(project.save()).to_grade == 1 - passed
    (cell,) = run_here(project).cells
    assert (cell.passed, cell.grader_timeouts, len(endpoint.requests)) == (1, 0, 1)


@pytest.mark.parametrize(
    "loop",
    ["1", "1,", "1 ", " ", "\n", "-", "$", "\\boxed{", "{", "```\n", "```\ndef f(): g\n", "Answer: ", "A. ", "*"],
)
def test_a_reply_that_is_stuck_in_a_loop_is_read_without_hanging(loop):
    text = loop * (100_000 // len(loop))

    results = map_with_timeout(read_verdict, [text], 60)
    for extractor in NAMED.values():
        results += extractor.extract([Reply(text)], [Rendered((), None)], None, 60)

    assert [result for result in results if isinstance(result, PluginFailure)] == []


@pytest.mark.slow
def test_the_limit_holds_for_built_in_code_in_an_actor(project, endpoint, ray_cluster):
    project.cluster, project.rows = ray_cluster, project.rows[:3]
    endpoint.answer = lambda request: said("99999" if "0+1" in prompt_of(request) else "0")
    # Each pass searches 10 MB, so that on any machine the time runs out before the limit on passes is reached.
    program = "{% set text = '9999x' * 2000000 %}{% for _ in range(extracted | int) %}"
    program += "{% if extracted in text %}found{% endif %}{% endfor %}"
    project.benchmark["graders"] = [{"kind": "code", "program": program, "sandbox": "none", "timeout": 2}]

    (cell,) = project.json("run")["cells"]

    assert (cell["passed"], cell["grader_timeouts"]) == (2, 1)
    assert "no result in 2 s" in project.export()[0]["grades"]["code"]["reason"]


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
